//! Reads the marker, which keeps a volume shut while a move is unfinished.

use std::io;
use std::path::Path;

use cryptfs_format::marker::{HEAD_LEN, MarkerHead, MoveKind};
use lowerfs::{Dir, StoredName};

use super::RootScan;
use super::scan::is_out_of_reach;
use crate::diagnostic::{Diagnostic, Result, escape};
use crate::names::is_marker;
use crate::{Key, Location};

/// What a marker says.
#[derive(Clone)]
pub enum MoveState {
    /// There is no marker, or an empty one.
    NotMoving,
    /// The marker is damaged, or closed to this user.
    Unreadable,
    /// This move is unfinished.
    Unfinished(MarkerHead),
}

impl MoveState {
    /// Reads the marker of the location's key. A folder that is out of reach has none.
    pub fn read(location: &Location) -> Result<Self> {
        let root = location.resolve(location.dir()).open_dir();
        let state = root.and_then(|root| Self::read_entry(&root, &location.marker_name()));
        state.or_else(Self::unless_out_of_reach).map_err(Diagnostic::at(&location.marker_path()))
    }

    /// From the first bytes of a marker. A crash before the first sync leaves none, or zeros.
    pub fn parse(bytes: &[u8]) -> Self {
        if bytes.iter().all(|&byte| byte == 0) {
            return Self::NotMoving;
        }
        bytes.first_chunk().and_then(MarkerHead::parse).map_or(Self::Unreadable, Self::Unfinished)
    }

    /// The unfinished move, if the marker can be read.
    pub fn head(self) -> Option<MarkerHead> {
        match self {
            Self::Unfinished(head) => Some(head),
            Self::NotMoving | Self::Unreadable => None,
        }
    }

    /// Fails if a move is unfinished at `location`.
    pub fn check_none(location: &Location) -> Result<()> {
        match Self::read(location)? {
            Self::NotMoving => Ok(()),
            state => Err(unfinished_move(location.dir(), state.head().map(|head| head.kind))),
        }
    }

    fn read_entry(root: &Dir, name: &StoredName) -> io::Result<Self> {
        match root.read_small(name, HEAD_LEN) {
            // Only the user who began the move can read it.
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                let is_written = root.status_of(name)?.is_some_and(|status| status.size > 0);
                Ok(if is_written { Self::Unreadable } else { Self::NotMoving })
            }
            bytes => Ok(Self::parse(&bytes?.unwrap_or_default())),
        }
    }

    /// The caller's next step fails on such a folder too, with a better message.
    fn unless_out_of_reach(error: io::Error) -> io::Result<Self> {
        if is_out_of_reach(error.kind()) { Ok(Self::NotMoving) } else { Err(error) }
    }
}

impl RootScan {
    /// Fails if `key` has a part in an unfinished move in the folder, under whichever name.
    pub(crate) fn check_no_move_with(&self, key: &Key) -> Result<()> {
        let dir = self.location().dir();
        for name in self.own_names_in_reach()?.iter().filter(|name| is_marker(name)) {
            let state = MoveState::read_entry(self.root(), name).or_else(MoveState::unless_out_of_reach);
            if let Some(head) = state.map_err(Diagnostic::at(dir))?.head()
                && [head.lead, head.other].contains(&key.fingerprint())
            {
                return Err(unfinished_move(dir, Some(head.kind)));
            }
        }
        Ok(())
    }
}

/// Some of the files in `dir` are in one form and some in another. `kind` is `None` if the marker cannot be read.
pub fn unfinished_move(dir: &Path, kind: Option<MoveKind>) -> Diagnostic {
    let hint = match kind {
        Some(kind) => {
            format!("unless that is still running, {}; `cryptfs export` reads it meanwhile", ways_out(kind))
        }
        None => {
            "have whoever began `cryptfs encrypt`, `decrypt` or `rekey` there run it again to finish it, \
                 or with --undo to go back"
                .into()
        }
    };
    let what = kind.map_or("move".into(), |kind| format!("`cryptfs {}`", command_of(kind)));
    Diagnostic::new(format!("{} is shut, as it has an unfinished {what}", escape(dir)), hint)
}

/// The part of a hint that says how to end an unfinished move.
pub fn ways_out(kind: MoveKind) -> String {
    let back = if kind == MoveKind::Retired { "" } else { ", or with --undo to go back" };
    format!("run `cryptfs {}` again to finish the move{back}", command_of(kind))
}

/// The command that begins such a move.
pub fn command_of(kind: MoveKind) -> &'static str {
    match kind {
        MoveKind::Encrypt | MoveKind::Migrate => "encrypt",
        MoveKind::Decrypt => "decrypt",
        MoveKind::Rekey => "rekey",
        MoveKind::Retired => "import --retired",
    }
}

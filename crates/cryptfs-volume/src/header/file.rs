//! Reads one copy of a header from its file.

use std::io;
use std::path::{Path, PathBuf};

use cryptfs_format::header::{Header, HeaderCap, HeaderDamage, HeaderError, Lineage, MAX_LEN};
use cryptfs_format::{VolumeKey, text};
use lowerfs::StoredName;
use rustix::io::Errno;

use crate::Location;
use crate::diagnostic::{Cause, Diagnostic, NOT_A_FILE, Result, UPGRADE, escape};
use crate::names::{is_temp_name, temp_name};

const RESTORE_HEADER: &str =
    "restore it from a backup, pass --recovery-key, or rebuild it with `cryptfs key recover`";

/// Why one copy of the header is of no use.
#[derive(Debug, thiserror::Error)]
pub enum HeaderFault {
    /// There is no such file.
    #[error("it is missing")]
    Missing,
    /// It is a folder, a pipe or a device.
    #[error("it is not a regular file")]
    NotAFile,
    /// Reading it failed.
    #[error("it cannot be read: {0}")]
    Unreadable(io::Error),
    /// Its contents are not as they were written.
    #[error(transparent)]
    Damaged(HeaderDamage),
    /// Its checksum fits and its MAC does not, so it was changed on purpose.
    #[error("it does not authenticate")]
    NotAuthentic,
    /// It claims a later format, and lacks the volume ID that every format has.
    #[error("it claims a newer format, but is no header")]
    FalselyNewer,
    /// It asks for more than any writer may.
    #[error("it exceeds the limit on {0}")]
    OverCap(HeaderCap),
}

/// What was found at the path of a header, a spare or a copy.
#[derive(Debug)]
pub struct HeaderFile {
    path: PathBuf,
    /// `Ok(None)` if it is not a regular file.
    parsed: Result<Option<Result<Header, HeaderError>>, Errno>,
    has_volume_id: bool,
}

impl HeaderFile {
    pub(crate) fn read(location: &Location, path: PathBuf) -> Self {
        let bytes = location.resolve(&path).read_small(MAX_LEN);
        Self::of(path, bytes)
    }

    /// What the result of reading `path` amounts to. `None` stands for something other than a regular file.
    pub fn of(path: PathBuf, bytes: io::Result<Option<Vec<u8>>>) -> Self {
        let bytes = bytes.map_err(|error| Errno::from_io_error(&error).unwrap_or(Errno::IO));
        let has_volume_id =
            matches!(&bytes, Ok(Some(bytes)) if text::decode(bytes).text.contains("volume_id"));
        Self { parsed: bytes.map(|bytes| bytes.map(|bytes| Header::parse(&bytes))), has_volume_id, path }
    }

    /// Where it lies.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The header, or why there is none. After the inner error the other copy may still serve. The outer one is for a
    /// file that this version must refuse, and is final unless [`as_copy`](Self::as_copy) says otherwise.
    pub fn contents(&self) -> Result<Result<&Header, HeaderFault>> {
        let newer = |what: String| {
            let line = format!("the header {} {what}, which is newer than this program", escape(&self.path));
            let or_repair =
                "; if it is no header at all, `cryptfs check --repair` restores it from a sound spare";
            let hint = [UPGRADE, if self.has_volume_id { "" } else { or_repair }].concat();
            Diagnostic::new(line, hint).with_cause(Cause::UnknownFormat)
        };
        match &self.parsed {
            Ok(Some(Ok(header))) => Ok(Ok(header)),
            Ok(None) => Ok(Err(HeaderFault::NotAFile)),
            Err(Errno::NOENT) => Ok(Err(HeaderFault::Missing)),
            Err(errno) => Ok(Err(HeaderFault::Unreadable((*errno).into()))),
            Ok(Some(Err(error))) => match error {
                HeaderError::Damaged(damage) => Ok(Err(HeaderFault::Damaged(*damage))),
                HeaderError::NewerFormat(format) => Err(newer(format!("is of format {format}"))),
                // The feature's name is the storage's text, and may hold any character.
                HeaderError::Unsupported(feature) => Err(newer(format!("uses {feature:?}"))),
                HeaderError::OverCap(cap) => {
                    let line = format!("the header {} exceeds the limit on {cap}", escape(&self.path));
                    Err(Diagnostic::new(line, RESTORE_HEADER).with_cause(Cause::OverCap))
                }
            },
        }
    }

    /// As [`contents`](Self::contents), for a caller that has the other copy to turn to. The outer error is then left
    /// only for what a later version may have written, beside which the other copy would be out of date.
    pub fn as_copy(&self) -> Result<Result<&Header, HeaderFault>> {
        match &self.parsed {
            Ok(Some(Err(HeaderError::OverCap(cap)))) => Ok(Err(HeaderFault::OverCap(*cap))),
            Ok(Some(Err(HeaderError::NewerFormat(_) | HeaderError::Unsupported(_))))
                if !self.has_volume_id =>
            {
                Ok(Err(HeaderFault::FalselyNewer))
            }
            _ => self.contents(),
        }
    }

    /// Whether it may have been written after the header of `own`, by a rekey or by a later version.
    pub fn may_succeed(&self, own: Lineage) -> bool {
        match self.as_copy() {
            Ok(Ok(header)) => {
                header.lineage().volume_id == own.volume_id && header.lineage().generation > own.generation
            }
            Ok(Err(_)) => false,
            Err(_) => true,
        }
    }

    /// The header, if it is well formed and this version can use it.
    pub(crate) fn header(&self) -> Option<&Header> {
        self.contents().ok()?.ok()
    }

    /// The header, if its MAC shows that it was written with `key`.
    pub(crate) fn written_with(&self, key: &VolumeKey) -> Option<&Header> {
        self.header().filter(|header| header.verify(key.master.clone()).is_ok())
    }

    /// Whether `name` is that of a temporary file that was to become the header at `path`.
    pub fn is_temp_name(name: &StoredName, path: &Path) -> bool {
        is_temp_name(name, &temp_prefix(path))
    }

    /// A new such name.
    pub(super) fn temp_name(path: &Path) -> StoredName {
        temp_name(&temp_prefix(path))
    }
}

fn temp_prefix(path: &Path) -> Vec<u8> {
    [path.file_name().unwrap_or_default().as_encoded_bytes(), b"."].concat()
}

/// The error for a copy with this fault. One that cannot be read, most often for lack of permission, need not be damaged.
pub(crate) fn unusable(path: &Path, fault: HeaderFault) -> Diagnostic {
    let hint = match fault {
        HeaderFault::Unreadable(error) => return Diagnostic::at(path)(error),
        HeaderFault::NotAuthentic => {
            "restore it from its spare with `cryptfs check --repair` or from a backup, or pass --recovery-key"
        }
        HeaderFault::NotAFile => NOT_A_FILE,
        _ => RESTORE_HEADER,
    };
    Diagnostic::new(format!("the header {} is damaged: {fault}", escape(path)), hint)
        .with_cause(Cause::HeaderDamaged(path.into()))
}

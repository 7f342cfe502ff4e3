//! What the user has chosen, and what can be said of it without a key.

use std::path::PathBuf;
use std::time::Instant;

use cryptfs_format::header::HolderKind;
use cryptfs_format::kdf::Cost;
use cryptfs_format::marker::MarkerHead;
use cryptfs_volume::container::{IMAGE_NAME, is_container};
use cryptfs_volume::diagnostic::{Cause, Diagnostic, escape};
use cryptfs_volume::gocryptfs::{self, ConfigFile};
use cryptfs_volume::names::NameKind;
use cryptfs_volume::{
    Format, KeyName, Location, LockedVolume, MoveState, RootScan, UnlockMethod, VolumeHeader, command_of,
    is_volume,
};
use lowerfs::StoredName;
use serde::{Deserialize, Serialize};

use crate::problem::{Problem, Result};

/// Each lone file gets a reader of its own, which lists all the others.
const MAX_LONE_FILES: usize = 1000;
/// How many subfolders are looked at for a volume, if the chosen folder is none.
const MAX_SUBFOLDERS: usize = 100;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Source {
    dir: PathBuf,
    /// Whether the page has put single files into `dir`.
    pub(crate) has_lone_files: bool,
    header: Option<PathBuf>,
    key_name: Option<String>,
}

/// What the unlock form needs.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Inspection {
    is_gocryptfs: bool,
    /// The keys that have a header in the folder, where `None` is the one without a name.
    key_names: Vec<Option<String>>,
    takes_key_file: bool,
    takes_identity: bool,
    /// About how long one passphrase takes here.
    seconds: f64,
    /// Why only the recovery key or another header can open it.
    obstacle: Option<Problem>,
    notes: Vec<Problem>,
}

impl Source {
    pub(crate) fn inspect(&self) -> Result<Inspection> {
        let scan = self.scan()?;
        let head = MoveState::read(scan.location())?.head();
        if self.has_lone_files {
            lone_files(&scan)?;
        } else if head.is_none() {
            // What even the recovery key cannot open is not worth a form.
            LockedVolume::open(&scan, UnlockMethod::RecoveryKey).map_err(|error| refusal(&scan, error))?;
        }
        let names = scan.keys()?.into_iter().map(|key| key.map(|it| it.as_str().into()));
        let mut found = Inspection {
            is_gocryptfs: match &head {
                Some(head) => head.has_gocryptfs_lead(),
                None => scan.format()? == Format::Gocryptfs,
            },
            key_names: names.collect(),
            notes: notes_without_key(&scan, head.as_ref()),
            ..Inspection::default()
        };
        let learnt = match found.is_gocryptfs {
            true => LockedVolume::open_during_move(&scan, UnlockMethod::Slots).map(|volume| {
                // scrypt writes its memory once and reads it once, at about half of Argon2's speed.
                found.seconds = seconds_for(4 * (volume.config().map_or(0, ConfigFile::memory) >> 10));
            }),
            false => scan.header().map(|header| found.learn_from(&header)),
        };
        if self.header.is_none()
            && let Some(copy) = scan.header_copies().unwrap_or_default().conflicts().first()
        {
            let message = format!("A sync conflict has left another version of the header, {}", escape(copy));
            let hint = "If your passphrase or key does not open the volume, add that file as the header";
            found.notes.push(Problem::new(&message, hint));
        }
        found.obstacle = learnt.err().map(|error| self.obstacle(error));
        Ok(found)
    }

    fn obstacle(&self, error: Diagnostic) -> Problem {
        use Cause::{ConfigMissing, HeaderMissing, NoVolume};
        match error.cause {
            Some(NoVolume(_) | HeaderMissing(_) | ConfigMissing) if self.has_lone_files => Problem::new(
                "A stored file opens only with its volume's header or recovery key",
                "Add the header, which is cryptfs.toml or gocryptfs.conf in the volume's folder, or use the recovery key",
            ),
            _ => error.into(),
        }
    }

    pub(crate) fn scan(&self) -> Result<RootScan> {
        let name = self.key_name.as_deref().and_then(KeyName::new).filter(|_| self.header.is_none());
        Ok(RootScan::new(&Location::new(&self.dir, self.header.clone(), name))?)
    }
}

impl Inspection {
    fn learn_from(&mut self, header: &VolumeHeader) {
        use HolderKind::{Age, KeyFile, PassphraseAndKeyFile, Ssh};
        let claimed = header.unverified();
        self.takes_key_file = claimed.takes(KeyFile) || claimed.takes(PassphraseAndKeyFile);
        self.takes_identity = claimed.takes(Age) || claimed.takes(Ssh);
        self.seconds = seconds_for(claimed.most_work_kib());
        if let Some(spare) = &header.spare_in_use {
            let message =
                format!("The spare header is used in place of {}: {}", escape(&spare.header), spare.fault);
            self.notes.push(Problem::new(&message, "On Linux, `cryptfs check --repair` restores it"));
        }
    }
}

/// Says what the folder is instead, if that can be told.
fn refusal(scan: &RootScan, error: Diagnostic) -> Problem {
    if let Err(vault) = scan.check_no_other_vault() {
        return Problem::new(&vault.message, "Open it with that program");
    }
    if !matches!(error.cause, Some(Cause::NoVolume(_))) {
        return error.into();
    }
    let dir = scan.location().dir();
    let entries = scan.root().entries().into_iter().flatten().flatten();
    let mut folders =
        entries.filter(|it| it.kind.is_dir()).take(MAX_SUBFOLDERS).map(|it| dir.join(it.name.as_os_str()));
    match folders.find(|folder| is_volume(folder)) {
        Some(volume) => Problem::new(
            &format!("The volume is {}, and not the folder around it", escape(volume)),
            "Choose that folder",
        ),
        None => error.into(),
    }
}

/// Neither KDF reports its progress, so the page goes by the time of a small derivation.
fn seconds_for(work_kib: u64) -> f64 {
    const SAMPLE_KIB: u32 = 16 << 10;
    if work_kib <= SAMPLE_KIB.into() {
        return 0.0;
    }
    let began = Instant::now();
    // If even this does not fit into memory, unlocking will say so.
    let _ = Cost::new(SAMPLE_KIB, 1, 1).map(Cost::rehearse);
    began.elapsed().as_secs_f64() * work_kib as f64 / f64::from(SAMPLE_KIB)
}

pub(crate) fn notes_without_key(scan: &RootScan, head: Option<&MarkerHead>) -> Vec<Problem> {
    let container = is_container(scan.location()).then(|| {
        Problem::new(
            &format!("This volume is a container. Its files lie inside one disk image, {IMAGE_NAME}, which this page cannot look into"),
            "Mount it with Cryptfs on Linux, or save the image here and open it with a program that reads ext4",
        )
    });
    let unfinished = head.map(|head| {
        Problem::new(
            &format!("`cryptfs {}` was interrupted in this volume", command_of(head.kind)),
            "The files that it has moved are shown together with the others, so a name may come twice",
        )
    });
    container.into_iter().chain(unfinished).collect()
}

/// The paths of the chosen files, less the headers and side files that came with them.
pub(crate) fn lone_files(scan: &RootScan) -> Result<Vec<PathBuf>> {
    let is_auxiliary = |name: &StoredName| {
        let is_long_name = name.as_bytes().starts_with(cryptfs_format::gocryptfs::name::LONG.as_bytes());
        matches!(NameKind::of(name), NameKind::Header | NameKind::Housekeeping)
            || name.as_bytes().ends_with(b".name")
            || (gocryptfs::is_reserved(name) && !is_long_name)
    };
    let dir = scan.location().dir();
    let names = scan.root().names().map_err(Diagnostic::at(dir))?.flatten();
    let paths =
        Vec::from_iter(names.filter(|name| !is_auxiliary(name)).map(|name| dir.join(name.as_os_str())));
    match paths.len() {
        0 => Err(Problem::new(
            "You have chosen a volume's header or side files, but none of its encrypted files",
            "Choose the whole folder that holds them",
        )),
        1..=MAX_LONE_FILES => Ok(paths),
        _ => Err(Problem::new(
            &format!("You have chosen more than {MAX_LONE_FILES} single files"),
            "Choose their folder instead",
        )),
    }
}

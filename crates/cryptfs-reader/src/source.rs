//! What the user has chosen: what can be said of it without a key, and the way from there to an open volume.

use std::path::PathBuf;
use std::time::Instant;

use cryptfs_format::header::HolderKind;
use cryptfs_format::kdf::Cost;
use cryptfs_format::marker::{MarkerHead, MoveKind};
use cryptfs_tools::read::{VolumeReader, unfinished};
use cryptfs_volume::container::{IMAGE_NAME, is_container};
use cryptfs_volume::diagnostic::{Diagnostic, escape};
use cryptfs_volume::gocryptfs::{self, ConfigFile};
use cryptfs_volume::names::NameKind;
use cryptfs_volume::{
    Format, Key, KeyName, Location, LockedVolume, MoveState, RootScan, UnlockMethod, VolumeHeader,
    command_of, unlock_header_alone,
};
use lowerfs::StoredName;
use serde::{Deserialize, Serialize};

use crate::problem::{Problem, Result};
use crate::secrets::GivenSecrets;
use crate::volume::{Entries, OpenVolume};

/// Each lone file gets a reader of its own, which lists all the others.
const MAX_LONE_FILES: usize = 1000;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Source {
    dir: PathBuf,
    /// Whether the page has put single files into `dir`.
    has_lone_files: bool,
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

#[derive(Serialize)]
pub(crate) struct Unlocked {
    /// A folder for each side of an unfinished move, or the one root, or the lone files.
    tops: Entries,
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
            LockedVolume::open(&scan, UnlockMethod::RecoveryKey).map_err(|error| {
                match scan.check_no_other_vault() {
                    Err(vault) => Problem::new(&vault.message, "Open it with that program"),
                    Ok(()) => error.into(),
                }
            })?;
        }
        let names = scan.keys()?.into_iter().map(|key| key.map(|it| it.as_str().into()));
        let mut found = Inspection {
            is_gocryptfs: match &head {
                Some(head) => head.from_gocryptfs && head.kind == MoveKind::Decrypt,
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
        found.obstacle = learnt.err().map(|error| self.obstacle(error));
        Ok(found)
    }

    fn obstacle(&self, error: Diagnostic) -> Problem {
        use cryptfs_volume::diagnostic::Cause::{ConfigMissing, HeaderMissing, NoVolume};
        match error.cause {
            Some(NoVolume(_) | HeaderMissing(_) | ConfigMissing) if self.has_lone_files => Problem::new(
                "A stored file opens only with its volume's header or recovery key",
                "Add the header, which is cryptfs.toml or gocryptfs.conf in the volume's folder, or use the recovery key",
            ),
            _ => error.into(),
        }
    }

    /// Replaces `volume` if the secrets are right.
    pub(crate) fn unlock(&self, secrets: &GivenSecrets, volume: &mut OpenVolume) -> Result<Unlocked> {
        let (opened, notes) = self.open(secrets).map_err(|mut problem| {
            problem.wanted_passphrase = secrets.wanted.take();
            problem
        })?;
        *volume = opened;
        Ok(Unlocked { tops: volume.tops(), notes })
    }

    fn open(&self, secrets: &GivenSecrets) -> Result<(OpenVolume, Vec<Problem>)> {
        let (scan, method) = (self.scan()?, secrets.method());
        let location = scan.location();
        if self.has_lone_files {
            return open_lone_files(&scan, secrets);
        }
        let head = MoveState::read(location)?.head();
        let mut notes = notes_without_key(&scan, head.as_ref());
        if let Some(head) = head {
            let lead = unfinished::unlock_lead(location, &head, method, secrets)?;
            return Ok((OpenVolume::new(unfinished::readers(location, &head, &lead)?), notes));
        }
        let (key, scan) = LockedVolume::open(&scan, method)?.unlock(secrets)?;
        if let Some(doubt) = key.doubt() {
            let message = format!("Some files may not open: {}", doubt.message);
            notes.push(Problem::new(&message, "Check that the key and the header are this volume's"));
        }
        notes.extend(retired_files(&scan, key.key())?);
        Ok((OpenVolume::new(vec![VolumeReader::open(&scan, key.key())?]), notes))
    }

    fn scan(&self) -> Result<RootScan> {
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

fn notes_without_key(scan: &RootScan, head: Option<&MarkerHead>) -> Vec<Problem> {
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

fn retired_files(scan: &RootScan, key: &Key) -> Result<Option<Problem>> {
    let layout = scan.layout(key);
    let mut names = scan.root().names().map_err(Diagnostic::at(scan.location().dir()))?.flatten();
    Ok((!layout.retired_roots.is_empty() && names.any(|name| layout.is_retired(&name))).then(|| {
        Problem::new(
            "Another machine has written files with this volume's earlier key, and they are not listed",
            "Open them as single files with the header, or run `cryptfs import --retired` on Linux",
        )
    }))
}

/// The paths of the chosen files, less the headers and side files that came with them.
fn lone_files(scan: &RootScan) -> Result<Vec<PathBuf>> {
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

/// Fails only if the key opens none of them.
fn open_lone_files(scan: &RootScan, secrets: &GivenSecrets) -> Result<(OpenVolume, Vec<Problem>)> {
    let keys = if scan.format()? == Format::Gocryptfs {
        vec![LockedVolume::open(scan, secrets.method())?.unlock_for_check(secrets)?.0.key().clone()]
    } else {
        let (key, retired) = unlock_header_alone(scan.location(), secrets.method(), secrets)?;
        [key.key().clone()].into_iter().chain(retired.into_iter().map(Key::Native)).collect()
    };
    let (mut readers, mut notes) = (Vec::new(), Vec::new());
    for path in lone_files(scan)? {
        match VolumeReader::of_file(&path, &keys) {
            Ok((reader, _)) => readers.push(reader),
            Err(error) => notes.push(Problem::from(error)),
        }
    }
    if readers.is_empty() { Err(notes.swap_remove(0)) } else { Ok((OpenVolume::new(readers), notes)) }
}

//! From what the user has chosen, and the secrets, to an open volume.

use cryptfs_tools::read::{VolumeReader, unfinished};
use cryptfs_volume::diagnostic::{Diagnostic, escape};
use cryptfs_volume::{Format, LockedVolume, MoveState, Naming, RootScan, VolumeLayout, lone_file_keys};
use serde::Serialize;

use crate::problem::{Problem, Result};
use crate::secrets::GivenSecrets;
use crate::source::{Source, lone_files, notes_without_key};
use crate::volume::{Entries, OpenVolume};

#[derive(Serialize)]
pub(crate) struct Unlocked {
    /// A folder for each side of an unfinished move, or the one root, or the lone files.
    tops: Entries,
    notes: Vec<Problem>,
    /// What the root holds and no listing shows. A zip of the root is not whole then.
    omissions: Vec<Problem>,
}

#[derive(Default)]
struct Opened {
    readers: Vec<VolumeReader>,
    notes: Vec<Problem>,
    omissions: Vec<Problem>,
}

/// Replaces `volume` if the secrets are right.
pub(crate) fn unlock(source: &Source, secrets: &GivenSecrets, volume: &mut OpenVolume) -> Result<Unlocked> {
    let open = if source.has_lone_files { open_lone_files } else { open_folder };
    let Opened { readers, notes, omissions } = open(&source.scan()?, secrets).map_err(|mut problem| {
        if secrets.has_misplaced_key() {
            let hint = "Click the link below Unlock that names this key, and give it there";
            return Problem::new("That is a recovery key or master key, and no passphrase", hint);
        }
        problem.wanted_passphrase = secrets.wanted.take();
        problem
    })?;
    *volume = OpenVolume::new(readers);
    Ok(Unlocked { tops: volume.tops(), notes, omissions })
}

fn open_folder(scan: &RootScan, secrets: &GivenSecrets) -> Result<Opened> {
    let (location, method) = (scan.location(), secrets.method());
    let head = MoveState::read(location)?.head();
    let mut notes = notes_without_key(scan, head.as_ref());
    if let Some(head) = head {
        let lead = unfinished::unlock_lead(location, &head, method, secrets)?;
        return Ok(Opened {
            readers: unfinished::readers(location, &head, &lead)?,
            notes,
            ..Opened::default()
        });
    }
    let (key, scan) = LockedVolume::open(scan, method)?.unlock(secrets)?;
    if let Some(doubt) = key.doubt() {
        let message = format!("Some files may not open: {}", doubt.message);
        notes.push(Problem::new(&message, "Check that the key and the header are this volume's"));
    }
    if scan.has_intent_log()? {
        notes.push(Problem::new(
            "A machine is writing to this volume, or has stopped while it was",
            "A file that it had not finished shows as damaged, and you can save what there is of it",
        ));
    }
    let layout = scan.layout(key.key());
    // Where names are plain, only a read of each file would tell, which takes a browser too long.
    if layout.naming != Naming::Plain
        && let clear @ [_, ..] = &scan.unencrypted_entries(&layout)?[..]
    {
        let message = format!("Some files in the folder are not encrypted, such as {}", escape(&clear[0]));
        notes
            .push(Problem::new(&message, "They are no part of the volume. Open them from the folder itself"));
    }
    let omissions = Vec::from_iter(retired_files(&scan, &layout)?);
    Ok(Opened { readers: vec![VolumeReader::open(&scan, key.key())?], notes, omissions })
}

fn retired_files(scan: &RootScan, layout: &VolumeLayout) -> Result<Option<Problem>> {
    if layout.retired_roots.is_empty() {
        return Ok(None);
    }
    let mut names = scan.root().names().map_err(Diagnostic::at(scan.location().dir()))?.flatten();
    Ok(names.any(|name| layout.is_retired(&name)).then(|| {
        Problem::new(
            "Another machine has written files with this volume's earlier key, and they are not listed",
            "Open them as single files with the header, or run `cryptfs import --retired` on Linux",
        )
    }))
}

/// Fails only if the key opens none of them.
fn open_lone_files(scan: &RootScan, secrets: &GivenSecrets) -> Result<Opened> {
    let keys = if scan.format()? == Format::Gocryptfs {
        vec![LockedVolume::open(scan, secrets.method())?.unlock_for_check(secrets)?.0.key().clone()]
    } else {
        lone_file_keys(scan.location(), secrets.method(), secrets)?
    };
    let mut opened = Opened::default();
    for path in lone_files(scan)? {
        match VolumeReader::of_file(&path, &keys) {
            Ok((reader, 0)) => opened.readers.push(reader),
            Ok((reader, _)) => {
                let name = escape(reader.find("".as_ref())?.path());
                let message = format!("The file {name} was written with this volume's earlier key");
                opened
                    .notes
                    .push(Problem::new(&message, "Former members have that key too, and could have made it"));
                opened.readers.push(reader);
            }
            Err(error) => opened.omissions.push(error.into()),
        }
    }
    if opened.readers.is_empty() { Err(opened.omissions.swap_remove(0)) } else { Ok(opened) }
}

//! Gets hold of a volume, or of one stored file, for work without a mount.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use cryptfs_volume::offline::Reader;
use cryptfs_volume::{Format, Key, Location, Locked};

use super::words::failure;
use crate::advice::{Report, WRONG_KEY};
use crate::args::VolumeArgs;
use crate::checks::sync_tools;
use crate::claim::{Claim, Mark};
use crate::error::{Context, Error, Result};
use crate::open::{self, Opened, Opening};
use crate::output::{self, escape};
use crate::system::{mounts, paths};

/// Also gives the folder that stored paths start from.
pub fn for_reading(args: &VolumeArgs) -> Result<(Reader, PathBuf)> {
    if args.dir.symlink_metadata().is_ok() && !args.dir.is_dir() {
        return lone_file(args);
    }
    let Opened { location, key, .. } = open::open(args)?;
    Ok((Reader::open(&location, &key)?, location.dir))
}

fn lone_file(args: &VolumeArgs) -> Result<(Reader, PathBuf)> {
    let folder = paths::resolve(&Path::new(".").join(args.dir.parent().unwrap_or(Path::new(""))))?;
    let file = folder.join(args.dir.file_name().unwrap_or_default());
    let at = |dir: &Path| Location { dir: dir.into(), header: args.header.clone(), name: args.name.clone() };
    let has_header = |place: &Location| {
        let copies = [place.header_path(), place.spare_path(), place.header_path_in(Format::Gocryptfs)];
        copies.iter().any(|path| path.exists())
    };
    let place = folder.ancestors().map(at).find(|place| args.header.is_some() || has_header(place));
    let keys = match place {
        Some(place) if Locked::open(&place, false).is_ok_and(|it| it.format() == Format::Gocryptfs) => {
            vec![Opening::at(args, &place)?.unlock_for_check()?.key]
        }
        None if !args.secrets.recovery_key => {
            return Err(failure(
                format!("{} is no folder, and no folder above it has a header", escape(&file)),
                "for one stored file, name its volume's header with --header, or pass --recovery-key",
            ));
        }
        _ => {
            let header =
                place.filter(|_| !args.secrets.recovery_key).map_or(file.clone(), |it| it.header_path());
            open::keys_without_folder(&header, &args.secrets)?.into_iter().map(Key::Native).collect()
        }
    };
    for (age, key) in keys.iter().enumerate() {
        let reader = Reader::of_file(&file, key)?;
        if !reader.opens_lone_file()? {
            continue;
        }
        if age > 0 {
            output::tell("note", "the file is under a retired key, which former members have too");
        }
        if reader.find(Path::new(""))?.paths.clear.is_none() {
            output::tell("warning", &format!("the name of {} does not decrypt", escape(&file)));
            output::tell(
                "hint",
                "it was renamed or damaged, or is a long one that needs its .name file beside it",
            );
        }
        return Ok((reader, folder));
    }
    let line = format!("this key opens neither the name nor the contents of {}", escape(&file));
    Err(Report::new(line, "give the header or recovery key of the volume that it is from", WRONG_KEY).into())
}

/// Unlocks a volume whose stored files are to be changed. [`claim`] comes next.
pub fn for_writing(opening: &Opening<'_>, args: &VolumeArgs) -> Result<Opened> {
    let (location, format) = (&opening.location, opening.locked.format());
    check_unmounted(location, format, args)?;
    writable(opening.unlock()?)
}

/// Finds most mounts before a secret is asked for.
pub fn check_unmounted(location: &Location, format: Format, args: &VolumeArgs) -> Result<()> {
    let dir = &location.dir;
    check_gocryptfs(dir)?;
    // A recovery key can be another key's than the header's.
    let mark = Mark::of_header(&location.header_path_in(format)).filter(|_| !args.secrets.recovery_key);
    let lower = paths::open_folder(dir).context("open", dir)?;
    mark.map_or(Ok(()), |mark| Claim::new(&lower, mark).check_unserved(dir).map_err(reword))
}

/// Refuses a key that is good for reading only.
pub fn writable(opened: Opened) -> Result<Opened> {
    match opened.doubt {
        None => Ok(opened),
        Some(_) => Err(failure(
            format!(
                "the stored files in {} do not all bear out its key or its config",
                escape(&opened.location.dir)
            ),
            "`cryptfs check` shows what does not fit, and `cryptfs export` copies out what does",
        )),
    }
}

/// Keeps mounts and other work under `keys` off the folder, until the descriptor is closed.
pub fn claim<'a>(
    Location { dir, .. }: &Location,
    keys: impl IntoIterator<Item = &'a Key>,
) -> Result<OwnedFd> {
    check_gocryptfs(dir)?;
    let lower = paths::open_folder(dir).context("open", dir)?;
    for key in keys {
        let claim = Claim::new(&lower, Mark::of_key(key));
        claim.take(dir).map_err(reword)?;
        claim.advertise_repair().context("lock", dir)?;
    }
    Ok(lower)
}

fn check_gocryptfs(dir: &Path) -> Result<()> {
    mounts::gocryptfs_writer_of(dir)?
        .map_or(Ok(()), |view| Err(Error::MountedByGocryptfs { dir: dir.into(), view }))
}

fn reword(error: Error) -> Error {
    match error {
        Error::AlreadyMounted { dir, view } => failure(
            format!("the volume in {} is mounted on {}", escape(dir), escape(view)),
            "run `cryptfs unmount` on the view first",
        ),
        other => other,
    }
}

/// Refuses to put clear text where a sync tool would upload it.
pub fn check_unsynced(folder: &Path, force: bool) -> Result<()> {
    match sync_tools::watching(folder).filter(|_| !force) {
        Some((tool, top)) => Err(failure(
            format!("{tool} syncs {}, and would upload the clear text in {}", escape(top), escape(folder)),
            "use a folder that is not synced, or pass --force",
        )),
        None => Ok(()),
    }
}

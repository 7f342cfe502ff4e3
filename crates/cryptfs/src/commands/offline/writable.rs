//! Gets hold of a volume whose stored files are to be changed without a mount.

use std::os::fd::OwnedFd;
use std::path::Path;

use cryptfs_volume::gocryptfs::Doubt;
use cryptfs_volume::{Format, Key, Location};

use crate::args::VolumeArgs;
use crate::checks::generation::check_latest;
use crate::claim::{Claim, Mark};
use crate::error::{Context, Error, Result, failure};
use crate::open::{Opened, Opening};
use crate::output::escape;
use crate::system::{mounts, paths};

/// Unlocks a volume whose stored files are to be changed. [`claim`] comes next.
pub fn unlock(opening: &Opening<'_>, args: &VolumeArgs) -> Result<Opened> {
    let (location, format) = (&opening.location, opening.locked.format());
    check_unmounted(location, format, args)?;
    let opened = opening.unlock()?;
    check_undoubted(&opened.location.dir, opened.doubt.as_ref())?;
    check_latest(&opened.location, &opened.location.dir)?;
    Ok(opened)
}

/// Finds most mounts before a secret is asked for.
pub fn check_unmounted(location: &Location, format: Format, args: &VolumeArgs) -> Result<()> {
    let dir = &location.dir;
    check_gocryptfs(dir)?;
    let mark = Mark::of_header(location, format, &args.secrets);
    let lower = paths::open_folder(dir).context("open", dir)?;
    mark.map_or(Ok(()), |mark| Claim::new(&lower, mark).check_unserved(dir).map_err(reword))
}

/// Refuses a key that is good for reading only.
pub fn check_undoubted(dir: &Path, doubt: Option<&Doubt>) -> Result<()> {
    match doubt {
        None => Ok(()),
        Some(_) => Err(failure(
            format!("the stored files in {} do not all bear out its key or its config", escape(dir)),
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
        if let Key::Native(key) = key {
            crate::crash::mend(&lower, key, dir);
        }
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

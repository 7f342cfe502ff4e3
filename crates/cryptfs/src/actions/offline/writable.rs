//! Unlocks and claims a volume whose stored files are to be changed without a mount.

use std::os::fd::OwnedFd;
use std::path::Path;

use cryptfs_volume::gocryptfs::Doubt;
use cryptfs_volume::{Format, Key, Location};

use crate::checks::generation::check_latest;
use crate::claim::{Claim, Mark};
use crate::diagnostic::{Cause, Diagnostic, IoResultExt, Result};
use crate::open::{Opened, Opening, VolumeSpec};
use crate::os::paths;
use crate::output::{Console, escape};
use crate::{checks, crash};

/// Unlocks a volume whose stored files are to be changed. [`claim`] comes next.
pub fn unlock(opening: &Opening<'_>) -> Result<Opened> {
    let (location, format) = (&opening.location, opening.locked.format());
    check_unmounted(location, format, opening.spec)?;
    let opened = opening.unlock()?;
    check_undoubted(&opened.location.dir, opened.doubt.as_ref())?;
    check_latest(&opened.location, &opened.location.dir)?;
    Ok(opened)
}

/// Refuses a mounted volume before a secret is asked for. It finds most mounts, and [`claim`] finds the rest.
pub fn check_unmounted(location: &Location, format: Format, spec: &VolumeSpec) -> Result<()> {
    let dir = &location.dir;
    checks::no_gocryptfs_writer(dir)?;
    let mark = Mark::of_header(location, format, &spec.secrets);
    let lower = paths::open_folder(dir).or_cannot("open", dir)?;
    mark.map_or(Ok(()), |mark| {
        Claim::new(&lower, mark).check_unserved(dir).map_err(|error| reword(error, dir))
    })
}

/// Refuses a key that is good for reading only.
pub fn check_undoubted(dir: &Path, doubt: Option<&Doubt>) -> Result<()> {
    match doubt {
        None => Ok(()),
        Some(_) => Err(Diagnostic::new(
            format!("the stored files in {} do not all bear out its key or its config", escape(dir)),
            "`cryptfs check` shows what does not fit, and `cryptfs export` copies out what does",
        )),
    }
}

/// Keeps mounts and other work under `keys` off the folder, until the descriptor is closed.
pub fn claim<'a>(
    console: Console,
    Location { dir, .. }: &Location,
    keys: impl IntoIterator<Item = &'a Key>,
) -> Result<OwnedFd> {
    checks::no_gocryptfs_writer(dir)?;
    let lower = paths::open_folder(dir).or_cannot("open", dir)?;
    for key in keys {
        let claim = Claim::new(&lower, Mark::of_key(key));
        claim.take(console, dir).map_err(|error| reword(error, dir))?;
        claim.advertise_repair().or_cannot("lock", dir)?;
        if let Key::Native(key) = key {
            crash::mend(console, &lower, key, dir);
        }
    }
    Ok(lower)
}

/// The usual hint, to use the view instead, does not help here.
fn reword(error: Diagnostic, dir: &Path) -> Diagnostic {
    let Some(Cause::AlreadyMounted(view)) = &error.cause else { return error };
    Diagnostic::new(
        format!("the volume in {} is mounted on {}", escape(dir), escape(view)),
        "run `cryptfs unmount` on the view first",
    )
}

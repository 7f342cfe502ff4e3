//! The view of a `mount` that names none. A slip must not cover a volume that has had a view of its own, since a backup of
//! its folder would then copy clear text.

use std::path::PathBuf;

use cryptfs_volume::{Location, Locked};

use crate::args::Mount;
use crate::error::Result;
use crate::output::{self, escape};
use crate::system::{self, mounts, paths};
use crate::{login, trust};

/// The resolved VIEW of `args`, or else the separate one that this user last gave the volume, or else its own folder.
pub fn choose(args: &Mount, location: &Location) -> Result<PathBuf> {
    if let Some(view) = &args.view {
        return paths::resolve(view);
    }
    let is_new = args.init && Locked::open(location, false).is_err();
    // A login notes no view, and a user whose home folder is the view has no place for the record.
    let last = || {
        trust::last_view(location).or_else(|| login::listed_view(location)).or_else(|| dead_view(location))
    };
    let Some(view) = (!is_new).then(last).flatten() else { return Ok(location.dir.clone()) };
    output::note(&format!("the view is {}, as it was last time", escape(&view)));
    paths::resolve(&view)
}

fn dead_view(Location { dir, .. }: &Location) -> Option<PathBuf> {
    let mut own = mounts::views().ok()?.into_iter().filter(|view| view.owner == Some(system::own_user()));
    let is_it = |view: &mounts::MountEntry| {
        view.is_view_of(dir) && view.point != *dir && system::fuse::is_disconnected(&view.point)
    };
    own.rfind(is_it).map(|view| view.point)
}

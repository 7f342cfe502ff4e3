//! Chooses the view of a `mount` that names none.
//!
//! A forgotten argument must not cover a volume that has had a separate view, since a backup of its folder would then
//! copy clear text.

use std::path::{Path, PathBuf};

use super::MountRequest;
use crate::context::Context;
use crate::diagnostic::Result;
use crate::os::mounts::{self, MountEntry};
use crate::os::{self, paths};
use crate::output::escape;
use crate::{login_list, open};

/// The separate view that this user last gave the volume, or else its own folder. The path is resolved.
pub(super) fn choose(context: &Context, request: &MountRequest) -> Result<PathBuf> {
    let location = &request.volume.location()?;
    let is_new = request.init && open::peek(location).is_err();
    // The trust store may not know it: a login records no view, and a home folder that is the view hides the store.
    let last = || {
        context
            .trust
            .last_view(location)
            .or_else(|| login_list::separate_view(location))
            .or_else(|| dead_view(location.dir()))
    };
    let Some(view) = (!is_new).then(last).flatten() else { return Ok(location.dir().to_owned()) };
    context.console.note(&format!("the view is {}, as it was last time", escape(&view)));
    Ok(paths::resolve(&view)?)
}

/// The newest separate view of the volume that this user has mounted, and whose daemon has died.
fn dead_view(dir: &Path) -> Option<PathBuf> {
    let mut own = mounts::views().ok()?.into_iter().filter(|view| view.owner == Some(os::own_user()));
    let is_it = |view: &MountEntry| {
        view.is_view_of(dir) && view.point != *dir && os::fuse::is_disconnected(&view.point)
    };
    own.rfind(is_it).map(|view| view.point)
}

//! The read-only mount of `--ciphertext`, which shows the lower folder as it is stored.

use std::os::fd::AsFd;
use std::path::Path;

use lowerfs::Dir;
use wrapfs::internal::{MountTarget, ServeOptions, serve};
use wrapfs::{Mount, MountOptions};

use super::watchdog;
use crate::diagnostic::{IoResultExt, Result};
use crate::os::{fuse, mounts};

struct AsStored;

impl wrapfs::Layer for AsStored {
    type Folder = ();
    type File = ();
}

/// Shows `lower`, whose path was `dir`, at `point` until the mount is dropped.
pub fn mount(lower: &Dir, dir: &Path, point: &Path) -> Result<Mount> {
    let mut options = mounts::labelled(MountOptions::default(), mounts::CIPHERTEXT_SUBTYPE, dir);
    options.read_only = true;
    options.allow_other = fuse::may_allow_others();
    // The fanotify watch ignores this process's own changes, and here those are the ones that count.
    options.shared = true;
    let serve_options = ServeOptions { watchdog: Some(watchdog::start), ..ServeOptions::default() };
    let serve = |lower| serve(Some(AsStored), lower, MountTarget::Dir(point), &options, serve_options);
    Ok(lower.as_fd().try_clone_to_owned().and_then(serve).or_cannot_mount(point)?.0)
}

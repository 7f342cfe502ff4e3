//! The read-only mount of `--ciphertext`.

use std::os::fd::OwnedFd;
use std::path::Path;

use wrapfs::internal::{Oversight, Site, serve};
use wrapfs::{Mount, MountOptions};

use super::guard;
use crate::diagnostic::{IoResultExt, Result};
use crate::os::{fuse, mounts};

struct AsStored;

impl wrapfs::Layer for AsStored {
    type Folder = ();
    type File = ();
}

/// Shows `lower`, whose path was `dir`, at `point` until the mount is dropped.
pub fn show(lower: &OwnedFd, dir: &Path, point: &Path) -> Result<Mount> {
    let mut options = MountOptions::default();
    options.kind = mounts::STORED_KIND.into();
    options.source = dir.to_string_lossy().into_owned();
    options.read_only = true;
    options.allow_other = fuse::may_allow_others();
    // A watch passes over the changes that this process makes, and here those are the ones that count.
    options.shared = true;
    let oversight = Oversight { guard: Some(guard::start), ..Oversight::default() };
    lower
        .try_clone()
        .and_then(|lower| serve(Some(AsStored), lower, Site::Folder(point), &options, oversight))
        .map(|(mount, _)| mount)
        .or_cannot_mount(point)
}

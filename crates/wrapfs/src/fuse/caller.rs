//! Acts for the program that made a request. The kernel has already checked its permissions.

use std::cell::Cell;
use std::io::Result;

use fuser::{Owner, Request};
use rustix::fs::Mode;
use rustix::process;

use crate::sys::thread;

thread_local! {
    /// This thread's umask, once it has one of its own.
    static UMASK: Cell<Option<u32>> = const { Cell::new(None) };
}

/// Calls `create` with the mode to use, so that the new entry gets the caller's owner and umask.
///
/// The lower file system applies the umask, since a default ACL overrides it. Only root can
/// create for another user.
pub(super) fn creating<T>(
    owner: Owner,
    mode: u32,
    umask: u32,
    create: impl FnOnce(u32) -> Result<T>,
) -> Result<T> {
    let mode = if use_umask(umask) { mode } else { mode & !umask };
    let own = Owner { uid: process::geteuid().as_raw(), gid: process::getegid().as_raw() };
    if own.uid != 0 || owner == own {
        return create(mode);
    }
    thread::creating_as((owner.uid, owner.gid), (own.uid, own.gid), || create(mode))
}

fn use_umask(umask: u32) -> bool {
    if UMASK.get().is_none() && thread::unshare_umask().is_err() {
        return false;
    }
    if UMASK.replace(Some(umask)) != Some(umask) {
        process::umask(Mode::from_raw_mode(umask));
    }
    true
}

pub(super) fn is_root(request: &Request) -> bool {
    request.uid() == Some(0)
}

/// Whether the caller may keep a set-group-ID bit for `gid`.
pub(super) fn is_in_group(request: &Request, gid: u32) -> bool {
    is_root(request) || request.gid() == Some(gid) || thread::is_in_group(request.pid(), gid)
}

/// The mode that a file keeps when the caller writes to it without privilege.
pub(super) fn mode_after_write(request: &Request, mode: u32, gid: u32) -> u32 {
    let mut mode = Mode::from_raw_mode(mode) - Mode::SUID;
    if mode.contains(Mode::SGID) && (mode.contains(Mode::XGRP) || !is_in_group(request, gid)) {
        mode -= Mode::SGID;
    }
    mode.bits() as _
}

//! Answers SETATTR and the xattr requests that depend on who is calling, and clears set-ID bits for the kernel.

use std::io::Result;

use fuser::ReplyAttr;
use lowerfs::xattr::{ACCESS_ACL, XattrFlags};

use super::access::Principal;
use super::request::FuseRequest;
use crate::tree::AttrChanges;
use crate::{Layer, sys};

impl<L: Layer> FuseRequest<'_, L> {
    pub(super) fn setattr(&self, changes: AttrChanges, kills_privileges: bool, reply: ReplyAttr) {
        let (node, principal) = (self.node, changes.handle.map_or(Principal::Writer, Principal::Opener));
        let prepare = || {
            self.mount.lower_path.check_sampled()?;
            // An empty SETATTR is how the kernel passes on `chown(-1, -1)`, and the loss of privileges that `fallocate` causes.
            if kills_privileges || changes.is_empty() { self.kill_privileges() } else { Ok(()) }
        };
        if changes.is_undone_by_a_write() && self.mount.writeback.may_be_mapped(node) {
            let admit = || self.admit(principal).and_then(|_in_flight| prepare());
            self.answer_after_writeback(admit, reply, move |tree| tree.setattr(node, &changes));
        } else {
            self.answer(principal, reply, |_| prepare().and_then(|()| self.tree.setattr(node, &changes)));
        }
    }

    pub(super) fn setxattr(&self, name: &[u8], value: &[u8], flags: i32) -> Result<()> {
        self.tree.set_xattr(self.node, name, value, XattrFlags::from_bits_retain(flags as u32))?;
        if name == ACCESS_ACL {
            let status = self.tree.getattr(self.node)?.status;
            if status.mode & libc::S_ISGID != 0 && !self.caller_is_in_group(status.gid) {
                self.narrow_mode(status.mode & !libc::S_ISGID)?;
            }
        }
        Ok(())
    }

    /// The names that the caller may see, each ended by a NUL.
    pub(super) fn listxattr(&self) -> Result<Vec<u8>> {
        let names = self.tree.list_xattrs(self.node)?.into_iter();
        let visible = names.filter(|name| self.header.uid() == Some(0) || !name.starts_with(b"trusted."));
        Ok(visible.flat_map(|name| name.into_iter().chain([0])).collect())
    }

    /// Clears the set-ID bits that a write by the caller clears. A daemon that is root would keep them when it writes.
    pub(super) fn kill_privileges(&self) -> Result<()> {
        let status = self.tree.getattr(self.node)?.status;
        if status.kind.is_dir() {
            return Ok(());
        }
        let mut mode = status.mode & !libc::S_ISUID;
        if mode & libc::S_ISGID != 0 && (mode & libc::S_IXGRP != 0 || !self.caller_is_in_group(status.gid)) {
            mode &= !libc::S_ISGID;
        }
        if mode == status.mode { Ok(()) } else { self.narrow_mode(mode) }
    }

    /// Whether the caller may keep a set-group-ID bit for `gid`.
    fn caller_is_in_group(&self, gid: u32) -> bool {
        let caller = self.header;
        caller.uid() == Some(0) || caller.gid() == Some(gid) || sys::thread::is_in_group(caller.pid(), gid)
    }

    fn narrow_mode(&self, mode: u32) -> Result<()> {
        match self.tree.setattr(self.node, &AttrChanges { mode: Some(mode), ..AttrChanges::default() }) {
            // If the daemon may not change the mode, the lower file system clears the bits when it writes.
            Err(error) if error.raw_os_error() == Some(libc::EPERM) => {}
            result => drop(result?),
        }
        self.mount.device.invalidate_attributes(self.node);
        Ok(())
    }
}

//! Shows a file as the user's own where the storage takes the user for its owner.
//!
//! The kernel judges each request by the owner and mode that the view shows. NFS with `all_squash` gives new
//! files to `nobody` and treats every caller as `nobody`, so with the stored owner the kernel would refuse
//! users their own files. Nothing is written to find this out: the storage is asked for a permission that
//! the mode gives to the owner and not to this user.

use std::collections::HashSet;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use lowerfs::{Status, Widening, inode, storage, xattr};
use parking_lot::Mutex;
use rustix::fs::Access;
use rustix::io::{Errno, Result};
use rustix::process::{Gid, getegid, geteuid, getgroups};

use super::Tree;
use super::node::Node;
use crate::Layer;

pub(super) struct Owners {
    user: u32,
    groups: Vec<u32>,
    /// Whether each further owner is asked about when one of its entries is seen.
    keeps_asking: bool,
    answers: Mutex<Answers>,
}

#[derive(Default)]
struct Answers {
    /// The owners that the storage takes this user for.
    granted: HashSet<u32>,
    /// Each with the permission that was refused. A read-only export refuses writing even to the owner.
    refused: HashSet<(u32, Access)>,
}

impl Owners {
    pub(super) fn of(root: BorrowedFd<'_>, status: &Status) -> Result<Self> {
        let user = geteuid().as_raw();
        let groups = getgroups()?.into_iter().chain([getegid()]).map(Gid::as_raw).collect();
        // The kernel refuses root nothing, and a local file system goes by the same modes as the view.
        let may_differ = user != 0 && storage::is_remote(root)?;
        // A FUSE daemon may grant every `access`, as sshfs does. Its word counts only for the root folder.
        let keeps_asking = may_differ && !storage::is_fuse(root)?;
        let owners = Self { user, groups, keeps_asking, answers: Mutex::default() };
        if may_differ {
            owners.ask(status, || Ok(root));
        } else if user != 0 && storage::is_fat(root)? && inode::access(root, Access::WRITE_OK).is_ok() {
            // FAT has one owner for all files, and lets whoever may write them set their times too.
            owners.answers.lock().granted.insert(status.uid);
        }
        Ok(owners)
    }

    /// Takes note of a file that this daemon has just created, whose mode may be no ground for asking.
    pub(super) fn created(&self, status: &Status) {
        // Where everyone may write, the next mount would find no ground either, and show another owner.
        if self.keeps_asking && status.mode & 0o002 == 0 {
            self.answers.lock().granted.insert(status.uid);
        }
    }

    fn ask<F: AsFd>(&self, status: &Status, open: impl FnOnce() -> Result<F>) {
        let own_bits = if self.groups.contains(&status.gid) { status.mode >> 3 } else { status.mode };
        let only_owners = Access::from_bits_retain((status.mode >> 6 & !own_bits & 0o7) as _);
        // Reading is tried first, since it can be granted on read-only storage too.
        let Some(wanted) =
            [Access::READ_OK, Access::WRITE_OK].into_iter().find(|&it| only_owners.contains(it))
        else {
            return;
        };
        let answers = self.answers.lock();
        if status.uid == self.user
            || answers.granted.contains(&status.uid)
            || answers.refused.contains(&(status.uid, wanted))
        {
            return;
        }
        drop(answers);
        let Ok(fd) = open() else { return };
        match inode::access(fd.as_fd(), wanted) {
            // The kernel reads a POSIX ACL through the view, and so grants the same.
            Ok(()) if xattr::get(fd.as_fd(), b"system.posix_acl_access", Widening::Always).is_ok() => {}
            Ok(()) => _ = self.answers.lock().granted.insert(status.uid),
            Err(Errno::ACCESS | Errno::ROFS) => _ = self.answers.lock().refused.insert((status.uid, wanted)),
            // The next entry of this owner asks again.
            Err(_) => {}
        }
    }
}

impl<L: Layer> Tree<L> {
    /// The owner that programs see. `status` is the node's.
    pub(super) fn shown_owner(&self, node: &Arc<Node<L>>, status: &Status) -> u32 {
        let owners = &self.owners;
        if status.uid == owners.user {
            return status.uid;
        }
        if owners.keeps_asking {
            owners.ask(status, || self.fd(node));
        }
        if owners.answers.lock().granted.contains(&status.uid) { owners.user } else { status.uid }
    }

    /// Whether `uid` is shown in place of the node's stored owner, so that setting it must change nothing.
    pub(super) fn stands_in_as_owner(&self, node: &Arc<Node<L>>, uid: u32) -> bool {
        let owners = &self.owners;
        uid == owners.user
            && !owners.answers.lock().granted.is_empty()
            && self.status(node).is_ok_and(|now| now.uid != uid && self.shown_owner(node, &now) == uid)
    }
}

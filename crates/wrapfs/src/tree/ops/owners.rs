//! Shows a file as the user's own where the storage takes the user for its owner.
//!
//! The kernel judges each request by the owner and mode that the view shows. NFS with `all_squash` gives new
//! files to `nobody` and treats every caller as `nobody`, so with the stored owner the kernel would refuse
//! users their own files. Nothing is written to find this out: the storage is asked for a permission that
//! the mode gives to the owner and not to this user.

use std::collections::HashSet;
use std::os::fd::AsFd;
use std::sync::Arc;

use lowerfs::{Status, Widening, inode, storage, xattr};
use parking_lot::Mutex;
use rustix::fs::Access;
use rustix::io::{Errno, Result};
use rustix::process::{Gid, getegid, geteuid, getgroups};

use crate::Layer;
use crate::tree::{Node, Tree};

pub(crate) struct OwnerMap {
    user: u32,
    groups: Vec<u32>,
    /// Whether each further owner is probed when one of its entries is seen.
    keeps_probing: bool,
    /// A leaf lock.
    probed: Mutex<ProbeResults>,
}

#[derive(Default)]
struct ProbeResults {
    /// The owners that the storage takes this user for.
    granted: HashSet<u32>,
    /// The others, each with the permission that was refused. A read-only export refuses writing even to the owner.
    refused: HashSet<(u32, Access)>,
}

impl OwnerMap {
    pub(crate) fn new(root: impl AsFd, status: &Status) -> Result<Self> {
        let root = root.as_fd();
        let user = geteuid().as_raw();
        let groups = getgroups()?.into_iter().chain([getegid()]).map(Gid::as_raw).collect();
        // The kernel refuses root nothing, and a local file system goes by the same modes as the view.
        let may_differ = user != 0 && storage::is_remote(root)?;
        // A FUSE daemon may grant every `access`, as sshfs does. So only the root directory is probed there.
        let keeps_probing = may_differ && !storage::is_fuse(root)?;
        let owners = Self { user, groups, keeps_probing, probed: Mutex::default() };
        if may_differ {
            owners.probe(status, || Ok(root));
        } else if user != 0 && storage::is_fat(root)? && inode::access(root, Access::WRITE_OK).is_ok() {
            // FAT has one owner for all files, and lets whoever may write them set their times too.
            owners.probed.lock().granted.insert(status.uid);
        }
        Ok(owners)
    }

    /// The owner of a file that this daemon has just created stands for this user, even if its mode allows no probe.
    pub(super) fn note_created(&self, status: &Status) {
        // If everyone may write it, the next mount could not probe either, and would show another owner.
        if self.keeps_probing && status.mode & 0o002 == 0 {
            self.probed.lock().granted.insert(status.uid);
        }
    }

    /// Asks the storage for a permission that the mode gives to the owner and not to this user.
    fn probe<F: AsFd>(&self, status: &Status, open: impl FnOnce() -> Result<F>) {
        let own_bits = if self.groups.contains(&status.gid) { status.mode >> 3 } else { status.mode };
        let only_owners = Access::from_bits_retain((status.mode >> 6 & !own_bits & 0o7) as _);
        // Reading is tried first, since it can be granted on read-only storage too.
        let Some(wanted) =
            [Access::READ_OK, Access::WRITE_OK].into_iter().find(|&it| only_owners.contains(it))
        else {
            return;
        };
        let probed = self.probed.lock();
        if status.uid == self.user
            || probed.granted.contains(&status.uid)
            || probed.refused.contains(&(status.uid, wanted))
        {
            return;
        }
        drop(probed);
        let Ok(fd) = open() else { return };
        match inode::access(fd.as_fd(), wanted) {
            // The kernel reads a POSIX ACL through the view, and so grants the same.
            Ok(()) if xattr::get(fd.as_fd(), xattr::ACCESS_ACL, Widening::Always).is_ok() => {}
            Ok(()) => _ = self.probed.lock().granted.insert(status.uid),
            Err(Errno::ACCESS | Errno::ROFS) => _ = self.probed.lock().refused.insert((status.uid, wanted)),
            // The next entry of this owner is probed again.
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
        if owners.keeps_probing {
            owners.probe(status, || self.sb.resolver.fd(node));
        }
        if owners.probed.lock().granted.contains(&status.uid) { owners.user } else { status.uid }
    }

    /// Whether `uid` is shown in place of the node's stored owner, so that setting it must change nothing.
    pub(super) fn stands_in_as_owner(&self, node: &Arc<Node<L>>, uid: u32) -> bool {
        let stands_in = |now: Status| now.uid != uid && self.shown_owner(node, &now) == uid;
        uid == self.owners.user
            && !self.owners.probed.lock().granted.is_empty()
            && self.sb.resolver.status(node).is_ok_and(stands_in)
    }
}

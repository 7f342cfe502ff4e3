//! Answers the requests of the relay's thread, and changes nothing.
//!
//! A call that removes or writes is shown a *stand-in* under the name: a former node, or one that exists only in the
//! kernel. That keeps the kernel from applying the call to an inode in use. Its dentry and attributes expire at once, so no
//! other program gets to it. A change that is not answered here is refused at [admission](FuseRequest::admit).

use std::ffi::OsStr;
use std::io::Result;
use std::time::Duration;

use fuser::FopenFlags;
use lowerfs::Status;
use rustix::fs::FileType;
use rustix::io::Errno;
use rustix::process::{getegid, geteuid};

use crate::Layer;
use crate::fuse::access::Principal;
use crate::fuse::convert::EntryOut;
use crate::fuse::metrics::Opcode;
use crate::fuse::relay_state::{Action, Step};
use crate::fuse::reply::SendResult;
use crate::fuse::request::FuseRequest;
use crate::tree::{HandleId, NodeAttrs};

/// The handle of every stand-in that is open.
pub(in crate::fuse) const RELAY_HANDLE: HandleId = HandleId(u64::MAX);

impl<L: Layer> FuseRequest<'_, L> {
    /// Replies to a relayed request. It counts as a lookup, since it leaves nothing to sync.
    pub(in crate::fuse) fn relay<T>(
        mut self,
        reply: impl SendResult<T>,
        answer: impl Fn(&Self) -> Result<T>,
    ) {
        self.opcode = Opcode::Lookup;
        self.answer(Principal::Anyone, reply, answer);
    }

    pub(in crate::fuse) fn relayed_lookup(&self, name: &OsStr) -> Result<EntryOut> {
        let absent = || EntryOut::negative(FileType::Unknown, Duration::ZERO);
        match self.step_for(name)? {
            Some(Step { action: Action::Create, .. }) => Ok(absent()),
            Some(step) if step.node.is_some() || matches!(step.action, Action::Remove | Action::Write) => {
                Ok(EntryOut::new(&self.show_stand_in(&step, step.kind)?))
            }
            _ => Ok(self.tree.lookup(self.node, name)?.as_ref().map_or_else(absent, EntryOut::new)),
        }
    }

    pub(in crate::fuse) fn relayed_getattr(&self) -> Result<NodeAttrs> {
        match self.mount.relay.stand_in().filter(|stand_in| stand_in.id == self.node) {
            Some(stand_in) => Ok(stand_in),
            None => self.tree.getattr(self.node),
        }
    }

    /// The kernel would keep these attributes even if the next change from outside had overtaken the reply.
    pub(in crate::fuse) fn relayed_setattr(&self) -> Result<NodeAttrs> {
        Ok(NodeAttrs { attr_ttl: Duration::ZERO, ..self.relayed_getattr()? })
    }

    /// The true directory gets its dentry back, since a program may be in it by now.
    pub(in crate::fuse) fn relayed_mkdir(&self, name: &OsStr) -> Result<NodeAttrs> {
        let entry = self.tree.lookup(self.node, name)?.ok_or(Errno::NOENT)?;
        if !entry.status.kind.is_dir() {
            self.tree.forget(entry.id, 1);
            return Err(Errno::NOENT.into());
        }
        Ok(entry)
    }

    pub(in crate::fuse) fn relayed_create(&self, name: &OsStr) -> Result<(NodeAttrs, HandleId, FopenFlags)> {
        let stand_in =
            self.show_stand_in(&self.step_for(name)?.ok_or(Errno::PERM)?, FileType::RegularFile)?;
        Ok((stand_in, RELAY_HANDLE, FopenFlags::FOPEN_NOFLUSH))
    }

    pub(in crate::fuse) fn relayed_open(&self) -> Result<(HandleId, FopenFlags)> {
        self.mount.relay.stand_in().filter(|stand_in| stand_in.id == self.node).ok_or(Errno::PERM)?;
        Ok((RELAY_HANDLE, FopenFlags::FOPEN_NOFLUSH))
    }

    pub(in crate::fuse) fn relayed_remove(&self) -> Result<()> {
        Ok(self.mount.relay.stand_in().map(drop).ok_or(Errno::PERM)?)
    }

    /// The call under way, if it is about this name, and no program has made or removed that since.
    fn step_for(&self, name: &OsStr) -> Result<Option<Step>> {
        let step = self.mount.relay.step();
        let Some(step) = step.filter(|step| step.dir == self.node && step.name == name) else {
            return Ok(None);
        };
        Ok((self.tree.peek(self.node, name)?.is_some() == step.exists).then_some(step))
    }

    /// It belongs to the daemon, so that the kernel allows every call on it.
    fn show_stand_in(&self, step: &Step, kind: FileType) -> Result<NodeAttrs> {
        let relay = &self.mount.relay;
        let (uid, gid, dir) = (geteuid().as_raw(), getegid().as_raw(), self.tree.getattr(step.dir)?.status);
        let status = Status { kind, mode: 0o600, links: 1, uid, gid, size: 0, blocks: 0, ..dir };
        let new = || (relay.new_stand_in_id(), 0);
        let (id, generation) = step.node.map_or_else(new, |node| (node.id, node.generation));
        let (entry_ttl, attr_ttl) = (Duration::ZERO, Duration::ZERO);
        let stand_in = NodeAttrs { id, generation, inode: id.0, status, entry_ttl, attr_ttl };
        self.tree.lookup_again(id);
        relay.set_stand_in(stand_in);
        Ok(stand_in)
    }
}

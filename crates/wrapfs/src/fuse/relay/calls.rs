//! The system calls that raise the events of a change.

use std::ffi::OsStr;
use std::io::Result;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use lowerfs::inode;
use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, ResolveFlags, Timespec, UTIME_NOW};
use rustix::io::Errno;

use crate::Layer;
use crate::fuse::relay_state::{Action, Step};
use crate::fuse::state::MountState;
use crate::tree::{FormerNode, Invalidation, NodeId, OutsideChange};

/// Another program's lookup can put the true entry into the cache just before a call, which is then refused.
const ATTEMPTS: usize = 4;
const NOW: Option<Timespec> = Some(Timespec { tv_sec: 0, tv_nsec: UTIME_NOW });

/// The relay's thread, while it is in the view.
pub(super) struct Caller<'a, L: Layer> {
    mount: &'a MountState<L>,
    root: Arc<OwnedFd>,
    /// The directory of the last change.
    dir: Option<(NodeId, Arc<OwnedFd>)>,
}

impl<'a, L: Layer> Caller<'a, L> {
    /// Gives `None` unless the view is open, is at its path, and tells this thread's requests from all others.
    pub(super) fn enter(mount: &'a MountState<L>) -> Option<Self> {
        drop(mount.barrier.enter().ok()?);
        let root =
            fs::open(mount.point.current_path()?, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).ok()?;
        mount.relay.claim(root.as_fd()).then(|| Self { mount, root: Arc::new(root), dir: None })
    }

    /// Raises the events that lead to what the name is now.
    pub(super) fn repeat(&mut self, change: &OutsideChange, former: &[FormerNode]) -> Result<()> {
        let (what, now) = (change.what, self.mount.tree.peek(change.dir, &change.name)?);
        let dir = self.open_dir(change.dir)?;
        let run = |action, kind, node| {
            let step = Step {
                dir: change.dir,
                name: change.name.clone(),
                exists: now.is_some(),
                action,
                kind,
                node,
            };
            self.run(dir.as_fd(), step)
        };
        let (changed, removed): (Vec<&FormerNode>, _) = former.iter().partition(|node| node.has_name);
        if what.came || what.went {
            removed.iter().try_for_each(|&&node| run(Action::Remove, node.kind, Some(node)))?;
        }
        let change_former = |action| changed.iter().try_for_each(|&&node| run(action, node.kind, Some(node)));
        match now {
            None if what.went && removed.is_empty() => run(
                Action::Remove,
                if what.is_dir { FileType::Directory } else { FileType::RegularFile },
                None,
            ),
            None => Ok(()),
            Some((kind, _)) if what.came || what.went => {
                run(Action::Create, kind, None).and_then(|()| change_former(Action::Write))
            }
            // A stand-in would take the dentry from the programs that have the file open.
            Some((kind, true)) if what.was_written => run(Action::SetMtime, kind, None),
            Some((kind, _)) if what.was_written && changed.is_empty() => run(Action::Write, kind, None),
            Some(_) if what.was_written => change_former(Action::Write),
            Some((kind, _)) => {
                change_former(Action::SetTimes).and_then(|()| run(Action::SetTimes, kind, None))
            }
        }
    }

    fn open_dir(&mut self, id: NodeId) -> Result<Arc<OwnedFd>> {
        if let Some((_, dir)) = self.dir.as_ref().filter(|(last, _)| *last == id) {
            return Ok(Arc::clone(dir));
        }
        let down =
            |dir: Arc<OwnedFd>, name| open(dir.as_fd(), name, OFlags::PATH | OFlags::DIRECTORY).map(Arc::new);
        let dir =
            self.mount.tree.path_of(id)?.iter().map(AsRef::as_ref).try_fold(Arc::clone(&self.root), down)?;
        Ok(Arc::clone(&self.dir.insert((id, dir)).1))
    }

    fn run(&self, dir: BorrowedFd<'_>, step: Step) -> Result<()> {
        if step.action == Action::Write && !step.kind.is_file() {
            return Ok(());
        }
        let attempt = || {
            self.mount.device.invalidate(Invalidation::Dentry(step.dir, step.name.clone()));
            self.mount.relay.during(step.clone(), || call(dir, &step))
        };
        let mut result = attempt();
        for _ in 1..ATTEMPTS {
            if matches!(result, Err(Errno::PERM | Errno::NOENT)) {
                result = attempt();
            }
        }
        if result.is_err() {
            // The kernel may have dropped the true dentry before it refused. `getcwd` below a directory needs that back.
            let _ = open(dir, &step.name, OFlags::PATH);
        }
        Ok(result?)
    }
}

impl<L: Layer> Drop for Caller<'_, L> {
    fn drop(&mut self) {
        self.mount.relay.release();
    }
}

/// Setting the mtime alone raises `IN_MODIFY`, and setting both times `IN_ATTRIB`.
fn call(dir: BorrowedFd<'_>, Step { name, action, kind, .. }: &Step) -> rustix::io::Result<()> {
    let set_times = |flags, accessed| inode::set_times(open(dir, name, flags)?, accessed, NOW);
    let new = OFlags::CREATE | OFlags::EXCL;
    match (action, kind) {
        (Action::Remove, FileType::Directory) => fs::unlinkat(dir, name, AtFlags::REMOVEDIR),
        (Action::Remove, _) => fs::unlinkat(dir, name, AtFlags::empty()),
        (Action::Create, FileType::Directory) => fs::mkdirat(dir, name, Mode::empty()),
        (Action::Create, FileType::RegularFile) => set_times(new | OFlags::WRONLY, None),
        (Action::Create, _) => open(dir, name, new).map(drop),
        (Action::Write, _) => set_times(OFlags::WRONLY | OFlags::NONBLOCK, None),
        (Action::SetMtime, _) => set_times(OFlags::PATH, None),
        (Action::SetTimes, _) => set_times(OFlags::PATH, NOW),
    }
}

/// It never leaves the view, since a call on any other file system would take effect.
fn open(dir: BorrowedFd<'_>, name: &OsStr, flags: OFlags) -> rustix::io::Result<OwnedFd> {
    let inside = ResolveFlags::NO_XDEV | ResolveFlags::NO_SYMLINKS | ResolveFlags::BENEATH;
    fs::openat2(dir, name, flags | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty(), inside)
}

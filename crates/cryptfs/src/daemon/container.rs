//! The daemon's side of a container: it gives the mounter its orders, and keeps everyone else out of the outer view.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use lowerfs::storage::mountinfo;
use parking_lot::Mutex;
use wrapfs::internal::AccessLevel;

use super::config::{DaemonArgs, DaemonConfig};
use crate::access::{AccessKind, AccessList, ListPolicy, Party, Session};
use crate::container::mounter::{Answer, AttachOrder, Order};
use crate::control::RequestError;
use crate::control::packet::{receive, send};
use crate::diagnostic::Diagnostic;
use crate::os::programs::{Program, SearchArea};
use crate::os::{self, own_user};

/// Only the main thread gives orders.
pub struct Container {
    mounter: OwnedFd,
    mounter_pid: i32,
    /// Has the mounter while the image is attached. Each attachment gets a new entry, so that a loop device which
    /// programs have kept from an earlier one can never write again.
    gate: Arc<AccessList>,
    /// The device number of the inner file system, or zero.
    device: AtomicU64,
    /// Whether the next attachment may drop another machine's claim.
    takes_over: AtomicBool,
    /// Why writes have been lost since the mount, if any have.
    loss: Mutex<Option<String>>,
    was_unmounted: AtomicBool,
    was_displaced: AtomicBool,
    has_lost_mounter: AtomicBool,
}

/// What has happened to a container without the daemon's doing.
pub enum ContainerEvent {
    /// Someone has run `umount` on the view.
    Unmounted,
    /// The image has been replaced or deleted on the storage.
    Displaced,
    MounterGone,
}

impl Container {
    /// Takes over a new connection to the mounter.
    pub fn new(mounter: OwnedFd, takes_over: bool) -> io::Result<Self> {
        let Answer::Hello(mounter_pid) = receive(&mounter)?.message else {
            return Err(io::ErrorKind::InvalidData.into());
        };
        let (gate, device, was_unmounted, was_displaced, has_lost_mounter) = Default::default();
        let (takes_over, loss) = (takes_over.into(), Mutex::default());
        Ok(Self {
            mounter,
            mounter_pid,
            gate,
            device,
            takes_over,
            loss,
            was_unmounted,
            was_displaced,
            has_lost_mounter,
        })
    }

    /// The access policy of the outer view.
    pub fn policy(&self) -> ListPolicy {
        ListPolicy::new(self.gate.clone())
    }

    /// The device number of the inner file system, while it is mounted.
    pub fn device(&self) -> Option<u64> {
        Some(self.device.load(SeqCst)).filter(|&device| device != 0)
    }

    /// Whether someone has unmounted the inner file system, so that the daemon is about to end. The mount table shows
    /// that before the mounter tells of it.
    pub fn is_unmounted(&self) -> bool {
        // The flag is set before the device is cleared, so it is read after the device.
        self.device().is_some_and(|device| mountinfo::of_device(device).is_none())
            || self.was_unmounted.load(SeqCst)
    }

    /// The programs that use the inner file system, as far as this user can see them.
    pub fn programs(&self) -> Vec<Program> {
        self.device().map_or_else(Vec::new, |device| SearchArea::Device(device).programs())
    }

    /// Whether any of them has a file open or mapped.
    pub fn has_open_files(&self) -> bool {
        self.programs().iter().any(|it| it.holds_files)
    }

    /// Mounts the inner file system. The outer view must be unlocked.
    pub fn attach(
        &self,
        args: &DaemonArgs,
        config: &DaemonConfig,
        grow_to: Option<u64>,
    ) -> Result<(), Diagnostic> {
        let mounter = Session::descendants_of(own_user(), self.mounter_pid).ok_or_else(mounter_gone)?;
        let entry = self.gate.find_or_add(Party::Session(mounter), AccessKind::Run);
        entry.expect("the list is empty").allow(AccessLevel::Write, None);
        let wrapfs::MountOptions { read_only, noexec, noatime, allow_other, .. } = args.settings();
        let (dir, view) = (args.dir.clone().into(), args.view.clone().into());
        let (watches_use, takes_over) = (config.idle.is_some(), self.takes_over.swap(false, SeqCst));
        let order = AttachOrder {
            dir,
            view,
            read_only,
            noexec,
            noatime,
            allow_other,
            watches_use,
            takes_over,
            grow_to,
            uses_udisks: config.uses_udisks,
        };
        match self.call(&Order::Attach(order)) {
            Ok(Answer::Attached(device)) => {
                self.device.store(device, SeqCst);
                Ok(())
            }
            other => {
                self.shut_gate();
                Err(other.err().unwrap_or_else(mounter_gone))
            }
        }
    }

    /// Takes the inner file system away, if it is there. Only [`RequestError::InUse`] means that it has stayed.
    pub fn detach(&self, force: bool) -> Result<(), RequestError> {
        if self.device().is_none() {
            return Ok(());
        }
        let answer = self.call(&Order::Detach { force });
        if matches!(answer, Ok(Answer::InUse)) {
            return Err(RequestError::InUse);
        }
        self.shut_gate();
        answer.and(self.call(&Order::Revoked)).map(drop).map_err(|error| self.record_loss(error))
    }

    /// Has the inner file system store all that is in its cache.
    pub fn sync(&self) -> Result<(), RequestError> {
        self.call(&Order::Sync).map(drop).map_err(|error| self.record_loss(error))
    }

    /// Whether a program has a file open, or has used one since the last call.
    pub fn was_used(&self) -> bool {
        matches!(self.call(&Order::WasUsed), Ok(Answer::InUse)) || self.has_open_files()
    }

    /// Must be called when [the socket](Self::as_fd) is readable, and after each order.
    pub fn take_event(&self) -> Option<ContainerEvent> {
        while !self.has_lost_mounter.load(SeqCst) && os::is_ready_within(self, Some(Duration::ZERO)) {
            let _ = self.next_answer();
        }
        let was_displaced = self.was_displaced.swap(false, SeqCst) && self.device().is_some();
        let all = [
            (self.was_unmounted.load(SeqCst), ContainerEvent::Unmounted),
            (self.has_lost_mounter.load(SeqCst), ContainerEvent::MounterGone),
            (was_displaced, ContainerEvent::Displaced),
        ];
        all.into_iter().find_map(|(has_happened, event)| has_happened.then_some(event))
    }

    /// Unmounts the inner file system as `umount` does, so that the daemon ends.
    pub fn unmount(&self) -> Result<(), RequestError> {
        let detached = self.detach(false);
        self.was_unmounted.fetch_or(self.device().is_none(), SeqCst);
        detached
    }

    /// Why writes have been lost since the mount. A lock by the clock has nobody to tell of that.
    pub fn loss(&self) -> Option<String> {
        self.loss.lock().clone()
    }

    fn record_loss(&self, error: Diagnostic) -> RequestError {
        tracing::error!("not all that was written could be stored: {error}");
        self.loss.lock().get_or_insert(error.message.clone());
        RequestError::NotStored(error.message)
    }

    fn shut_gate(&self) {
        self.device.store(0, SeqCst);
        self.gate.remove(|_| true);
    }

    fn call(&self, order: &Order) -> Result<Answer, Diagnostic> {
        send(self, order).map_err(|_| mounter_gone())?;
        loop {
            if let Some(answer) = self.next_answer()? {
                return Ok(answer);
            }
        }
    }

    /// Gives `None` for one that came unasked, and keeps that for [`take_event`](Self::take_event).
    fn next_answer(&self) -> Result<Option<Answer>, Diagnostic> {
        let packet = receive(self).inspect_err(|_| self.has_lost_mounter.store(true, SeqCst));
        match packet.map_err(|_| mounter_gone())?.message {
            Answer::Failed(error) => return Err(error),
            Answer::Unmounted => {
                self.was_unmounted.store(true, SeqCst);
                self.shut_gate();
            }
            Answer::Displaced => self.was_displaced.store(true, SeqCst),
            answer => return Ok(Some(answer)),
        }
        Ok(None)
    }
}

/// The socket to the mounter.
impl AsFd for Container {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.mounter.as_fd()
    }
}

fn mounter_gone() -> Diagnostic {
    Diagnostic::new(
        "the process that mounts the container has ended",
        "unmount the view as root, and mount it again",
    )
}

//! The daemon's main thread, and the ways in which a daemon ends.

use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;

use super::container::{Container, ContainerEvent};
use super::events::{DaemonEvent, EventReceiver};
use super::grace::GracePeriod;
use super::key_manager::KeyManager;
use super::log::DaemonLog;
use super::view::ServedView;
use crate::control::server::ControlServer;
use crate::control::{Reply, RequestError, errors};
use crate::diagnostic::{Result, reason};
use crate::os;

/// What the main thread owns once the view works.
pub struct EventLoop {
    pub view: Arc<ServedView>,
    pub mount: Arc<wrapfs::Mount>,
    pub ciphertext: Option<wrapfs::Mount>,
    pub keys: KeyManager,
    pub server: Arc<ControlServer>,
    pub events: EventReceiver,
    /// Whether the folder under the view refuses an ordinary user's saves.
    pub is_write_protected: bool,
    /// It comes last, so that it outlives all that can log.
    pub _log: DaemonLog,
}

impl EventLoop {
    /// Serves until the view is unmounted, or until a signal has come and its grace period is over.
    pub fn run(mut self) -> Result<()> {
        loop {
            let (deadline, pidfds) = (self.keys.next_deadline(), self.keys.watched_processes());
            let watched = pidfds.iter().map(AsFd::as_fd).chain(self.view.container.as_ref().map(AsFd::as_fd));
            let (outcome, client) = match self.events.wait(deadline, watched) {
                Some(DaemonEvent::Unmounted(synced)) => return self.finish(synced),
                // The commands of `run` may have got the same signal, and save on it. The daemon ends with them.
                Some(DaemonEvent::Interrupt | DaemonEvent::Terminate { .. }) if self.view.is_private() => {
                    (Ok(()), None)
                }
                Some(DaemonEvent::Interrupt) if self.keys.has_had_logins() || self.keys.has_runs() => {
                    return self.end_under_programs();
                }
                Some(DaemonEvent::Interrupt) => return self.unmount(),
                Some(DaemonEvent::Terminate { sender }) => {
                    (self.keys.begin_shutdown(GracePeriod::after_signal_from(sender)), None)
                }
                Some(DaemonEvent::Superseded) => (self.keys.lock_for_good(), None),
                Some(DaemonEvent::Request(task, client)) => (self.keys.apply(task), Some(client)),
                None => (self.keys.expire(), None),
            };
            if self.view.is_private() && !self.keys.has_runs() {
                client.into_iter().for_each(|client| self.server.add_watcher(client));
                return self.leave_dead_view(outcome);
            }
            let event = self.view.container.as_ref().and_then(Container::take_event);
            if matches!(event, Some(ContainerEvent::Unmounted)) {
                client.into_iter().for_each(|client| self.server.add_watcher(client));
                return self.unmount();
            }
            if let Some(client) = client {
                client.reply(&outcome.map_or_else(Reply::Refused, |()| Reply::Accepted));
            }
            match event {
                Some(ContainerEvent::MounterGone) => {
                    // Nobody is left to unmount the inner file system, but its cache can still be stored.
                    let _ = os::paths::open_folder(&self.view.args.view).map(rustix::fs::syncfs);
                    let _ = os::view_link::point_at(&self.view.args.view, None);
                    return self.leave_dead_view(Ok(()));
                }
                // Each sync would copy the whole image from now on.
                Some(ContainerEvent::Displaced) => {
                    _ = self.keys.lock("as its image was replaced on the storage")
                }
                Some(ContainerEvent::Unmounted) | None => {}
            }
            if self.keys.is_shutdown_due() {
                return self.end_under_programs();
            }
        }
    }

    /// Programs may still be running, so this uncovers the mount point only if that refuses their saves. No mode
    /// refuses root.
    fn end_under_programs(self) -> Result<()> {
        if self.is_write_protected && !os::is_root() { self.unmount() } else { self.leave_dead_view(Ok(())) }
    }

    /// Locks the view and leaves it mounted without a daemon, so that programs which go on working there save nothing.
    fn leave_dead_view(mut self, so_far: Result<(), RequestError>) -> Result<()> {
        let locked = self.keys.lock("as its daemon is ending");
        let stored = match so_far.and(locked).and(self.keys.check_nothing_lost()) {
            Err(RequestError::NotStored(reason)) => Err(io::Error::other(reason)),
            _ => Ok(()),
        };
        self.finish(stored)
    }

    /// Flushes and detaches the view.
    pub fn unmount(self) -> Result<()> {
        // A container keeps its own record of a loss.
        let _ = self.view.container.as_ref().map(|container| container.detach(true));
        let stopped = self.mount.stop();
        self.finish(stopped)
    }

    /// Removes the intent log, and reports the result of the last sync.
    fn finish(mut self, synced: io::Result<()>) -> Result<()> {
        let earlier_loss = self.view.container.as_ref().and_then(Container::loss);
        let synced = synced.and(earlier_loss.map_or(Ok(()), |reason| Err(io::Error::other(reason))));
        // `syncfs` reports a write error once, and the thread that waits for the unmount may have got it.
        let synced = synced.and(self.events.drain().try_for_each(|event| match event {
            DaemonEvent::Unmounted(synced) => synced,
            _ => Ok(()),
        }));
        // A lost write fails the last sync too, but the next mount need not look for a crash because of it.
        if synced.is_ok() || self.view.mount.sync_lower().is_ok() {
            self.view.intent_log.close();
        }
        self.ciphertext = None;
        os::view_link::remove(&self.view.args.view);
        let (args, reason) = (&self.view.args, synced.err().as_ref().map(reason));
        self.server.finish(reason.clone());
        let Some(reason) = reason else {
            tracing::info!("unmounted {}", args.dir.display());
            return Ok(());
        };
        let error = errors::last_sync_failed(&args.dir, &reason);
        if !args.foreground {
            tracing::error!("{error}");
        }
        Err(error)
    }
}

//! The process that serves one view, from the mount to the last sync. It sleeps until something
//! happens.

mod ciphertext;
mod desk;
mod events;
mod grace;
pub mod guard;
mod holder;
mod keeper;
mod keyed;
pub mod launch;
mod log;
mod lookout;
mod plan;
mod prompt;
mod setup;

use std::io;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::sync::Arc;

use wrapfs::internal::Controls;

use self::events::{Ending, Event, Inbox};
use self::grace::Grace;
use self::keeper::Keeper;
use self::log::Log;
pub use self::plan::{Plan, Terms};
use crate::control::server::Server;
use crate::control::{Refusal, Reply, errors};
use crate::diagnostic::{Result, reason};
use crate::os;
use crate::os::clock::Alarm;

/// A mounted view with its control socket.
struct Service {
    dir: PathBuf,
    mount: Arc<wrapfs::Mount>,
    ciphertext: Option<wrapfs::Mount>,
    keeper: Keeper,
    server: Arc<Server>,
    inbox: Inbox,
    alarm: Alarm,
    /// Whether it ends with the last `cryptfs run`.
    is_private: bool,
    is_foreground: bool,
    /// Whether the folder under the view refuses an ordinary user's saves.
    is_write_protected: bool,
    _log: Log,
}

impl Service {
    /// Serves until the view is unmounted, or a signal has come and programs have had their time.
    fn run(mut self) -> Result<()> {
        loop {
            self.alarm.set(self.keeper.next_review());
            let entries = self.keeper.custody.list.entries();
            let anchors = self.keeper.anchors(&entries).map(AsFd::as_fd);
            let event = self.inbox.wait(anchors.chain([self.alarm.as_fd()]));
            let (outcome, client) = match event {
                Some(Event::Unmounted(synced)) => return self.finish(synced),
                // Its commands may have got the same signal, and save on it. It ends with them.
                Some(Event::Signal(_)) if self.is_private => (Ok(()), None),
                Some(Event::Signal(Ending::Now))
                    if !self.keeper.has_had_logins && !self.keeper.has_runs() =>
                {
                    return self.stop();
                }
                Some(Event::Signal(Ending::Now)) => return self.withdraw(),
                Some(Event::Signal(Ending::Gracefully)) => (self.keeper.wind_down(Grace::begin()), None),
                Some(Event::Signal(Ending::WithOwnGroup)) => {
                    (self.keeper.wind_down(Grace::begin_with_own_group()), None)
                }
                Some(Event::Superseded) => (self.keeper.lock_for_good(), None),
                Some(Event::Order(order, client)) => (self.keeper.obey(order), Some(client)),
                None => (self.keeper.review(), None),
            };
            if self.is_private && !self.keeper.has_runs() {
                client.into_iter().for_each(|client| self.server.add_watcher(client));
                return self.abandon(outcome);
            }
            if let Some(client) = client {
                client.reply(&outcome.map_or_else(Reply::Refused, |()| Reply::Accepted));
            }
            if self.keeper.has_wound_down() {
                return self.withdraw();
            }
        }
    }

    /// Ends under programs that may still run, and so uncovers only a folder that refuses them. None refuses root.
    fn withdraw(self) -> Result<()> {
        if self.is_write_protected && !os::is_root() { self.stop() } else { self.abandon(Ok(())) }
    }

    /// Locks the view, and leaves it behind dead. So programs that go on working there save nothing.
    fn abandon(mut self, so_far: std::result::Result<(), Refusal>) -> Result<()> {
        let locked = self.keeper.lock("as its daemon is ending");
        let stored = match so_far.and(locked).and(self.keeper.nothing_lost()) {
            Err(Refusal::NotStored(reason)) => Err(io::Error::other(reason)),
            _ => Ok(()),
        };
        self.finish(stored)
    }

    /// Flushes and detaches the view.
    fn stop(self) -> Result<()> {
        let stopped = self.mount.stop();
        self.finish(stopped)
    }

    fn finish(mut self, synced: io::Result<()>) -> Result<()> {
        // The kernel reports a write error once, and the waiting thread may have been the one told.
        let synced = synced.and(self.inbox.drain().try_for_each(|event| match event {
            Event::Unmounted(synced) => synced,
            Event::Signal(_) | Event::Superseded | Event::Order(..) => Ok(()),
        }));
        // A lost write fails the last sync too, and is no reason to look for a crash.
        if synced.is_ok() || self.keeper.view.sync_lower().is_ok() {
            self.keeper.intent_log.close();
        }
        self.ciphertext = None;
        let reason = synced.err().as_ref().map(reason);
        self.server.finish(reason.clone());
        let Some(reason) = reason else {
            tracing::info!("unmounted {}", self.dir.display());
            return Ok(());
        };
        let error = errors::last_sync_failed(&self.dir, &reason);
        if !self.is_foreground {
            tracing::error!("{error}");
        }
        Err(error)
    }
}

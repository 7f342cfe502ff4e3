//! How the daemon's other threads reach the one that keeps the key.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, SyncSender, TrySendError};

use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd, poll};

use super::keeper::Order;
use crate::control::server::Client;
use crate::control::{Refusal, Reply};

/// How many orders may wait.
const BACKLOG: usize = 64;

/// How a signal asks the daemon to end.
#[derive(Clone, Copy)]
pub enum Ending {
    /// Somebody wants the view gone.
    Now,
    /// Programs may have been told the same, and be about to save.
    Gracefully,
    /// Likewise, by a service manager, which tells a whole control group.
    WithOwnGroup,
}

pub enum Event {
    Order(Order, Client),
    Signal(Ending),
    /// The volume has moved on to another key.
    Superseded,
    /// The view was unmounted, and this is how the last sync went.
    Unmounted(io::Result<()>),
}

/// The sending end.
#[derive(Clone)]
pub struct Post {
    events: SyncSender<Event>,
    bell: Arc<OwnedFd>,
}

/// The receiving end.
pub struct Inbox {
    events: Receiver<Event>,
    bell: Arc<OwnedFd>,
}

/// Both ends.
pub fn channel() -> io::Result<(Post, Inbox)> {
    let bell =
        Arc::new(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK | EventfdFlags::SEMAPHORE)?);
    let (sender, receiver) = mpsc::sync_channel(BACKLOG);
    Ok((Post { events: sender, bell: bell.clone() }, Inbox { events: receiver, bell }))
}

impl Post {
    /// Waits for room.
    pub fn send(&self, event: Event) {
        // It fails only when the daemon is ending anyway.
        let _ = self.events.send(event);
        self.ring();
    }

    /// Never waits.
    pub fn order(&self, order: Order, client: Client) {
        match self.events.try_send(Event::Order(order, client)) {
            Ok(()) => self.ring(),
            Err(TrySendError::Full(Event::Order(_, client))) => client.reply(&Reply::Refused(Refusal::Busy)),
            Err(_) => {}
        }
    }

    /// Also without an event, on which the keeper reviews what is due.
    pub fn ring(&self) {
        let _ = rustix::io::write(&self.bell, &1u64.to_ne_bytes());
    }
}

impl Inbox {
    /// Sleeps until there is an event, or one of `others` is readable.
    pub fn wait<'a>(&'a self, others: impl Iterator<Item = BorrowedFd<'a>>) -> Option<Event> {
        let sources = others.chain([self.bell.as_fd()]);
        let mut polled = Vec::from_iter(sources.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)));
        let _ = poll(&mut polled, None);
        rustix::io::read(&self.bell, &mut [0; 8]).ok().and_then(|_| self.events.try_recv().ok())
    }

    /// The events that have arrived.
    pub fn drain(&self) -> impl Iterator<Item = Event> {
        self.events.try_iter()
    }
}

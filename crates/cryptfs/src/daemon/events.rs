//! All that wakes the daemon's main thread: messages from other threads, signals, a timer, and the exit of processes.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, SyncSender, TrySendError};

use nix::sys::signalfd::SignalFd;
use rustix::event::{EventfdFlags, eventfd};
use rustix::time::{self, Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags};

use super::key_manager::KeyTask;
use crate::control::server::ControlClient;
use crate::control::{Reply, RequestError};
use crate::os::await_any;
use crate::os::clock::BootTime;

/// How many events may wait.
const QUEUE_LEN: usize = 64;

pub enum DaemonEvent {
    /// An authorised request, and the client that waits for its outcome.
    Request(KeyTask, ControlClient),
    /// SIGINT: somebody wants the view gone at once.
    Interrupt,
    /// SIGTERM or SIGHUP, which programs may have got too. The sender is 0 for the kernel, and for a process in an
    /// outer PID namespace.
    Terminate { sender: i32 },
    /// The volume has moved on to another key.
    Superseded,
    /// The view was unmounted, and this is the result of the last sync.
    Unmounted(io::Result<()>),
}

#[derive(Clone)]
pub struct EventSender {
    queue: SyncSender<DaemonEvent>,
    eventfd: Arc<OwnedFd>,
}

pub struct EventReceiver {
    queue: Receiver<DaemonEvent>,
    /// Counts the wake-ups, so that `poll` can wait for the queue.
    eventfd: Arc<OwnedFd>,
    signals: SignalFd,
    /// A timerfd, since the timeout of `poll` stands still while the machine is suspended.
    timer: OwnedFd,
}

/// Makes both ends. `signals` must be non-blocking.
pub fn channel(signals: SignalFd) -> io::Result<(EventSender, EventReceiver)> {
    let flags = EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK | EventfdFlags::SEMAPHORE;
    let eventfd = Arc::new(eventfd(0, flags)?);
    let (sender, queue) = mpsc::sync_channel(QUEUE_LEN);
    let timer = time::timerfd_create(TimerfdClockId::Boottime, TimerfdFlags::CLOEXEC)?;
    let receiver = EventReceiver { queue, eventfd: eventfd.clone(), signals, timer };
    Ok((EventSender { queue: sender, eventfd }, receiver))
}

impl EventSender {
    /// Waits for room in the queue.
    pub fn send(&self, event: DaemonEvent) {
        // This fails only when the daemon is exiting anyway.
        let _ = self.queue.send(event);
        self.wake();
    }

    /// Never waits. If the queue is full, it refuses the client's request.
    pub fn submit(&self, task: KeyTask, client: ControlClient) {
        match self.queue.try_send(DaemonEvent::Request(task, client)) {
            Ok(()) => self.wake(),
            Err(TrySendError::Full(DaemonEvent::Request(_, client))) => {
                client.reply(&Reply::Refused(RequestError::Busy));
            }
            Err(_) => {}
        }
    }

    /// Wakes the main thread. Without an event, it only checks what has expired and sets its timer again.
    pub fn wake(&self) {
        let _ = rustix::io::write(&self.eventfd, &1u64.to_ne_bytes());
    }
}

impl EventReceiver {
    /// Sleeps until there is an event. Gives `None` at the `deadline`, or when one of the `pidfds` has exited.
    pub fn wait<'a>(
        &'a self,
        deadline: Option<BootTime>,
        pidfds: impl Iterator<Item = BorrowedFd<'a>>,
    ) -> Option<DaemonEvent> {
        let it_value = deadline.map(BootTime::to_timespec).unwrap_or_default();
        let setting = Itimerspec { it_interval: Default::default(), it_value };
        time::timerfd_settime(&self.timer, TimerfdTimerFlags::ABSTIME, &setting).expect("the time is valid");
        let _ = await_any(pidfds.chain([self.eventfd.as_fd(), self.signals.as_fd(), self.timer.as_fd()]));
        match self.signals.read_signal() {
            Ok(Some(signal)) if signal.ssi_signo as i32 == libc::SIGINT => Some(DaemonEvent::Interrupt),
            Ok(Some(signal)) => Some(DaemonEvent::Terminate { sender: signal.ssi_pid as i32 }),
            _ => rustix::io::read(&self.eventfd, &mut [0; 8]).ok().and_then(|_| self.queue.try_recv().ok()),
        }
    }

    /// The events that are queued.
    pub fn drain(&self) -> impl Iterator<Item = DaemonEvent> {
        self.queue.try_iter()
    }
}

//! A command's end of the control socket.

use std::io;
use std::os::fd::OwnedFd;
use std::time::Duration;

use rustix::process::{Pid, PidfdFlags, Signal};

use super::{Reply, Request, Status, address, new_socket, peer, receive, send};
use crate::system::mounts::MountEntry;
use crate::system::{self, fuse, is_ready_within};

/// How long a daemon may take over an answer.
const PATIENCE: Duration = Duration::from_secs(5);
/// How long a killed daemon may take to go, before it counts as stuck.
const DYING_TIME: Duration = Duration::from_secs(2);

/// What became of a view's daemon.
pub enum Daemon {
    /// It listens.
    Listening(Connection),
    /// It has gone, or has been killed and cannot go. No request to the view will succeed.
    Dead,
    /// It has no socket here, yet the view is not known to be dead: the daemon is starting, or is
    /// in another network namespace, or was another user's.
    Unreachable,
}

impl Daemon {
    /// Looks for the daemon of `view`.
    pub fn of(view: &MountEntry) -> Self {
        let mut connection = Connection::to(view);
        if connection.as_ref().is_some_and(Connection::is_ending) {
            // It may be an earlier view's daemon with the same number. After this wait, that one has
            // gone or this view's own is listening.
            Self::await_death(view, || ());
            connection = Connection::to(view);
        }
        match connection {
            Some(connection) if connection.is_ending() => Self::Dead,
            Some(connection) => Self::Listening(connection),
            None if fuse::is_disconnected(&view.point) => Self::Dead,
            None => Self::Unreachable,
        }
    }

    /// Runs `release`. If the daemon of `view` had been killed and was still there, waits for it to go.
    pub fn await_death<T>(view: &MountEntry, release: impl FnOnce() -> T) -> T {
        // Found first, since its socket can close before its claim on the volume has gone.
        let process = Connection::to(view).filter(Connection::is_ending).and_then(|it| it.process());
        let released = release();
        if let Some(process) = process {
            is_ready_within(process, Some(DYING_TIME));
        }
        released
    }
}

/// A connection to a process of the user who mounted the view, good for one request.
pub struct Connection {
    socket: OwnedFd,
    pid: Option<Pid>,
}

impl Connection {
    fn to(view: &MountEntry) -> Option<Self> {
        address::candidates(view.device).into_iter().find_map(|address| {
            let socket = new_socket().ok()?;
            rustix::net::connect(&socket, &address).ok()?;
            let peer = peer(&socket).ok().filter(|peer| Some(peer.uid()) == view.owner)?;
            Some(Self { socket, pid: Pid::from_raw(peer.pid()) })
        })
    }

    /// The socket of a killed daemon takes connections until its last thread has left the kernel.
    fn is_ending(&self) -> bool {
        self.pid().is_some_and(system::is_ending)
    }

    /// The daemon's process ID, unless it lies outside our PID namespace.
    pub fn pid(&self) -> Option<i32> {
        self.pid.map(Pid::as_raw_pid)
    }

    /// Asks about the mount. Only its owner and root get an answer.
    pub fn status(self) -> io::Result<Status> {
        match self.ask(&Request::Status)? {
            Reply::Status(status) => Ok(status),
            _ => Err(io::ErrorKind::InvalidData.into()),
        }
    }

    /// Asks to be told of the daemon's end.
    pub fn watch(self) -> io::Result<Watch> {
        // Opened first: an answer then proves that the ID had not passed to another process.
        let process = self.process();
        self.ask(&Request::Watch)?;
        Ok(Watch { socket: self.socket, process })
    }

    fn process(&self) -> Option<OwnedFd> {
        rustix::process::pidfd_open(self.pid?, PidfdFlags::empty()).ok()
    }

    fn ask(&self, request: &Request) -> io::Result<Reply> {
        send(&self.socket, request)?;
        if !is_ready_within(&self.socket, Some(PATIENCE)) {
            return Err(io::ErrorKind::TimedOut.into());
        }
        receive(&self.socket)
    }
}

/// A wait for a daemon's end.
pub struct Watch {
    socket: OwnedFd,
    process: Option<OwnedFd>,
}

impl Watch {
    /// Whether the daemon finishes within `time`.
    pub fn finishes_within(&self, time: Duration) -> bool {
        is_ready_within(&self.socket, Some(time))
    }

    /// Has the daemon stop without waiting for the kernel to release it.
    pub fn hasten(&self) {
        if let Some(process) = &self.process {
            // It may have gone just now.
            let _ = rustix::process::pidfd_send_signal(process, Signal::TERM);
        }
    }

    /// Waits until the daemon has gone, and gives the reason if its last sync is in doubt.
    pub fn outcome(self) -> Result<(), String> {
        is_ready_within(&self.socket, None);
        let Ok(Reply::Finished { error }) = receive(&self.socket) else {
            return Err("the daemon ended without confirming it".into());
        };
        // The socket closes a moment before the daemon has let go of the lower file system.
        is_ready_within(self.process.as_ref().unwrap_or(&self.socket), None);
        error.map_or(Ok(()), Err)
    }
}

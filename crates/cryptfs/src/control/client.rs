//! A command's end of the control socket.

use std::io;
use std::os::fd::OwnedFd;
use std::time::Duration;

use rustix::net::SocketAddrUnix;
use rustix::net::sockopt::{Timeout, set_socket_timeout};
use rustix::process::Pid;

use super::packet::{Packet, receive, send, send_with};
use super::{Refusal, Reply, Request, Status, Volume, new_socket};
use crate::os::mounts::MountEntry;
use crate::os::{self, address, fuse, is_ready_within, peer, pidfd};

/// How long a daemon may take over an answer.
const PATIENCE: Duration = Duration::from_secs(5);
/// How long after its socket has closed a daemon that is ending may still be there.
const ENDING: Duration = Duration::from_secs(2);
/// How long it may take to accept a connection.
const QUEUEING_TIME: Duration = Duration::from_millis(500);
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
    uid: u32,
    device: u64,
}

impl Connection {
    fn to(view: &MountEntry) -> Option<Self> {
        Self::to_device(view.device, view.owner?)
    }

    /// To the daemon of `owner` that serves the view with this device number, in any mount namespace.
    pub fn to_device(device: u64, owner: u32) -> Option<Self> {
        address::candidates(Some(device)).iter().filter_map(Self::at).find(|it| it.uid == owner)
    }

    /// To every daemon of this user. With `of_others`, to those of all users.
    pub fn to_all(of_others: bool) -> impl Iterator<Item = Self> {
        let is_wanted = move |it: &Self| (of_others || it.uid == os::own_user()) && !it.is_ending();
        address::candidates(None).into_iter().filter_map(|address| Self::at(&address)).filter(is_wanted)
    }

    fn at(address: &SocketAddrUnix) -> Option<Self> {
        let socket = new_socket().ok()?;
        // A flood of connections fills the daemon's queue, and only a caller that waits gets a turn.
        rustix::io::ioctl_fionbio(&socket, false).ok()?;
        set_socket_timeout(&socket, Timeout::Send, Some(QUEUEING_TIME)).ok()?;
        rustix::net::connect(&socket, address).ok()?;
        let peer = peer(&socket).ok()?;
        Some(Self { socket, pid: Pid::from_raw(peer.pid), uid: peer.uid, device: address::device(address)? })
    }

    /// The device number of its view.
    pub fn device(&self) -> u64 {
        self.device
    }

    /// The daemon's user.
    pub fn uid(&self) -> u32 {
        self.uid
    }

    /// The socket of a killed daemon takes connections until its last thread has left the kernel.
    fn is_ending(&self) -> bool {
        self.pid().is_some_and(os::is_ending)
    }

    /// The daemon's process ID, unless it lies outside our PID namespace.
    pub fn pid(&self) -> Option<i32> {
        self.pid.map(Pid::as_raw_pid)
    }

    /// Asks about the mount. Only its owner and root get an answer.
    pub fn status(self) -> io::Result<Status> {
        match self.ask(&Request::Status)?.message {
            Reply::Status(status) => Ok(status),
            _ => Err(io::ErrorKind::InvalidData.into()),
        }
    }

    /// Asks what the daemon serves.
    pub fn describe(self) -> io::Result<(Volume, Vec<OwnedFd>)> {
        match self.ask(&Request::Describe)? {
            Packet { message: Reply::Volume(volume), descriptors, .. } => Ok((volume, descriptors)),
            _ => Err(io::ErrorKind::InvalidData.into()),
        }
    }

    /// Asks for a change, and does not wait for it. `key` may be empty.
    pub fn order(self, request: &Request, key: &[u8]) -> io::Result<Pending> {
        let process = self.process();
        send_with(&self.socket, request, key, &[])?;
        Ok(Pending { socket: self.socket, process })
    }

    /// Asks to be told of the daemon's end.
    pub fn watch(self) -> io::Result<Watch> {
        // Opened first: an answer then proves that the ID had not passed to another process.
        let process = self.process();
        self.ask(&Request::Watch)?;
        Ok(Watch { socket: self.socket, process })
    }

    fn process(&self) -> Option<OwnedFd> {
        pidfd::of_process(self.pid?).ok()
    }

    fn ask(&self, request: &Request) -> io::Result<Packet<Reply>> {
        send(&self.socket, request)?;
        if !is_ready_within(&self.socket, Some(PATIENCE)) {
            return Err(io::ErrorKind::TimedOut.into());
        }
        receive(&self.socket)
    }
}

/// A change that a daemon has been asked for.
pub struct Pending {
    socket: OwnedFd,
    process: Option<OwnedFd>,
}

impl Pending {
    /// Waits for the answer, and for the daemon's end if that is the answer. A sync can take any time.
    pub fn outcome(self, patience: Option<Duration>) -> io::Result<Result<(), Refusal>> {
        if !is_ready_within(&self.socket, patience) {
            return Err(io::ErrorKind::TimedOut.into());
        }
        let lives_on =
            || self.process.as_ref().is_some_and(|process| !is_ready_within(process, Some(ENDING)));
        let reply = match receive(&self.socket) {
            Err(_) if lives_on() => return Ok(Err(Refusal::NotUnderstood)),
            packet => packet?.message,
        };
        match reply {
            Reply::Accepted => Ok(Ok(())),
            Reply::Refused(refusal) => Ok(Err(refusal)),
            Reply::Finished { error } => {
                is_ready_within(self.process.as_ref().unwrap_or(&self.socket), patience);
                Ok(error.map_or(Ok(()), |reason| Err(Refusal::NotStored(reason))))
            }
            _ => Ok(Err(Refusal::NotUnderstood)),
        }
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

    /// Has the daemon stop without waiting for programs, or for the kernel to release it.
    pub fn hasten(&self) {
        if let Some(process) = &self.process {
            // It may have gone just now.
            let _ = pidfd::interrupt(process);
        }
    }

    /// Waits until the daemon has gone, and gives the reason if its last sync is in doubt.
    pub fn outcome(self) -> Result<(), String> {
        is_ready_within(&self.socket, None);
        let Ok(Packet { message: Reply::Finished { error }, .. }) = receive(&self.socket) else {
            return Err("the daemon ended without confirming it".into());
        };
        // The socket closes a moment before the daemon has let go of the lower file system.
        is_ready_within(self.process.as_ref().unwrap_or(&self.socket), None);
        error.map_or(Ok(()), Err)
    }
}

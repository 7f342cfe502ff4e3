//! A command's end of the control socket.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::net::sockopt::{Timeout, set_socket_timeout};
use rustix::net::{SocketAddrUnix, SocketFlags};

use super::packet::{Packet, receive, send, send_with};
use super::{DaemonStatus, Reply, Request, RequestError, ViewInfo, address, new_socket, peer};
use crate::os::mounts::{self, MountEntry};
use crate::os::pidfd::PidFd;
use crate::os::process::Process;
use crate::os::{self, fuse, is_ready_within, view_link};

/// How long a daemon may take to accept a connection.
const CONNECT_TIMEOUT: Duration = Duration::from_millis(500);
/// How long it may take to answer a query.
const QUERY_TIMEOUT: Duration = Duration::from_secs(5);
/// How long it may take to exit, once it has been killed or has closed its socket.
const EXIT_TIMEOUT: Duration = Duration::from_secs(2);

/// What became of a view's daemon.
pub enum DaemonState {
    Listening(Connection),
    /// It has exited, or has been killed and is stuck. No request to the view will succeed.
    Dead,
    /// It has no socket here, yet the view is not known to be dead: the daemon is starting, or is
    /// in another network namespace, or was another user's.
    Unreachable,
}

impl DaemonState {
    /// Looks for the daemon of `view`.
    pub fn of(view: &MountEntry) -> Self {
        let mut connection = Connection::to(view);
        if connection.as_ref().is_some_and(Connection::is_exiting) {
            // It may be an earlier view's daemon with the same number. After this wait, that one has
            // gone or this view's own is listening.
            Self::await_death(view, || ());
            connection = Connection::to(view);
        }
        match connection {
            Some(connection) if !connection.is_exiting() => Self::Listening(connection),
            // What udisks has mounted lies elsewhere, and any user can clear it.
            _ if !view_link::is_link(&view.point) && !mounts::await_uncovered(view) => Self::Unreachable,
            Some(_) => Self::Dead,
            None if fuse::is_disconnected(&view.point) => Self::Dead,
            None => Self::Unreachable,
        }
    }

    pub fn is_dead(view: &MountEntry) -> bool {
        matches!(Self::of(view), Self::Dead)
    }

    /// Runs `release`. If the daemon of `view` had been killed and was still there, waits for it to go.
    pub fn await_death<T>(view: &MountEntry, release: impl FnOnce() -> T) -> T {
        // The pidfd is opened first, since the socket can close before the volume lock is released.
        let process = Connection::to(view).filter(Connection::is_exiting).and_then(|it| it.process());
        let released = release();
        if let Some(process) = process {
            is_ready_within(process, Some(EXIT_TIMEOUT));
        }
        released
    }
}

/// A connection to a process of the user who mounted the view, good for one request.
pub struct Connection {
    socket: OwnedFd,
    /// 0 outside our PID namespace.
    pid: i32,
    /// The daemon's user.
    pub uid: u32,
    /// The device number of its view.
    pub device: u64,
}

impl Connection {
    fn to(view: &MountEntry) -> Option<Self> {
        Self::to_device(view.device, view.owner?)
    }

    /// Connects to the daemon of `owner` that serves the view with this device number, in any mount namespace.
    pub fn to_device(device: u64, owner: u32) -> Option<Self> {
        address::candidates(Some(device)).iter().filter_map(Self::at).find(|it| it.uid == owner)
    }

    /// Connects to every daemon of this user. With `of_others`, to those of all users.
    pub fn to_all(of_others: bool) -> impl Iterator<Item = Self> {
        let is_wanted = move |it: &Self| (of_others || it.uid == os::own_user()) && !it.is_exiting();
        address::candidates(None).into_iter().filter_map(|address| Self::at(&address)).filter(is_wanted)
    }

    fn at(address: &SocketAddrUnix) -> Option<Self> {
        // A flood of connections fills the daemon's queue, and only a caller that waits gets a turn.
        let socket = new_socket(SocketFlags::empty()).ok()?;
        set_socket_timeout(&socket, Timeout::Send, Some(CONNECT_TIMEOUT)).ok()?;
        rustix::net::connect(&socket, address).ok()?;
        let peer = peer(&socket).ok()?;
        Some(Self { socket, pid: peer.pid(), uid: peer.uid(), device: address::device(address)? })
    }

    /// The socket of a killed daemon takes connections until its last thread has left the kernel.
    fn is_exiting(&self) -> bool {
        Process::of(self.pid).is_some_and(|daemon| daemon.is_exiting)
    }

    /// The daemon's process ID, unless it lies outside our PID namespace.
    pub fn pid(&self) -> Option<i32> {
        Some(self.pid).filter(|&pid| pid != 0)
    }

    /// Asks about the mount. Only its owner and root get an answer.
    pub fn status(self) -> io::Result<DaemonStatus> {
        match self.query(&Request::Status)?.message {
            Reply::Status(status) => Ok(status),
            _ => Err(io::ErrorKind::InvalidData.into()),
        }
    }

    /// Asks what the daemon serves.
    pub fn describe(self) -> io::Result<(ViewInfo, Vec<OwnedFd>)> {
        match self.query(&Request::Describe)? {
            Packet { message: Reply::Volume(volume), descriptors, .. } => Ok((volume, descriptors)),
            _ => Err(io::ErrorKind::InvalidData.into()),
        }
    }

    /// Asks for a change, and does not wait for it. `key` may be empty.
    pub fn submit(self, request: &Request, key: &[u8]) -> io::Result<PendingReply> {
        let process = self.process();
        send_with(&self.socket, request, key, &[])?;
        Ok(PendingReply { socket: self.socket, process })
    }

    /// Asks to be told of the daemon's exit.
    pub fn watch(self) -> io::Result<PendingReply> {
        // The pidfd is opened first: an answer then proves that the process ID had not been reused.
        let process = self.process();
        self.query(&Request::Watch)?;
        Ok(PendingReply { socket: self.socket, process })
    }

    fn process(&self) -> Option<PidFd> {
        PidFd::of_process(self.pid)
    }

    fn query(&self, request: &Request) -> io::Result<Packet<Reply>> {
        send(&self.socket, request)?;
        if !is_ready_within(&self.socket, Some(QUERY_TIMEOUT)) {
            return Err(io::ErrorKind::TimedOut.into());
        }
        receive(&self.socket)
    }
}

/// A connection on which the daemon has yet to answer.
pub struct PendingReply {
    socket: OwnedFd,
    process: Option<PidFd>,
}

impl PendingReply {
    /// Waits for the outcome of a change, and for the daemon's exit if it announces that. A sync can take any time.
    pub fn outcome(self, timeout: Option<Duration>) -> io::Result<Result<(), RequestError>> {
        if !is_ready_within(&self, timeout) {
            return Err(io::ErrorKind::TimedOut.into());
        }
        let lives_on =
            || self.process.as_ref().is_some_and(|process| !is_ready_within(process, Some(EXIT_TIMEOUT)));
        let reply = match receive(&self.socket) {
            Err(_) if lives_on() => return Ok(Err(RequestError::NotUnderstood)),
            packet => packet?.message,
        };
        match reply {
            Reply::Accepted => Ok(Ok(())),
            Reply::Refused(refusal) => Ok(Err(refusal)),
            Reply::Finished { error } => {
                self.await_exit(timeout);
                Ok(error.map_or(Ok(()), |reason| Err(RequestError::NotStored(reason))))
            }
            _ => Ok(Err(RequestError::NotUnderstood)),
        }
    }

    /// Waits until a daemon that is [watched](Connection::watch) has exited. Gives the reason if its last sync is in
    /// doubt.
    pub fn last_sync(self) -> Result<(), String> {
        is_ready_within(&self, None);
        let Ok(Packet { message: Reply::Finished { error }, .. }) = receive(&self) else {
            return Err("the daemon ended without confirming it".into());
        };
        self.await_exit(None);
        error.map_or(Ok(()), Err)
    }

    /// Has the daemon stop without waiting for programs, or for the kernel to end the FUSE connection.
    pub fn interrupt(&self) {
        self.process.iter().for_each(PidFd::interrupt);
    }

    /// The socket closes a moment before the daemon has let go of the lower file system, so the pidfd is preferred.
    fn await_exit(&self, timeout: Option<Duration>) {
        is_ready_within(self.process.as_ref().map_or(self.as_fd(), AsFd::as_fd), timeout);
    }
}

/// The descriptor is readable once the answer has come.
impl AsFd for PendingReply {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

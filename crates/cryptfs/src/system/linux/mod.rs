//! The calls that only Linux has.

pub mod address;
pub mod arrivals;
pub mod claims;
pub mod kernel_mounts;
pub mod namespace;
pub mod pidfd;
pub mod settings;
pub mod signals;

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};

use nix::sys::socket::{getsockopt, sockopt};
use rustix::time::{ClockId, TimerfdClockId};

use super::Peer;

/// The clock that goes on while the machine sleeps, for reading and for timers.
pub const SLEEPLESS: (ClockId, TimerfdClockId) = (ClockId::Boottime, TimerfdClockId::Boottime);

/// The kernel's word on who is at the other end of a socket.
pub fn peer(socket: &OwnedFd) -> io::Result<Peer> {
    let peer = getsockopt(socket, sockopt::PeerCredentials)?;
    Ok(Peer { pid: peer.pid(), uid: peer.uid(), gid: peer.gid() })
}

/// Copies the next bytes of a pipe and leaves them in it. Fails if there are none yet.
pub fn peek_into_pipe(pipe: BorrowedFd<'_>, buffer: &mut [u8]) -> io::Result<usize> {
    let (reader, writer) = io::pipe()?;
    let len = rustix::pipe::tee(pipe, &writer, buffer.len(), rustix::pipe::SpliceFlags::NONBLOCK)?;
    drop(writer);
    Ok(rustix::io::read(reader, &mut buffer[..len])?)
}

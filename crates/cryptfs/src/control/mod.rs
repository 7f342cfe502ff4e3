//! The control socket, through which commands talk to a daemon.
//!
//! A connection carries one request. Each end learns who the other is from the kernel
//! (`SO_PEERCRED`), never from a message or an address.

pub mod address;
pub mod client;
pub mod errors;
pub mod handle;
#[expect(missing_docs, reason = "exported only for the fuzz targets")]
mod message;
pub mod packet;
pub mod server;

use std::io;
use std::os::fd::OwnedFd;

use nix::sys::socket::{UnixCredentials, getsockopt, sockopt};
use rustix::net::{AddressFamily, SocketFlags, SocketType, socket_with};

pub use self::message::{
    AccessInfo, DaemonStatus, Reply, Request, RequestError, RequestStats, UnlockPurpose, ViewInfo,
    VolumeFacts,
};
pub use crate::access::Party;

fn new_socket(flags: SocketFlags) -> io::Result<OwnedFd> {
    Ok(socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, flags | SocketFlags::CLOEXEC, None)?)
}

/// The process at the other end, with its effective IDs. Its process ID is 0 outside our PID namespace.
fn peer(socket: &OwnedFd) -> io::Result<UnixCredentials> {
    Ok(getsockopt(socket, sockopt::PeerCredentials)?)
}

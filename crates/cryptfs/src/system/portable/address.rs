//! There are no abstract sockets, so no daemon listens.

use std::io;

use rustix::net::SocketAddrUnix;

use super::needs_linux;

pub fn generate(_device: u64) -> io::Result<SocketAddrUnix> {
    needs_linux()
}

pub fn candidates(_device: Option<u64>) -> Vec<SocketAddrUnix> {
    Vec::new()
}

pub fn device(_: &SocketAddrUnix) -> Option<u64> {
    None
}

//! No process can be held on to, so none is taken to be alive.

use std::io;
use std::os::fd::OwnedFd;

use rustix::process::Pid;

use super::needs_linux;

pub fn of_process(_: Pid) -> io::Result<OwnedFd> {
    needs_linux()
}

pub fn of_thread(_: Pid) -> io::Result<OwnedFd> {
    needs_linux()
}

pub fn interrupt(_: &OwnedFd) -> io::Result<()> {
    needs_linux()
}

pub fn may_peer_be_alive(_: &OwnedFd) -> bool {
    false
}

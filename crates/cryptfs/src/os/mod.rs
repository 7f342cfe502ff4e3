//! What the system tells about mounts, paths and processes, and the calls that change them.

pub mod address;
pub mod apparmor;
pub mod arrivals;
pub mod bare;
pub mod claims;
pub mod clock;
mod error;
pub mod fuse;
mod kernel_mounts;
pub mod mounts;
pub mod namespace;
pub mod paths;
pub mod pidfd;
pub mod process;
pub mod programs;
pub mod settings;
pub mod signals;

use std::ffi::OsString;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use nix::sys::socket::{getsockopt, sockopt};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::process::{Resource, Rlimit};

pub use self::error::OsError;

/// The process at the other end of a socket, with its effective IDs.
pub struct Peer {
    /// 0 outside our PID namespace.
    pub pid: i32,
    pub uid: u32,
    pub gid: u32,
}

/// The bytes of a record lock.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct ByteRange {
    pub start: i64,
    pub length: i64,
}

/// Keeps this process's memory out of core dumps, and from debuggers of the same user, and lets it lock as much as it may.
pub fn protect_memory() -> io::Result<()> {
    let lockable = rustix::process::getrlimit(Resource::Memlock);
    // Keys that cannot be locked are reported where they are used.
    let _ = rustix::process::setrlimit(Resource::Memlock, Rlimit { current: lockable.maximum, ..lockable });
    rustix::process::setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) })?;
    settings::forbid_dumps()
}

/// The effective user ID.
pub fn own_user() -> u32 {
    rustix::process::geteuid().as_raw()
}

/// Whether this process runs as root.
pub fn is_root() -> bool {
    own_user() == 0
}

/// The login name of `user`, or the number if it has none.
pub fn user_name(user: u32) -> String {
    match nix::unistd::User::from_uid(user.into()) {
        Ok(Some(entry)) => entry.name,
        _ => user.to_string(),
    }
}

/// The resolved path of the home folder that the user database gives for `user`.
pub fn home_of(user: u32) -> Option<PathBuf> {
    paths::resolve(&nix::unistd::User::from_uid(user.into()).ok()??.dir).ok()
}

/// The name of `group`, or the number if it has none.
pub fn group_name(group: u32) -> String {
    match nix::unistd::Group::from_gid(group.into()) {
        Ok(Some(entry)) => entry.name,
        _ => group.to_string(),
    }
}

/// Whether this process ignores `signal`, as `nohup` makes it. Blocking or catching it would undo that.
pub fn ignores(signal: i32) -> bool {
    let ignored = process_status("self", "SigIgn").and_then(|mask| u128::from_str_radix(&mask, 16).ok());
    ignored.unwrap_or(0) & 1 << (signal - 1) != 0
}

/// A new run of this program. The path still leads to our own version after an upgrade has replaced the file.
pub fn own_program(subcommand: &str) -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.arg0(crate::PROGRAM).arg(subcommand);
    command
}

/// The entries of a folder under `/proc` that are numbers: processes or descriptors.
pub fn numbered_entries(folder: &str) -> Vec<i32> {
    let number = |name: OsString| name.to_str()?.parse().ok();
    std::fs::read_dir(folder)
        .into_iter()
        .flatten()
        .filter_map(|entry| number(entry.ok()?.file_name()))
        .collect()
}

/// One value from `/proc/PROCESS/status`.
pub fn process_status(process: &str, key: &str) -> Option<String> {
    let status = std::fs::read(format!("/proc/{process}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    status.lines().find_map(|line| Some(line.strip_prefix(key)?.strip_prefix(':')?.trim().to_owned()))
}

/// Whether a process has been killed or has exited, although threads of it may remain.
pub fn is_ending(process: i32) -> bool {
    let field = |key| process_status(&process.to_string(), key).unwrap_or_default();
    let pending = u128::from_str_radix(&field("ShdPnd"), 16).unwrap_or(0);
    pending & 1 << (libc::SIGKILL - 1) != 0 || field("State").starts_with('Z')
}

/// Whether a socket has something to say, or the process behind a pidfd ends, within `time`.
pub fn is_ready_within(descriptor: impl AsFd, time: Option<Duration>) -> bool {
    let time = time.and_then(|time| Timespec::try_from(time).ok());
    let poll = || rustix::event::poll(&mut [PollFd::new(&descriptor, PollFlags::IN)], time.as_ref());
    rustix::io::retry_on_intr(poll) == Ok(1)
}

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

//! What the kernel tells about mounts, paths and processes, and the calls that change them.
//!
//! System calls go through rustix. nix serves for the user database, for signals, and for the few calls that rustix
//! offers only as unsafe, for one thread, or without the process ID 0.

pub mod apparmor;
pub mod clock;
pub mod fuse;
pub mod inotify;
pub mod mount_point;
pub mod mounts;
pub mod namespace;
pub mod paths;
pub mod pidfd;
pub mod process;
pub mod programs;
pub mod udisks;
pub mod user_dirs;
pub mod view_link;

use std::ffi::CString;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use nix::sys::signal::SigSet;
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::{self, Group, User};
use procfs_core::KernelVersion;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::FileType;
use rustix::io::retry_on_intr;
use rustix::process::{DumpableBehavior, Resource, Rlimit, set_dumpable_behavior};

/// Keeps this process's memory out of core dumps and from debuggers of the same user, and raises its limit on `mlock`.
pub fn protect_memory() -> io::Result<()> {
    let lockable = rustix::process::getrlimit(Resource::Memlock);
    // Keys that cannot be locked are reported where they are used.
    let _ = rustix::process::setrlimit(Resource::Memlock, Rlimit { current: lockable.maximum, ..lockable });
    rustix::process::setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) })?;
    Ok(set_dumpable_behavior(DumpableBehavior::NotDumpable)?)
}

/// Keeps this thread, and all that it starts, from waiting for the writeback of any file when memory is short. A
/// container's daemon would wait for itself. Without `CAP_SYS_RESOURCE` the flag stays as it was inherited.
pub fn try_become_io_flusher() {
    let _ = rustix::process::configure_io_flusher_behavior(true);
}

/// Takes on the IDs and the groups of `user`, with no way back. Needs root.
pub fn switch_to(user: &User) -> io::Result<()> {
    unistd::initgroups(&CString::new(user.name.as_str())?, user.gid)?;
    unistd::setresgid(user.gid, user.gid, user.gid)?;
    Ok(unistd::setresuid(user.uid, user.uid, user.uid)?)
}

/// The first two numbers of the running kernel's version.
pub fn kernel_version() -> (u8, u8) {
    let release = KernelVersion::from_str(&rustix::system::uname().release().to_string_lossy());
    release.map_or((0, 0), |it| (it.major, it.minor))
}

/// Whether this process runs as `user` or as root.
pub fn may_act_as(user: u32) -> bool {
    [0, user].contains(&own_user())
}

/// The effective user ID.
pub fn own_user() -> u32 {
    rustix::process::geteuid().as_raw()
}

pub fn is_root() -> bool {
    own_user() == 0
}

/// The login name of `user`, or the number if it has none.
pub fn user_name(user: u32) -> String {
    User::from_uid(user.into()).ok().flatten().map_or_else(|| user.to_string(), |entry| entry.name)
}

/// The resolved path of the home folder that the user database gives for `user`.
pub fn home_of(user: u32) -> Option<PathBuf> {
    paths::resolve(&User::from_uid(user.into()).ok()??.dir).ok()
}

/// The name of `group`, or the number if it has none.
pub fn group_name(group: u32) -> String {
    Group::from_gid(group.into()).ok().flatten().map_or_else(|| group.to_string(), |entry| entry.name)
}

/// A new run of this program. The path still leads to our own version after an upgrade has replaced the file.
pub fn own_program(subcommand: &str) -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.arg0(crate::PROGRAM).arg(subcommand);
    command
}

/// Sets the name in process lists. A process that [`own_program`] has started would show as "exe".
pub fn set_own_name() -> io::Result<()> {
    Ok(rustix::thread::set_name(c"cryptfs")?)
}

/// Whether standard input is `/dev/null`, as systemd and a desktop's launchers leave it.
pub fn has_null_stdin() -> bool {
    let (Ok(input), Ok(null)) = (rustix::fs::fstat(io::stdin()), rustix::fs::stat("/dev/null")) else {
        return false;
    };
    FileType::from_raw_mode(input.st_mode) == FileType::CharacterDevice && input.st_rdev == null.st_rdev
}

/// Whether standard input is an empty pipe without a writer, as cron leaves it.
pub fn has_ended_stdin() -> bool {
    let mut input = [PollFd::from_borrowed_fd(rustix::stdio::stdin(), PollFlags::IN)];
    poll(&mut input, Some(&Timespec::default())) == Ok(1) && input[0].revents() == PollFlags::HUP
}

/// Whether a descriptor becomes readable within `time`. `None` waits for ever.
pub fn is_ready_within(descriptor: impl AsFd, time: Option<Duration>) -> bool {
    let time = time.and_then(|time| Timespec::try_from(time).ok());
    retry_on_intr(|| poll(&mut [PollFd::new(&descriptor, PollFlags::IN)], time.as_ref())) == Ok(1)
}

/// Sleeps until any of the descriptors is readable or hung up, and tells for each whether it is.
pub fn await_any<'a>(descriptors: impl IntoIterator<Item = BorrowedFd<'a>>) -> rustix::io::Result<Vec<bool>> {
    let mut polled =
        Vec::from_iter(descriptors.into_iter().map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)));
    retry_on_intr(|| poll(&mut polled, None))?;
    Ok(polled.iter().map(|fd| !fd.revents().is_empty()).collect())
}

/// A non-blocking descriptor that is readable while one of the `blocked` signals is pending.
pub fn signalfd(blocked: &SigSet) -> io::Result<SignalFd> {
    Ok(SignalFd::with_flags(blocked, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?)
}

/// Copies the next bytes of a pipe and leaves them in it. Fails if there are none yet.
pub fn peek_into_pipe(pipe: BorrowedFd<'_>, buffer: &mut [u8]) -> io::Result<usize> {
    let (reader, writer) = io::pipe()?;
    let len = rustix::pipe::tee(pipe, &writer, buffer.len(), rustix::pipe::SpliceFlags::NONBLOCK)?;
    drop(writer);
    Ok(rustix::io::read(reader, &mut buffer[..len])?)
}

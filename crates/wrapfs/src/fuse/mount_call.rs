//! Mounts a view that nobody serves yet, and detaches it.
//!
//! fuser could do both. But unless it mounts with `allow_other`, it refuses most requests that are not the owner's,
//! and the kernel's own threads send a written file's times as root. The kernel keeps others out by itself.

use std::ffi::CString;
use std::fs::File;
use std::io::{Error, ErrorKind, IoSliceMut, Result};
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Command, Stdio};

use rustix::io::Errno;
use rustix::mount::{MountFlags, UnmountFlags};
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};
use rustix::process::{getegid, geteuid};

use super::options::MountOptions;

/// Mounts a view, and returns its open `/dev/fuse`. A process that may not call `mount` goes through `fusermount3`.
pub fn mount_unserved(view: &Path, options: &MountOptions) -> Result<OwnedFd> {
    match mount_directly(view, options) {
        Err(error) if error.kind() == ErrorKind::PermissionDenied => mount_by_helper(view, options),
        result => result,
    }
}

/// The same without `fusermount3`. It needs the right to mount, which an ordinary user has in a namespace of their own.
pub fn mount_directly(view: &Path, options: &MountOptions) -> Result<OwnedFd> {
    let connection = File::options().read(true).write(true).open("/dev/fuse")?;
    let (fd, uid, gid) = (connection.as_raw_fd(), geteuid().as_raw(), getegid().as_raw());
    let data = format!("fd={fd},rootmode=40000,user_id={uid},group_id={gid},{}", fuse_options(options));
    let flags = flags(options).map(|(flag, _)| flag).collect();
    let kind = format!("fuse.{}", options.kind());
    rustix::mount::mount(options.source(), view, kind, flags, &*CString::new(data)?)?;
    Ok(connection.into())
}

/// Unmounts lazily: programs that are inside the view stay there.
pub(super) fn detach(view: &Path) -> Result<()> {
    match rustix::mount::unmount(view, UnmountFlags::DETACH) {
        Err(Errno::PERM | Errno::ACCESS) => run_helper(&["-uz"], view, Stdio::null()),
        result => Ok(result?),
    }
}

fn mount_by_helper(view: &Path, options: &MountOptions) -> Result<OwnedFd> {
    let escape = |text: &str| text.replace('\\', r"\\").replace(',', r"\,");
    let (source, kind) = (escape(options.source()), escape(options.kind()));
    let mut words = format!("fsname={source},subtype={kind},{}", fuse_options(options));
    words.extend(flags(options).flat_map(|(_, word)| [",", word]));
    let (ours, theirs) = UnixStream::pair()?;
    // The descriptor proves success, since a program that ignores SIGCHLD gets no exit status.
    let ran = run_helper(&["-o", &words], view, OwnedFd::from(theirs).into());

    let mut room = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut received = RecvAncillaryBuffer::new(&mut room);
    recvmsg(ours, &mut [IoSliceMut::new(&mut [0])], &mut received, RecvFlags::CMSG_CLOEXEC)?;
    let connection = received.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
        _ => None,
    });
    // The kernel drops a descriptor for which there is no room.
    connection.ok_or_else(|| ran.and_then(|()| detach(view)).err().unwrap_or(Errno::MFILE.into()))
}

/// After a mount, `fusermount3` sends the connection through the socket that is its `input`.
fn run_helper(arguments: &[&str], view: &Path, input: Stdio) -> Result<()> {
    let mut helper = Command::new("fusermount3");
    helper.args(arguments).arg("--").arg(view).env("_FUSE_COMMFD", "0").stdin(input);
    let output = helper
        .output()
        .map_err(|error| Error::new(error.kind(), format!("cannot run fusermount3: {error}")))?;
    if output.status.success() { Ok(()) } else { Err(Error::other(String::from_utf8_lossy(&output.stderr))) }
}

fn fuse_options(options: &MountOptions) -> &'static str {
    if options.allow_other { "default_permissions,allow_other" } else { "default_permissions" }
}

/// The mount flags, each with its option for `fusermount3`.
fn flags(options: &MountOptions) -> impl Iterator<Item = (MountFlags, &'static str)> {
    // Every field is named, so that a new option cannot miss the kernel unnoticed.
    let MountOptions { read_only, suid, dev, noexec, noatime, allow_other: _, shared: _, kind: _, source: _ } =
        *options;
    let all = [
        (read_only, MountFlags::RDONLY, "ro"),
        (!suid, MountFlags::NOSUID, "nosuid"),
        (!dev, MountFlags::NODEV, "nodev"),
        (noexec, MountFlags::NOEXEC, "noexec"),
        (noatime, MountFlags::NOATIME, "noatime"),
    ];
    all.into_iter().filter_map(|(is_wanted, flag, word)| is_wanted.then_some((flag, word)))
}

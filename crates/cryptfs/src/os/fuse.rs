//! What FUSE needs of the machine, and unmounting with or without root.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use cryptfs_volume::diagnostic::{Diagnostic, Result};
use rustix::io::Errno;
use rustix::mount::{self, UnmountFlags};

use super::mounts::{self, MountEntry};
use super::udisks::Udisks;
use super::{apparmor, is_root, paths, view_link};

/// The setuid program through which ordinary users mount and unmount.
pub fn helper() -> Result<PathBuf> {
    paths::find_program("fusermount3").ok_or_else(|| {
        Diagnostic::new("FUSE is not available: fusermount3 is not installed", "install the package fuse3")
    })
}

/// Whether this user may mount with `allow_other`.
pub fn may_allow_others() -> bool {
    let allows = |line: &str| line.split('#').next().map(str::trim) == Some("user_allow_other");
    is_root()
        || match fs::read("/etc/fuse.conf") {
            Ok(settings) => String::from_utf8_lossy(&settings).lines().any(allows),
            // `fusermount3` can read a file that we cannot, and will decide.
            Err(error) => error.kind() != io::ErrorKind::NotFound,
        }
}

/// Whether the kernel has lost the daemon of the view at `point`.
///
/// `stat` may still be answered from the kernel's cache, while `statfs` always goes to the daemon.
/// On another user's view the kernel answers by itself, so that view never looks dead.
pub fn is_disconnected(point: &Path) -> bool {
    let (point, (send, answer)) = (view_link::mount_point(point), mpsc::channel());
    // A daemon that is suspended would hold the caller for ever.
    let _ = thread::Builder::new().spawn(move || send.send(rustix::fs::statfs(&point).err()));
    matches!(answer.recv_timeout(Duration::from_secs(2)), Ok(Some(Errno::NOTCONN | Errno::CONNABORTED)))
}

/// Unmounts `point`. Returns false if it is in use.
pub fn unmount(point: &Path) -> Result<bool> {
    match remove(point, false) {
        Err(error) if error.io_kind() == Some(io::ErrorKind::ResourceBusy) => Ok(false),
        other => other.map(|()| true),
    }
}

/// Detaches a dead view, even from under programs that are still inside it. Its connection is
/// aborted too, since a killed daemon can be stuck in the kernel and keep that open.
pub fn detach(view: &MountEntry) -> Result<()> {
    if !mounts::await_uncovered(view) {
        match mounts::inner_of(view).filter(|inner| inner.point != view.point) {
            Some(inner) => Udisks::connect()
                .and_then(|udisks| udisks.unmount(&inner.source, true))
                // A mounter that was only slow may have done it meanwhile.
                .or_else(|error| mounts::inner_of(view).map_or(Ok(()), |_| Err(error)))
                .map_err(|error| Diagnostic::io("unmount", &inner.point, error))?,
            None => remove(&view.point, true)?,
        }
    }
    // `MNT_FORCE` aborts the connection, and needs root.
    let point = view_link::mount_point(&view.point);
    if mount::unmount(point, UnmountFlags::NOFOLLOW | UnmountFlags::DETACH | UnmountFlags::FORCE).is_ok() {
        view_link::remove(&view.point);
        return Ok(());
    }
    // Nearly always the connection has ended already.
    let _ = open_abort_file(view.device).and_then(|mut file| file.write_all(b"1"));
    remove(&view.point, true)
}

/// Opens the control file that aborts a view's FUSE connection when it is written to. The view's owner may do so, on a
/// machine that has `fusectl` mounted. Once open, the file never passes to a later view with the same device number.
pub fn open_abort_file(device: u64) -> io::Result<File> {
    File::options().write(true).open(format!("/sys/fs/fuse/connections/{}/abort", rustix::fs::minor(device)))
}

/// Unmounts `point`. If that is done `lazily`, programs that are inside stay there.
pub fn remove(point: &Path, lazily: bool) -> Result<()> {
    let folder = &view_link::mount_point(point);
    let removed = if is_root() {
        let detach = if lazily { UnmountFlags::DETACH } else { UnmountFlags::empty() };
        mount::unmount(folder, UnmountFlags::NOFOLLOW | detach).map_err(Into::into)
    } else {
        run_fusermount(&helper()?, if lazily { "-uz" } else { "-u" }, folder)
    };
    removed.map(|()| view_link::remove(point)).map_err(|error| mount_failure("unmount", point, error))
}

fn run_fusermount(helper: &Path, flags: &str, point: &Path) -> io::Result<()> {
    let mut command = Command::new(helper);
    command.args([flags, "--"]).arg(point).env("LC_ALL", "C").current_dir("/").stdin(Stdio::null());
    let output = command.output()?;
    // Its exit code does not tell one cause from another.
    match String::from_utf8_lossy(&output.stderr).trim() {
        _ if output.status.success() => Ok(()),
        complaint if complaint.to_lowercase().ends_with("resource busy") => Err(Errno::BUSY.into()),
        complaint => Err(io::Error::other(complaint)),
    }
}

/// A failure to mount or unmount, which has hints of its own.
pub fn mount_failure(action: &str, point: &Path, error: io::Error) -> Diagnostic {
    let hint = if apparmor::may_have_refused_fusermount(&error) {
        "AppArmor limits where fusermount3 may mount: use a folder below your home folder, /mnt or /media, \
         or have root allow this one in /etc/apparmor.d/local/fusermount3"
    } else if error.kind() == io::ErrorKind::PermissionDenied {
        "check the owner and permissions; in a container, the right to mount too"
    } else {
        return Diagnostic::io(action, point, error);
    };
    Diagnostic { hint: hint.into(), ..Diagnostic::io(action, point, error) }
}

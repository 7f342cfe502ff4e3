//! The mount, PID and network namespaces that a test lives in.

use std::env;
use std::fs::{self, File, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;
use std::process::Command;
use std::sync::OnceLock;
use std::time::Duration;

use rustix::fs::{CWD, FileType, Mode};
use rustix::mount::{MountFlags, UnmountFlags, mount, mount_bind, unmount};
use rustix::process::{Pid, Signal, kill_process};

use crate::{Daemon, PASSPHRASE, Sandbox, mounts};

const OUTER_NAMESPACE_VAR: &str = "CRYPTFS_TEST_OUTER_NAMESPACE";
const FUSE_NODE: &str = "/dev/fuse";
const FUSE_CONF: &str = "/etc/fuse.conf";

/// Runs its arguments as process 1 of new namespaces. When that ends, the kernel kills every other
/// process in them and drops their mounts.
pub(crate) fn unshare() -> Command {
    let mut path = env::var_os("PATH").unwrap_or_default();
    path.push(":/usr/sbin:/sbin");
    let mut command = Command::new("env");
    command
        // A script's background jobs ignore SIGINT, and the programs that tests interrupt would inherit that.
        .args(["--default-signal", "unshare"])
        .args(["--mount", "--propagation", "private", "--pid", "--fork", "--kill-child", "--mount-proc"])
        // Control sockets belong to it, so `lock --all` reaches no daemon but the test's own.
        .arg("--net")
        .env(OUTER_NAMESPACE_VAR, mount_namespace())
        .env("PATH", path);
    command
}

fn mount_namespace() -> std::ffi::OsString {
    fs::read_link("/proc/self/ns/mnt").unwrap().into()
}

/// Why this machine cannot run tests through mounts, if it cannot.
pub(crate) fn why_unavailable() -> Option<&'static str> {
    static REASON: OnceLock<Option<&str>> = OnceLock::new();
    *REASON.get_or_init(|| {
        if !rustix::process::geteuid().is_root() {
            Some("it needs root, which scripts/test gets through sudo")
        } else if File::options().read(true).write(true).open(FUSE_NODE).is_err() {
            Some("/dev/fuse cannot be opened")
        } else if !Path::new(FUSE_CONF).exists() {
            Some("the package fuse3 is not installed")
        } else if !unshare().arg("true").output().is_ok_and(|output| output.status.success()) {
            Some("unshare cannot make mount, PID and network namespaces here")
        } else {
            None
        }
    })
}

/// Gives every user the binary and FUSE, whatever the machine's own permissions and settings are.
pub(crate) fn prepare(sandbox: &Sandbox, cryptfs: &Path) {
    assert!(
        env::var_os(OUTER_NAMESPACE_VAR).is_some_and(|outer| outer != mount_namespace()),
        "these mounts must never be made in the machine's own namespace"
    );
    rustix::process::umask(Mode::from_raw_mode(0o022));

    // A file system of its own, since the scratch folder's may be nodev or noexec.
    fs::create_dir(sandbox.fixture("")).unwrap();
    mount("tmpfs", sandbox.fixture(""), "tmpfs", MountFlags::empty(), c"mode=1777").unwrap();

    if fs::metadata(cryptfs).unwrap().mode() & 0o055 == 0o055 {
        // A debug build is large, and there are many tests.
        File::create(sandbox.binary()).unwrap();
        mount_bind(cryptfs, sandbox.binary()).unwrap();
    } else {
        fs::copy(cryptfs, sandbox.binary()).unwrap();
        fs::set_permissions(sandbox.binary(), Permissions::from_mode(0o755)).unwrap();
    }
    fs::write(sandbox.passphrase_file(), format!("{PASSPHRASE}\n")).unwrap();

    let node = sandbox.fixture("fuse");
    let device = fs::metadata(FUSE_NODE).unwrap().rdev();
    rustix::fs::mknodat(CWD, &node, FileType::CharacterDevice, Mode::empty(), device).unwrap();
    fs::set_permissions(&node, Permissions::from_mode(0o666)).unwrap();
    mount_bind(&node, FUSE_NODE).unwrap();

    fs::write(sandbox.fixture("fuse.conf"), "").unwrap();
    mount_bind(sandbox.fixture("fuse.conf"), FUSE_CONF).unwrap();

    drop_inherited_views(&[cryptfs, sandbox.root()]);
}

/// The namespace starts with copies of the machine's views. They would show in `cryptfs status`,
/// and keep their daemons alive after their owners unmount them.
fn drop_inherited_views(needed: &[&Path]) {
    for mount in mounts::all().iter().rev() {
        if mount.kind == "fuse.cryptfs" && !needed.iter().any(|path| path.starts_with(&mount.point)) {
            let _ = unmount(&mount.point, UnmountFlags::DETACH);
        }
    }
}

/// Unmounts the test's views by force. A process whose request a daemon has taken cannot be killed
/// until the answer comes, and a daemon that waits for itself would never give one.
pub(crate) fn release_mounts(sandbox: &Sandbox) {
    for mount in mounts::all().iter().rev() {
        if mount.kind.starts_with("fuse") && mount.point.starts_with(sandbox.root()) {
            let _ = unmount(&mount.point, UnmountFlags::FORCE | UnmountFlags::DETACH);
        }
    }
    // A view in another mount namespace is out of reach, so its daemon must die while its guard can still free it.
    let is_daemon = |daemon: &Daemon| fs::read(daemon.proc("comm")).is_ok_and(|name| name == b"cryptfs\n");
    let processes =
        fs::read_dir("/proc").unwrap().flatten().filter_map(|it| it.file_name().to_str()?.parse().ok());
    for daemon in processes.map(Daemon::new).filter(is_daemon) {
        let _ = kill_process(Pid::from_raw(daemon.pid()).unwrap(), Signal::KILL);
        let is_gone = || daemon.threads().iter().all(|thread| thread.state == 'Z');
        (0..1000).take_while(|_| !is_gone()).for_each(|_| std::thread::sleep(Duration::from_millis(2)));
    }
}

//! What a test has to work with: a scratch folder, the binary and special storage.

use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::{Run, require_tool};

/// The passphrase in [`Sandbox::passphrase_file`].
pub const PASSPHRASE: &str = "a passphrase for tests only";

/// One test's scratch folder, which every user may write to. It is removed when the test ends,
/// with whatever is mounted in it.
#[derive(Clone, Debug)]
pub struct Sandbox {
    root: PathBuf,
}

impl Sandbox {
    pub(crate) fn at(root: PathBuf) -> Self {
        Self { root }
    }

    /// One of the harness's own files.
    pub(crate) fn fixture(&self, name: &str) -> PathBuf {
        self.root.join(".harness").join(name)
    }

    /// The scratch folder.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// A path in the scratch folder.
    pub fn join(&self, name: impl AsRef<Path>) -> PathBuf {
        self.root.join(name)
    }

    /// Makes a folder in the scratch folder, owned by the calling user.
    pub fn folder(&self, name: impl AsRef<Path>) -> PathBuf {
        let path = self.join(name);
        fs::create_dir_all(&path).unwrap();
        path
    }

    /// A copy of `cryptfs` that every user can run.
    pub fn binary(&self) -> PathBuf {
        self.fixture("cryptfs")
    }

    /// A file with [`PASSPHRASE`] that every user can read.
    pub fn passphrase_file(&self) -> PathBuf {
        self.fixture("passphrase")
    }

    /// The calling user's home folder for this test.
    pub fn home(&self) -> PathBuf {
        self.private_folder("home")
    }

    fn private_folder(&self, purpose: &str) -> PathBuf {
        let path = self.fixture(&format!("{purpose}-{}", rustix::process::geteuid().as_raw()));
        DirBuilder::new().recursive(true).mode(0o700).create(&path).unwrap();
        path
    }

    /// A command that starts in the scratch folder and sees none of the machine's user settings.
    pub fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        command
            .current_dir(&self.root)
            .env_clear()
            .envs(std::env::vars_os().filter(|(name, _)| name == "RUST_BACKTRACE"))
            .env("PATH", "/usr/local/bin:/usr/bin:/bin:/usr/local/sbin:/usr/sbin:/sbin")
            .env("LC_ALL", "C")
            // A test never asks the machine's own udisks to mount a container.
            .env("DBUS_SYSTEM_BUS_ADDRESS", format!("unix:path={}", self.fixture("no-bus").display()))
            .env("HOME", self.home())
            .env("XDG_RUNTIME_DIR", self.private_folder("run"));
        command
    }

    /// [`Sandbox::command`] for `cryptfs`.
    pub fn cryptfs(&self) -> Command {
        self.command(self.binary())
    }

    /// Lets ordinary users mount with `allow_other`, in this test only. Needs root.
    pub fn permit_allow_other(&self) {
        fs::write(self.fixture("fuse.conf"), "user_allow_other\n").unwrap();
    }

    /// Gives the test's own network 127.0.0.1. It has nothing else. Needs root.
    pub fn start_loopback(&self) {
        self.command(require_tool("ip")).args(["link", "set", "lo", "up"]).succeeds();
    }

    /// Mounts a new tmpfs at `name`. Needs root.
    pub fn tmpfs(&self, name: impl AsRef<Path>, mebibytes: u64) -> PathBuf {
        let point = self.folder(name);
        let options = format!("size={mebibytes}m,mode=755");
        self.command("mount").args(["-t", "tmpfs", "-o", &options, "tmpfs"]).arg(&point).succeeds();
        point
    }

    /// Mounts a new ext4 image with 4 KiB blocks at `name`. Needs root.
    pub fn ext4(&self, name: &str, mebibytes: u64) -> PathBuf {
        self.image(name, mebibytes, "mkfs.ext4", &["-b", "4096", "-I", "256", "-m", "0"])
    }

    /// Mounts a new btrfs image at `name`. It needs room even to overwrite. Needs root.
    pub fn btrfs(&self, name: &str, mebibytes: u64) -> PathBuf {
        if !fs::read_to_string("/proc/filesystems").unwrap().contains("btrfs")
            && !Path::new("/dev/btrfs-control").exists()
        {
            crate::skip("this kernel has no btrfs");
        }
        self.image(name, mebibytes, "mkfs.btrfs", &[])
    }

    fn image(&self, name: &str, mebibytes: u64, mkfs: &str, arguments: &[&str]) -> PathBuf {
        let mkfs = require_tool(mkfs);
        if !Path::new("/dev/loop-control").exists() {
            crate::skip("this machine has no loop devices");
        }
        let image = self.join(format!("{name}.img"));
        File::create_new(&image).unwrap().set_len(mebibytes << 20).unwrap();
        self.command(mkfs).arg("-q").args(arguments).arg(&image).succeeds();
        let point = self.folder(name);
        // The kernel frees a loop device that mount(8) set up as soon as its mount goes.
        self.command("mount").args(["-o", "loop"]).arg(&image).arg(&point).succeeds();
        point
    }
}

//! Volumes and views, made through the real binary.

use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{env, thread};

use rustix::mount::{UnmountFlags, unmount};

use crate::{Daemon, Run, Sandbox, User, is_mounted, skip};

/// With this variable set, a view is the plain folder itself. It shows whether a test expects
/// what the file system below really does.
fn plain() -> bool {
    let plain = env::var_os("CRYPTFS_TEST_PLAIN").is_some();
    assert!(!(plain && skip::in_ci()), "CRYPTFS_TEST_PLAIN would leave Cryptfs untested");
    plain
}

/// An encrypted folder that opens with the sandbox's passphrase.
#[derive(Clone, Debug)]
pub struct Volume {
    sandbox: Sandbox,
    lower: PathBuf,
}

impl Sandbox {
    /// Creates a volume at `lower`, which is absolute or relative to the scratch folder.
    pub fn volume(&self, lower: impl AsRef<Path>) -> Volume {
        self.volume_with(lower, &[])
    }

    /// Like [`Sandbox::volume`], with further arguments for `cryptfs init`.
    pub fn volume_with(&self, lower: impl AsRef<Path>, arguments: &[&str]) -> Volume {
        Volume::init(self, self.folder(lower), arguments)
    }
}

impl Volume {
    fn init(sandbox: &Sandbox, lower: PathBuf, arguments: &[&str]) -> Self {
        if !plain() {
            let mut init = sandbox.cryptfs();
            init.arg("init").arg(&lower).args(["--kdf-cost", "low"]).args(arguments);
            init.arg("--passphrase-file").arg(sandbox.passphrase_file()).succeeds();
        }
        Self::at(sandbox, lower)
    }

    /// The volume that is already at `lower`.
    pub fn at(sandbox: &Sandbox, lower: impl AsRef<Path>) -> Self {
        Self { sandbox: sandbox.clone(), lower: sandbox.join(lower) }
    }

    /// The lower folder.
    pub fn lower(&self) -> &Path {
        &self.lower
    }

    /// Copies the stored files to a new folder, as a backup or a sync tool would.
    pub fn copy_to(&self, lower: impl AsRef<Path>) -> Self {
        let copy = Self::at(&self.sandbox, lower);
        self.sandbox.command("cp").arg("-aT").arg(&self.lower).arg(&copy.lower).succeeds();
        copy
    }

    /// Mounts it on a new folder as the calling user. `options` are those of `-o`, or empty.
    pub fn mount(&self, options: &str) -> View {
        static VIEWS: AtomicUsize = AtomicUsize::new(1);
        let name = format!("view-{}", VIEWS.fetch_add(1, Ordering::Relaxed));
        self.mount_at(self.sandbox.folder(name), options)
    }

    /// Mounts it over its own lower folder.
    pub fn cover(&self, options: &str) -> View {
        self.mount_at(&self.lower, options)
    }

    /// Mounts it at `point`.
    pub fn mount_at(&self, point: impl AsRef<Path>, options: &str) -> View {
        let mut view = View {
            volume: self.clone(),
            point: if plain() { self.lower.clone() } else { self.sandbox.join(point) },
            options: options.to_owned(),
            owner: User::current(),
            mounted: false,
        };
        view.mount();
        view
    }
}

/// A mounted volume, usable as the path of its mount point. Unmounted when dropped.
#[derive(Debug)]
pub struct View {
    volume: Volume,
    point: PathBuf,
    options: String,
    owner: User,
    mounted: bool,
}

impl View {
    /// The volume that it shows.
    pub fn volume(&self) -> &Volume {
        &self.volume
    }

    /// The lower folder.
    pub fn lower(&self) -> &Path {
        &self.volume.lower
    }

    /// Mounts it again after [`View::unmount`], as the same user and with the same options.
    pub fn mount(&mut self) {
        if plain() {
            return;
        }
        let Volume { sandbox, lower } = &self.volume;
        self.owner.run(|| {
            let mut mount = sandbox.cryptfs();
            mount.arg("mount").arg(lower).arg(&self.point);
            if !self.options.is_empty() {
                mount.args(["-o", &self.options]);
            }
            mount.arg("--passphrase-file").arg(sandbox.passphrase_file()).succeeds();
        });
        self.mounted = true;
        assert!(is_mounted(&self.point), "cryptfs mount returned before {:?} was mounted", self.point);
    }

    /// Unmounts it, which must succeed.
    pub fn unmount(&mut self) {
        self.try_unmount().unwrap_or_else(|error| panic!("cryptfs unmount failed: {error}"));
    }

    /// Unmounts it, which must take the view away. `Err` has what the command printed if it failed all the same.
    pub fn try_unmount(&mut self) -> Result<(), String> {
        if plain() {
            return Ok(());
        }
        let unmount = || self.volume.sandbox.cryptfs().arg("unmount").arg(&self.point).output().unwrap();
        let output = self.owner.run(unmount);
        let printed = String::from_utf8_lossy(&output.stderr).into_owned();
        assert!(!is_mounted(&self.point), "cryptfs unmount left {:?} mounted: {printed}", self.point);
        self.mounted = false;
        if output.status.success() { Ok(()) } else { Err(printed) }
    }

    /// Unmounts it, which must fail for a write that was lost. Gives the message.
    #[track_caller]
    pub fn unmount_after_a_loss(&mut self) -> String {
        let unmount = || self.volume.sandbox.cryptfs().arg("unmount").arg(&self.point).output().unwrap();
        let output = self.owner.run(unmount);
        self.mounted = false;
        assert!(output.status.code() == Some(1) && !is_mounted(&self.point), "{output:?}");
        String::from_utf8(output.stderr).unwrap()
    }

    /// Starts over with a new daemon and an empty kernel cache, so that only what is stored shows.
    pub fn remount(&mut self) {
        self.unmount();
        self.mount();
    }

    /// The daemon, as `cryptfs status` names it.
    pub fn daemon(&self) -> Daemon {
        if plain() {
            skip::skip("a plain folder has no daemon");
        }
        let text = self.owner.run(|| self.volume.sandbox.cryptfs().args(["status", "--json"]).succeeds());
        let status: serde_json::Value = serde_json::from_str(&text).unwrap();
        let mut mounts = status["mounts"].as_array().into_iter().flatten();
        let mount = mounts.find(|mount| mount["view"].as_str() == self.point.to_str());
        let pid = mount.and_then(|mount| mount["pid"].as_i64()?.try_into().ok());
        Daemon::new(pid.unwrap_or_else(|| panic!("no daemon for {:?} in {text}", self.point)))
    }
}

impl Deref for View {
    type Target = Path;

    fn deref(&self) -> &Path {
        &self.point
    }
}

impl AsRef<Path> for View {
    fn as_ref(&self) -> &Path {
        &self.point
    }
}

impl Drop for View {
    fn drop(&mut self) {
        if !self.mounted || !is_mounted(&self.point) {
            return;
        }
        if thread::panicking() {
            // Only root may do this; the sandbox clears what is left.
            let _ = unmount(&self.point, UnmountFlags::FORCE | UnmountFlags::DETACH);
        } else {
            self.unmount();
        }
    }
}

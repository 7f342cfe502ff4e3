//! Tests in the QEMU guest that `scripts/with-kernel` starts.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::Duration;

/// Whether this is the guest. No variable can claim so: the kernel's command line tells.
pub fn in_guest() -> bool {
    static IN_GUEST: LazyLock<bool> = LazyLock::new(|| {
        let line = fs::read_to_string("/proc/cmdline").unwrap_or_default();
        line.split_whitespace().any(|word| word == "cryptfs.guest")
    });
    *IN_GUEST
}

/// Lengthens a time limit in the guest, whose processor is emulated.
pub fn scaled(limit: Duration) -> Duration {
    if in_guest() { limit * 5 } else { limit }
}

/// Proof that the test runs in the guest, where it may change the kernel's settings and count on vfat and exFAT.
#[derive(Debug)]
pub struct Guest(());

impl Guest {
    /// Panics outside the guest. Mark the test `#[ignore = "needs a guest"]`: guests run ignored tests too.
    #[track_caller]
    pub fn require() -> Self {
        assert!(in_guest(), "this test must not run on the host; run it with scripts/test-kernels");
        Self(())
    }

    /// Changes a kernel setting, such as `fs/fanotify/max_user_marks`, until the result is dropped. Needs root.
    pub fn sysctl(&self, name: &str, value: impl ToString) -> Sysctl {
        let path = Path::new("/proc/sys").join(name);
        let previous = fs::read_to_string(&path).unwrap();
        fs::write(&path, value.to_string()).unwrap();
        Sysctl { path, previous }
    }
}

/// Restores a kernel setting when dropped.
#[must_use]
#[derive(Debug)]
pub struct Sysctl {
    path: PathBuf,
    previous: String,
}

impl Drop for Sysctl {
    fn drop(&mut self) {
        fs::write(&self.path, &self.previous).unwrap();
    }
}

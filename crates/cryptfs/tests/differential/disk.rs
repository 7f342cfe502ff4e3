//! An ext4 image in memory, which can be filled to the block, and copied as a power cut would leave it.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::sleep;
use std::time::Duration;

use nix::sys::quota::{Dqblk, QuotaType, QuotaValidFlags, quotactl_set};
use rustix::fs::{FallocateFlags, fallocate, major, minor, syncfs};
use test_support::{Guest, Run, Sandbox, User, chmod, require_tool, scaled, short_or_full};

const BLOCK: u64 = 4096;

pub struct Disk<'a> {
    sandbox: &'a Sandbox,
    image: PathBuf,
    pub root: PathBuf,
}

fn size() -> u64 {
    short_or_full(32, 512) << 20
}

impl<'a> Disk<'a> {
    pub fn new(sandbox: &'a Sandbox) -> Self {
        Self::make(sandbox, &[], "")
    }

    /// A disk of which `user` may take half. The stock kernels have the module for that.
    pub fn with_quota(sandbox: &'a Sandbox, _: &Guest, user: &User) -> Self {
        let disk = Self::make(sandbox, &["-O", "quota"], ",usrquota");
        let mut limits = Dqblk::default();
        limits.set_blocks_hard_limit(size() / 2 / 1024);
        let device = PathBuf::from("/dev").join(disk.in_sysfs().canonicalize().unwrap().file_name().unwrap());
        quotactl_set(QuotaType::USRQUOTA, &device, user.uid as i32, &limits, QuotaValidFlags::QIF_BLIMITS)
            .unwrap();
        disk
    }

    fn make(sandbox: &'a Sandbox, features: &[&str], options: &str) -> Self {
        let image = sandbox.tmpfs("images", 1024).join("disk");
        File::create_new(&image).unwrap().set_len(size()).unwrap();
        let mut mkfs = sandbox.command(require_tool("mkfs.ext4"));
        mkfs.args(["-q", "-b", "4096", "-I", "256", "-m", "0", "-E", "lazy_itable_init=0"]);
        mkfs.args(features).arg(&image).succeeds();
        // The journal commits only when a test or a program asks for that.
        let disk = Self::mount(sandbox, image, &format!("loop,commit=3600{options}"));
        chmod(&disk.root, 0o777);
        disk
    }

    fn mount(sandbox: &'a Sandbox, image: PathBuf, options: &str) -> Self {
        let root = sandbox.folder(image.file_name().unwrap());
        sandbox.command("mount").args(["-o", options]).arg(&image).arg(&root).succeeds();
        Self { sandbox, image, root }
    }

    fn in_sysfs(&self) -> PathBuf {
        let device = fs::metadata(&self.root).unwrap().dev();
        format!("/sys/dev/block/{}:{}", major(device), minor(device)).into()
    }

    pub fn sync(&self) {
        syncfs(File::open(&self.root).unwrap()).unwrap();
    }

    /// Runs `work` while the calling user has room for only so many blocks.
    pub fn with_room<T>(&self, blocks: u64, work: impl FnOnce() -> T) -> T {
        // ext4 frees blocks when the journal commits.
        self.sync();
        let filler = File::create(self.root.join("filler")).unwrap();
        let len = || filler.metadata().unwrap().len();
        for step in [size(), 1 << 20, 16 * BLOCK, BLOCK] {
            while fallocate(&filler, FallocateFlags::empty(), len(), step).is_ok() {}
        }
        filler.set_len(len() - blocks * BLOCK).unwrap();
        self.sync();
        let result = work();
        filler.set_len(0).unwrap();
        result
    }

    /// Commits the journal, as ext4 does every five seconds. That stores names, sizes and times, and none of the data
    /// that waits for its blocks.
    pub fn commit_journal(&self) {
        // The last `close` of a file can start its writeback, and a view hears of that one late.
        sleep(scaled(Duration::from_millis(200)));
        let file = File::create(self.root.join("commit")).unwrap();
        file.write_all_at(b"now", 0).and_then(|()| file.sync_all()).unwrap();
    }

    /// Mounts a copy of what has reached the device.
    pub fn after_power_cut(&self) -> Self {
        static CUTS: AtomicUsize = AtomicUsize::new(1);
        let copy = self.image.with_file_name(format!("cut-{}", CUTS.fetch_add(1, Ordering::Relaxed)));
        let counters = |name| fs::read_to_string(self.in_sysfs().join(name)).unwrap();
        // A copy that a write overtakes shows a state that the device was never in.
        loop {
            let before = counters("stat");
            let was_idle = counters("inflight").split_whitespace().all(|count| count == "0");
            self.sandbox.command("cp").arg("--sparse=always").arg(&self.image).arg(&copy).succeeds();
            if was_idle && counters("stat") == before {
                return Self::mount(self.sandbox, copy, "loop");
            }
        }
    }
}

impl Drop for Disk<'_> {
    fn drop(&mut self) {
        // The sandbox clears whatever is left.
        let _ = rustix::mount::unmount(&self.root, rustix::mount::UnmountFlags::DETACH);
        let _ = fs::remove_file(&self.image);
    }
}

//! What the workers and their test share, outside the view.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use test_support::{MIB, noise, open_rw};

/// Every byte that a worker writes is cut from this much noise, which is cheap in a debug build too.
pub const NOISE_LEN: usize = 4 * MIB;
/// Each worker's line of the progress file.
const LINE: usize = 32;

pub struct SharedState {
    folder: PathBuf,
    progress: File,
    pub noise_file: File,
    pub noise: Vec<u8>,
}

impl SharedState {
    pub fn create(folder: &Path, seed: u64) -> Self {
        fs::write(folder.join("noise"), noise(seed, NOISE_LEN)).unwrap();
        Self::open(folder)
    }

    pub fn open(folder: &Path) -> Self {
        Self {
            folder: folder.to_owned(),
            progress: open_rw(folder.join("progress")),
            noise_file: File::open(folder.join("noise")).unwrap(),
            noise: fs::read(folder.join("noise")).unwrap(),
        }
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Notes that a worker begins its step number `count`.
    pub fn report(&self, worker: usize, count: u64, step: &str) {
        let line = format!("{count:<12} {step:<18.18}\n");
        self.progress.write_all_at(line.as_bytes(), (worker * LINE) as u64).unwrap();
    }

    /// How many steps a worker has begun, and the name of the last.
    pub fn progress(&self, worker: usize) -> (u64, String) {
        let mut line = [0; LINE];
        self.progress.read_at(&mut line, (worker * LINE) as u64).unwrap();
        let line = String::from_utf8_lossy(&line);
        let (count, step) = line.split_once(' ').unwrap_or_default();
        (count.parse().unwrap_or(0), step.trim().to_owned())
    }

    /// Set before the daemon is signalled. An error at any other time is a fault.
    pub fn set_daemon_ending(&self, is_ending: bool) {
        let flag = self.folder.join("daemon-ending");
        if is_ending { fs::write(flag, "") } else { fs::remove_file(flag) }.unwrap();
    }

    pub fn is_daemon_ending(&self) -> bool {
        self.folder.join("daemon-ending").exists()
    }
}

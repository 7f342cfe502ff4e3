//! Two copies of one volume, as on two machines with a sync tool between them.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use test_support::*;

pub struct Twins {
    /// The view under test. Its lower folder is changed from outside.
    pub near: View,
    /// Where the stored files for those changes are made.
    pub far: View,
    /// `FILE`, relative to either lower folder.
    stored: PathBuf,
}

impl Twins {
    pub const FILE: &str = "folder/file";
    pub const LEN: usize = 5 * PAGE + 100;

    /// What `FILE` holds at first.
    pub fn original() -> Vec<u8> {
        noise(1, Self::LEN)
    }

    /// Both copies hold `FILE`, and the kernel has cached all there is to know of the near one.
    pub fn with_file(sandbox: &Sandbox, near_options: &str) -> Self {
        let far = sandbox.volume("far").mount("");
        fs::create_dir(far.join("folder")).unwrap();
        let stored = added_by(far.lower(), || write_synced(far.join(Self::FILE), Self::original())).remove(0);
        let near = far.volume().copy_to("near").mount(near_options);
        for _ in 0..2 {
            assert_eq!(walk(&near), ["folder", Self::FILE].map(Path::new));
            assert_holds(near.join(Self::FILE), Self::original());
        }
        Self { near, far, stored }
    }

    /// Where the near copy stores `FILE`.
    pub fn near_stored(&self) -> PathBuf {
        self.near.lower().join(&self.stored)
    }

    /// Where the far copy stores `FILE`.
    pub fn far_stored(&self) -> PathBuf {
        self.far.lower().join(&self.stored)
    }

    /// Makes new entries in the far view and copies them into the near lower folder.
    pub fn add(&self, change: impl FnOnce(&Path)) -> Vec<PathBuf> {
        let added = added_by(self.far.lower(), || change(&self.far));
        self.copy(&added);
        added
    }

    /// Copies stored entries from far to near, in the order given.
    pub fn copy(&self, stored: &[PathBuf]) {
        for path in stored {
            let (from, to) = (self.far.lower().join(path), self.near.lower().join(path));
            if from.is_dir() {
                fs::create_dir(to).unwrap();
            } else {
                fs::copy(from, to).unwrap();
            }
        }
    }

    /// Brings `FILE` over into the same inode, as `rsync --inplace` does.
    pub fn copy_in_place(&self) {
        let bytes = fs::read(self.far_stored()).unwrap();
        let mut file = open_rw(self.near_stored());
        file.write_all(&bytes).unwrap();
        file.set_len(bytes.len() as u64).unwrap();
    }

    /// Brings `FILE` over through a temporary name, as most sync tools do.
    pub fn copy_by_rename(&self) {
        let temporary = self.near_stored().with_file_name(".incoming");
        fs::copy(self.far_stored(), &temporary).unwrap();
        fs::rename(temporary, self.near_stored()).unwrap();
    }

    /// Waits for the near view to show `expected` at `path`. The size is looked at first and by
    /// itself, since opening a file would make the daemon check it.
    #[track_caller]
    pub fn await_contents(&self, path: &str, expected: &[u8]) {
        let path = self.near.join(path);
        eventually_eq(|| fs::metadata(&path).ok().map(|it| it.len()), Some(expected.len() as u64));
        eventually("the new contents show", || fs::read(&path).is_ok_and(|it| it == expected));
    }
}

//! Loops over many files.

use std::fs::{self, File};
use std::io::{Read, Result, Write};
use std::path::{Path, PathBuf};

use crate::calls::list_xattrs;
use crate::{Figures, ensure, timed};

const FOLDERS_PER_FOLDER: u64 = 100;

/// Numbered files in two levels of folders, or all in `root` if `per_folder` is 0.
pub struct Tree<'a> {
    pub root: &'a Path,
    pub files: u64,
    pub per_folder: u64,
}

impl Tree<'_> {
    fn folder(&self, file: u64) -> PathBuf {
        match file.checked_div(self.per_folder) {
            Some(n) => self.root.join(format!("{}/{}", n / FOLDERS_PER_FOLDER, n % FOLDERS_PER_FOLDER)),
            None => self.root.into(),
        }
    }

    fn path(&self, file: u64) -> PathBuf {
        self.folder(file).join(format!("file-{file:07}.dat"))
    }

    pub fn create(&self, size: u64, record: u64) -> Result<Figures> {
        let mut buffer = noise(record);
        fs::create_dir_all(self.root)?;
        timed(|| {
            for number in 0..self.files {
                if number.checked_rem(self.per_folder) == Some(0) {
                    fs::create_dir_all(self.folder(number))?;
                }
                let mut file = File::create_new(self.path(number))?;
                for index in 0..size / record {
                    buffer[..8].copy_from_slice(&stamp(number, index));
                    file.write_all(&buffer)?;
                }
            }
            Ok(self.files)
        })
    }

    pub fn read(&self, size: u64, record: u64) -> Result<Figures> {
        let mut buffer = noise(record);
        timed(|| {
            for number in 0..self.files {
                let mut file = File::open(self.path(number))?;
                for index in 0..size / record {
                    file.read_exact(&mut buffer)?;
                    ensure(buffer[..8] == stamp(number, index), "a record is not the one that was written")?;
                }
                ensure(file.read(&mut buffer)? == 0, "a file is too long")?;
            }
            Ok(self.files)
        })
    }

    /// Looks at every `step`th file by name, without listing a folder.
    pub fn sample(&self, step: u64) -> Result<u64> {
        (0..self.files).step_by(step as usize).map(|number| fs::metadata(self.path(number)).map(|_| 1)).sum()
    }
}

fn stamp(file: u64, record: u64) -> [u8; 8] {
    (!(file << 32 | record)).to_le_bytes()
}

/// A layer might store zeros as a hole.
pub fn noise(length: u64) -> Vec<u8> {
    let mut state = 1_u64;
    let next = |_| {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (state >> 56) as u8
    };
    (0..length).map(next).collect()
}

/// Counts the names in one folder.
pub fn list(folder: &Path) -> Result<u64> {
    fs::read_dir(folder)?.map(|entry| entry.map(|_| 1)).sum()
}

/// Makes the calls of `ls -lR` in coreutils 9.4 and later, and counts the regular files.
///
/// Each name gets a `statx` and an `llistxattr`, both by its path. Subfolders follow once their parent is done.
pub fn list_long(folder: &Path) -> Result<u64> {
    let (mut files, mut subfolders) = (0, Vec::new());
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        let status = fs::symlink_metadata(&path)?;
        list_xattrs(&path)?;
        files += u64::from(status.is_file());
        if status.is_dir() {
            subfolders.push(path);
        }
    }
    subfolders.sort_unstable();
    subfolders.iter().try_fold(files, |files, subfolder| Ok(files + list_long(subfolder)?))
}

/// Calls `stat` on everything below `folder`, and counts the regular files.
pub fn walk(folder: &Path) -> Result<u64> {
    let mut files = 0;
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let status = entry.metadata()?;
        files += if status.is_dir() { walk(&entry.path())? } else { status.is_file().into() };
    }
    Ok(files)
}

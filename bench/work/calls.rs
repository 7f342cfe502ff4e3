//! Single system calls, timed without the `open` before them.

use std::ffi::{CString, c_char, c_int};
use std::fs::File;
use std::io::{Error, ErrorKind, Result};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::Path;

use crate::files::noise;
use crate::{Figures, ensure, timed};

const PAGE: u64 = 4096;
const SEEK_DATA: c_int = 3;
const SEEK_HOLE: c_int = 4;
const ENXIO: i32 = 6;

unsafe extern "C" {
    safe fn syncfs(fd: c_int) -> c_int;
    safe fn lseek64(fd: c_int, offset: i64, whence: c_int) -> i64;
    fn llistxattr(path: *const c_char, names: *mut u8, size: usize) -> isize;
}

fn checked(result: impl Into<i64>) -> Result<u64> {
    u64::try_from(result.into()).map_err(|_| Error::last_os_error())
}

pub fn sync_file_system(path: &Path) -> Result<Figures> {
    let folder = File::open(path)?;
    timed(|| checked(syncfs(folder.as_raw_fd())))
}

/// Asks for the names of a file's xattrs, and discards them. Like `ls`, it accepts that there is no support.
pub fn list_xattrs(path: &Path) -> Result<()> {
    let (path, mut names) = (CString::new(path.as_os_str().as_bytes())?, [0; 1024]);
    // SAFETY: The path ends in a NUL byte, and the size is that of the buffer.
    let length = unsafe { llistxattr(path.as_ptr(), names.as_mut_ptr(), names.len()) };
    match checked(length as i64) {
        Err(error) if error.kind() != ErrorKind::Unsupported => Err(error),
        _ => Ok(()),
    }
}

/// Counts the file's bytes.
pub fn truncate(path: &Path, size: u64) -> Result<Figures> {
    let file = File::create_new(path)?;
    timed(|| {
        file.set_len(size)?;
        file.sync_all()?;
        Ok(file.metadata()?.len())
    })
}

/// Counts the file's bytes.
pub fn write_end(path: &Path, size: u64) -> Result<Figures> {
    let (file, page) = (File::options().write(true).open(path)?, noise(PAGE));
    timed(|| {
        file.write_all_at(&page, size - PAGE)?;
        file.sync_all()?;
        Ok(file.metadata()?.len())
    })
}

/// Counts the bytes outside holes.
pub fn seek_data(path: &Path) -> Result<Figures> {
    let file = File::open(path)?;
    let seek = |offset: u64, whence| checked(lseek64(file.as_raw_fd(), offset as i64, whence));
    timed(|| {
        let (mut end, mut bytes) = (0, 0);
        loop {
            let start = match seek(end, SEEK_DATA) {
                Err(error) if error.raw_os_error() == Some(ENXIO) => return Ok(bytes),
                result => result?,
            };
            end = seek(start, SEEK_HOLE)?;
            bytes += end - start;
        }
    })
}

pub fn read_hole(path: &Path, offset: u64) -> Result<Figures> {
    let (file, mut page) = (File::open(path)?, noise(PAGE));
    let figures = timed(|| file.read_exact_at(&mut page, offset).map(|()| 1))?;
    ensure(page.iter().all(|&byte| byte == 0), "a hole does not read as zeros")?;
    Ok(figures)
}

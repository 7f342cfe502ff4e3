//! Finds the files that blocks of an image belong to, with `debugfs`.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use cryptfs_tools::check::InnerFiles;

use super::BLOCK_SIZE;
use super::program::{IMAGE_PATH, Report, program};
use crate::diagnostic::Result;

/// The owners of at most this many damaged blocks are looked up. Their numbers must fit into one argument.
const MAX_LOOKED_UP: usize = 8192;
const ROOT_INODE: u64 = 2;

/// The files and folders that hold any of these bytes of the image.
pub fn files_at(image: &File, ranges: &[Range<u64>]) -> Result<InnerFiles> {
    let mut blocks = ranges.iter().flat_map(|bytes| bytes.start / BLOCK_SIZE..bytes.end.div_ceil(BLOCK_SIZE));
    let (owners, has_all_owners) = look_up("icheck", blocks.by_ref().take(MAX_LOOKED_UP), image)?;
    let inodes = BTreeSet::from_iter(owners.iter().filter_map(|inode| inode.to_str()?.parse().ok()));
    let (names, has_all_names) = look_up("ncheck", inodes.iter().copied(), image)?;
    let in_view = |name: &OsString| Path::new(name).components().skip(1).collect::<PathBuf>();
    let root = inodes.contains(&ROOT_INODE).then(|| ".".into());
    let paths = names.iter().map(in_view).filter(|path| path.components().next().is_some()).chain(root);
    let is_complete = has_all_owners && has_all_names && blocks.next().is_none();
    Ok(InnerFiles { paths: BTreeSet::from_iter(paths).into_iter().collect(), is_complete })
}

/// The second column of the table that a `request` of `debugfs` prints for these numbers, and whether it met no error.
fn look_up(request: &str, numbers: impl Iterator<Item = u64>, image: &File) -> Result<(Vec<OsString>, bool)> {
    let numbers = String::from_iter(numbers.map(|number| format!(" {number}")));
    if numbers.is_empty() {
        return Ok((Vec::new(), true));
    }
    // With -c it does without the bitmaps, which may be what is damaged.
    let report =
        Report::of(program("debugfs").args(["-c", "-R", &format!("{request}{numbers}"), IMAGE_PATH]), image)?;
    let rows = report.stdout.split(|&byte| byte == b'\n').skip(1);
    let column = rows.filter_map(|row| row.splitn(2, |&byte| byte == b'\t').nth(1));
    let has_failed = report.stdout.is_empty() || String::from_utf8_lossy(&report.stderr).contains(request);
    Ok((column.map(|value| OsStr::from_bytes(value).into()).collect(), !has_failed))
}

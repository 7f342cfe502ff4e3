//! Recognising a volume that has no config in its folder.

use std::fs::File;
use std::io::Result;

use cryptfs_format::gocryptfs::name::{FOLDER_IV_FILE, Shape};
use rustix::fs::{FileType, OFlags};

use super::stroll::{Seen, Stroll};
use super::{file_id, names};
use crate::disk;
use crate::entries::Kind;

/// How many entries are looked at.
const SAMPLE: usize = 200;

/// With plain or deterministic names, only the files' headers show it.
pub fn seems_stored(root: &File) -> bool {
    if disk::exists(root, FOLDER_IV_FILE.as_bytes()).unwrap_or(false) {
        return true;
    }
    let (mut with_header, mut without) = (0, 0);
    for seen in Stroll::new(root).take(SAMPLE).flatten() {
        if Shape::of(&seen.name) == Shape::Long {
            return true;
        }
        match has_header(&seen) {
            // One native file in 65,536 begins like a header, and its name then speaks against it.
            Ok(Some(true)) if Kind::of(&seen.name) != Kind::Stored || names::is_encrypted(&seen.name) => {
                with_header += 1
            }
            Ok(Some(false)) if !names::is_reserved(&seen.name) => without += 1,
            _ => {}
        }
    }
    with_header > without
}

fn has_header(Seen { dir, name, stat }: &Seen) -> Result<Option<bool>> {
    if disk::kind(stat) != FileType::RegularFile || stat.st_size == 0 {
        return Ok(None);
    }
    let file = disk::open_file(dir, name, OFlags::RDONLY)?;
    Ok(Some(file_id(&file)?.is_some()))
}

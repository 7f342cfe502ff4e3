//! Storage that is damaged, full or failing. `docs/durability.md` says what must hold.

mod after_crash;
mod damage;
mod failing_calls;
mod full_disk;
mod incomplete;
mod lost_writes;
mod no_room;
mod replaced_lower;
mod strict;
mod vanishing;

use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use rustix::fs::OFlags;
use rustix::io::Errno;
use test_support::*;

const STORED_PAGE: usize = 4096;

fn stored_page(stored: &Path, index: usize) -> Vec<u8> {
    let mut page = vec![0; STORED_PAGE];
    open_rw(stored).read_exact_at(&mut page, (index * STORED_PAGE) as u64).unwrap();
    page
}

fn put_page(stored: &Path, index: usize, page: &[u8]) {
    open_rw(stored).write_all_at(page, (index * STORED_PAGE) as u64).unwrap();
}

/// Reads exactly this range, and not the kernel's pages around it.
fn read_uncached(path: &Path, range: Range<usize>) -> std::io::Result<Vec<u8>> {
    let mut bytes = vec![0; range.len()];
    open(path, OFlags::RDONLY | OFlags::DIRECT)?.read_exact_at(&mut bytes, range.start as u64)?;
    Ok(bytes)
}

/// The pages that give `EIO`. All others must hold what is `expected`.
#[track_caller]
fn failing_pages(path: &Path, expected: &[u8]) -> Vec<usize> {
    let mut failing = Vec::new();
    for (index, expected) in expected.chunks(PAGE).enumerate() {
        match read_uncached(path, index * PAGE..index * PAGE + expected.len()) {
            Ok(found) => assert_same(&found, expected, (path, index)),
            error => {
                assert_fails(error, Errno::IO);
                failing.push(index);
            }
        }
    }
    failing
}

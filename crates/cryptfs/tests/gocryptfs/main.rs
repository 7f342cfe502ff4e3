//! Volumes of gocryptfs, against the real program. `GOCRYPTFS=/path/to/gocryptfs` picks another release.

#[expect(dead_code, unused_macros, reason = "the tests through mounts use the rest")]
#[path = "../mount/common.rs"]
mod common;
mod snapshot;
mod work;

mod damage;
mod exchange;
mod full_disk;
mod limits;
mod outside;
mod suites;

/// The clear bytes in one stored block.
const BLOCK: usize = 4096;

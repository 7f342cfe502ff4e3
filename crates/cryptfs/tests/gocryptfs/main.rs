//! Volumes of gocryptfs, against the real program. `GOCRYPTFS=/path/to/gocryptfs` picks another release.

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

//! A full disk stops a write inside a block, and no block may stay torn.

use std::fs::{self, File};
use std::io::{Result, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use cryptfs_format::gocryptfs::config::Config;
use cryptfs_layers::Gocryptfs;
use rustix::io::Errno;
use test_support::*;
use wrapfs::internal::{Driver, DriverFile};

use crate::BLOCK;

#[derive(Clone, Copy, Debug)]
enum Change {
    Write { at: usize, len: usize },
    Resize(usize),
}

impl Change {
    fn make(self, file: &DriverFile<'_, Gocryptfs>) -> Result<()> {
        match self {
            Self::Write { at, len } => file.write(&noise(at as u64, len), at as u64),
            Self::Resize(size) => file.set_size(size as u64),
        }
    }

    fn applied_to(self, mut bytes: Vec<u8>) -> Vec<u8> {
        match self {
            Self::Write { at, len } => {
                bytes.resize(bytes.len().max(at + len), 0);
                bytes[at..][..len].copy_from_slice(&noise(at as u64, len));
            }
            Self::Resize(size) => bytes.resize(size, 0),
        }
        bytes
    }
}

/// What makes a file, and what is tried on it when the disk is full.
const CASES: [(&[Change], Change); 10] = {
    use Change::{Resize, Write};
    const RAGGED: &[Change] = &[Write { at: 0, len: BLOCK + 100 }];
    const SPARSE: &[Change] = &[Write { at: 0, len: BLOCK }, Write { at: 9 * BLOCK, len: 100 }];
    [
        (&[], Write { at: 0, len: 3 * BLOCK }),
        (&[], Write { at: 5 * BLOCK, len: BLOCK }),
        (RAGGED, Write { at: BLOCK + 100, len: 3 * BLOCK }),
        (RAGGED, Write { at: 50, len: 3 * BLOCK }),
        (RAGGED, Write { at: 9 * BLOCK, len: BLOCK }),
        (RAGGED, Resize(7 * BLOCK + 4000)),
        (SPARSE, Write { at: 0, len: 4 * BLOCK }),
        (SPARSE, Write { at: 4 * BLOCK + 9, len: 1 }),
        (SPARSE, Write { at: 7 * BLOCK, len: 4 * BLOCK }),
        (SPARSE, Resize(4 * BLOCK + 4090)),
    ]
};

/// Takes all of the disk but a few pages.
fn leave_free(filler: &File, pages: u64) {
    let mut size = filler.metadata().unwrap().len();
    while filler.write_all_at(&[1; 4096], size).is_ok() {
        size += 4096;
    }
    filler.set_len(size - pages * 4096).unwrap();
}

/// Without a mount, so that each change reaches the layer as it is and gets its own answer.
fn try_each_case(sandbox: &Sandbox, disk: &Path) {
    let volume = sandbox.gocryptfs_volume(disk.join("lower"), "-plaintextnames");
    let config = Config::parse(&fs::read(volume.lower().join("gocryptfs.conf")).unwrap()).unwrap();
    let layer = Gocryptfs::new(&config.unlock(PASSPHRASE.as_bytes()).unwrap());
    let (driver, filler) = (Driver::new(layer, volume.lower(), false).unwrap(), open_rw(disk.join("filler")));
    for (number, (preparation, change)) in CASES.into_iter().enumerate() {
        let mut failures = 0;
        for free in 0..3 {
            let name = format!("{number}-{free}");
            filler.set_len(filler.metadata().unwrap().len().saturating_sub(128 << 10)).unwrap();
            let file = driver.create(&name).unwrap();
            preparation.iter().for_each(|step| step.make(&file).unwrap());
            let old = preparation.iter().fold(Vec::new(), |bytes, step| step.applied_to(bytes));
            let new = change.applied_to(old.clone());
            leave_free(&filler, free);
            let outcome = errno(change.make(&file));
            drop(file);

            let what = format!("{change:?} of case {number} with {free} pages free");
            let found = driver.open(&name).unwrap().read(0..MIB as u64).expect(&what);
            if outcome.is_none() {
                assert_same(&found, &new, what);
                continue;
            }
            failures += 1;
            assert_eq!(outcome, Some(Errno::NOSPC), "{what}");
            assert!((old.len().min(new.len())..=old.len()).contains(&found.len()), "{what}");
            for (at, block) in (0..).step_by(BLOCK).zip(found.chunks(BLOCK)) {
                assert!(old[at..].starts_with(block) || new[at..].starts_with(block), "{what}: at {at}");
            }
        }
        // Cutting a file makes room by itself.
        assert!(failures > 0 || matches!(change, Change::Resize(_)), "case {number} never met a full disk");
    }
    volume.assert_fsck_is_clean();
}

#[test]
fn no_block_is_torn_on_a_full_tmpfs() {
    run(|sandbox| try_each_case(sandbox, &sandbox.tmpfs("disk", 2)));
}

#[test]
fn no_block_is_torn_on_a_full_ext4() {
    run(|sandbox| try_each_case(sandbox, &sandbox.ext4("disk", 8)));
}

#[test]
fn a_view_reports_a_full_disk_and_leaves_nothing_half_made() {
    run(|sandbox| {
        let disk = sandbox.tmpfs("disk", 2);
        let volume = sandbox.gocryptfs_volume(disk.join("lower"), "");
        let (view, old) = (volume.for_cryptfs().mount(""), noise(1, BLOCK + 100));
        write_synced(view.join("log"), &old);
        let before = walk(volume.lower());
        leave_free(&open_rw(disk.join("filler")), 0);

        let mut log = File::options().append(true).open(view.join("log")).unwrap();
        assert_fails(log.write_all(&noise(2, MIB)).and_then(|()| log.sync_all()), Errno::NOSPC);
        assert_fails(fs::create_dir(view.join("folder")), Errno::NOSPC);
        assert_fails(File::create(view.join("n".repeat(255))), Errno::NOSPC);
        assert_fails(fs::rename(view.join("log"), view.join("n".repeat(255))), Errno::NOSPC);
        drop((log, view));

        assert_eq!(walk(volume.lower()), before);
        volume.assert_fsck_is_clean();
        assert!(fs::read(volume.mount_with_gocryptfs().join("log")).unwrap().starts_with(&old));
    });
}

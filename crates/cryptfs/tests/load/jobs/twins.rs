//! Many write to the same few files, and each file has a plain twin that gets the same changes.
//!
//! A worker locks only the bytes that it touches, and on the twin. So neighbours meet inside pages
//! and at the file's end, yet every byte has exactly one right value: a lost write or a false zero
//! shows. The view is changed first, so it is never shorter than its twin in a locked range.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use nix::fcntl::{FcntlArg, fcntl};
use rustix::fs::OFlags;
use test_support::{MIB, PAGE, open, open_rw, path_of};

use super::{Job, long};
use crate::files;
use crate::worker::{WorkResult, Worker, WorkerError, ensure};

/// How far writes reach in each file. The last takes requests of the largest size.
const LIMITS: [usize; 4] = [4 * PAGE, 16 * PAGE, 100 * PAGE, 2 * MIB];
const NO_END: usize = 1 << 40;

#[derive(Clone, Copy, Debug)]
enum Step {
    Write,
    WriteMapped,
    WriteDirect,
    Append,
    Read,
    ReadDirect,
    Resize,
    Punch,
    Seek,
    Sync,
}

pub struct Twins;

struct Pair {
    file: File,
    twin: File,
    limit: usize,
}

impl Job for Twins {
    fn step(&mut self, worker: &mut Worker) -> WorkResult {
        let index = [0, 0, 1, 1, 1, 2, 2, 3][worker.rng.usize(..8)];
        let mut pair = Pair::open(index, worker)?;
        if worker.rng.u8(..4) == 0 {
            worker.begin("Link");
            let link = long(&worker.number.to_string());
            // The kernel can count one link too few if a `stat` meets an `unlink`, and then takes the
            // file for deleted. The next `stat` puts that right.
            while let Err(error) = fs::hard_link(index.to_string(), &link) {
                if error.kind() != ErrorKind::NotFound {
                    return Err(error.into());
                }
                fs::metadata(index.to_string())?;
            }
            pair.file = open(&link, OFlags::RDWR)?;
            fs::remove_file(link)?;
        }
        (0..4).try_for_each(|_| pair.step(worker))
    }

    fn check(&mut self, worker: &mut Worker) -> WorkResult {
        let Pair { file, twin, .. } = Pair::open(worker.number % LIMITS.len(), worker)?;
        let (found, expected) = (files::read_stored(&file)?, files::read_stored(&twin)?);
        ensure(found.len() == expected.len(), || format!("size {}, not {}", found.len(), expected.len()))?;
        compare(found, expected, 0)
    }
}

impl Pair {
    fn open(index: usize, worker: &Worker) -> WorkResult<Self> {
        let file = open(index.to_string(), OFlags::RDWR | OFlags::CREATE)?;
        Ok(Self {
            file,
            twin: open_rw(worker.shared.folder().join(format!("twin-{index}"))),
            limit: LIMITS[index],
        })
    }

    fn step(&self, worker: &mut Worker) -> WorkResult {
        use Step::*;
        #[rustfmt::skip]
        let step = worker.choose(&[
            (12, Write), (5, WriteMapped), (1, WriteDirect), (2, Append), (10, Read), (2, ReadDirect),
            (3, Resize), (2, Punch), (2, Seek), (1, Sync),
        ]);
        let range = files::range(&mut worker.rng, self.limit);
        let (range, locked) = match step {
            Write | WriteMapped | Read | Sync => (range.clone(), range),
            ReadDirect => (files::whole_blocks(&range), files::whole_blocks(&range)),
            Resize | Seek => (range.clone(), range.start..NO_END),
            // FUSE does not hold up mappings during a punch, so a neighbour's write through one can
            // send the punched part of its page again.
            Punch => (range.clone(), files::whole_blocks(&range)),
            // No file system keeps a direct write coherent with a neighbour's readahead.
            WriteDirect => (files::whole_blocks(&range), 0..NO_END),
            Append => (0..range.len().min(PAGE), 0..NO_END),
        };
        self.lock(libc::F_WRLCK, &locked);
        let outcome = self.apply(step, range, worker);
        self.lock(libc::F_UNLCK, &locked);
        outcome
    }

    fn apply(&self, step: Step, range: Range<usize>, worker: &mut Worker) -> WorkResult {
        let Self { file, twin, .. } = self;
        let source = worker.fresh_noise(range.len());
        let (bytes, start) = (&worker.shared.noise[source..][..range.len()], range.start);
        match step {
            Step::Write => [file, twin].iter().try_for_each(|it| it.write_all_at(bytes, start as u64))?,
            Step::WriteMapped if range.end > files::len(twin)? => {}
            Step::WriteMapped => {
                files::write_mapped(file, range, &worker.shared, source)?;
                twin.write_all_at(bytes, start as u64)?;
            }
            Step::WriteDirect => {
                files::write_direct(file, bytes, start)?;
                twin.write_all_at(bytes, start as u64)?;
            }
            Step::Append => {
                for it in [file, twin] {
                    open(path_of(it), OFlags::WRONLY | OFlags::APPEND)?.write_all(bytes)?;
                }
            }
            Step::Read => {
                files::evict(file)?;
                compare(files::read(file, range.clone())?, files::read(twin, range)?, start)?;
            }
            Step::ReadDirect => {
                compare(files::read_direct(file, range.clone())?, files::read(twin, range)?, start)?
            }
            Step::Resize => {
                // Below the locked range, others may be lengthening either file.
                let (found, expected) = (files::len(file)?.max(start), files::len(twin)?.max(start));
                ensure(found == expected, || format!("size {found}, not {expected}"))?;
                [file, twin].iter().try_for_each(|it| it.set_len(start as u64))?;
            }
            Step::Punch => [file, twin].iter().try_for_each(|it| files::punch(it, &range))?,
            Step::Seek => {
                let data = files::seek_data(file, start)?;
                let skipped = files::read(twin, start..data.unwrap_or(files::len(twin)?))?;
                let missed = files::first_stray(&skipped, &[], 0).map(|at| start + at);
                ensure(missed.is_none(), || format!("a seek from {start} to {data:?} missed {missed:?}"))?;
            }
            Step::Sync => file.sync_data()?,
        }
        Ok(())
    }

    fn lock(&self, kind: i32, range: &Range<usize>) {
        let (l_start, l_len) = (range.start as i64, range.len() as i64);
        let lock = libc::flock { l_type: kind as _, l_whence: libc::SEEK_SET as _, l_start, l_len, l_pid: 0 };
        fcntl(&self.twin, FcntlArg::F_OFD_SETLKW(&lock)).unwrap();
    }
}

/// Somebody else may be moving the end of the file across these bytes, so zeros count as absent.
fn compare(mut found: Vec<u8>, mut expected: Vec<u8>, offset: usize) -> WorkResult {
    let len = found.len().max(expected.len());
    found.resize(len, 0);
    expected.resize(len, 0);
    let Some(at) = files::first_stray(&found, &[&expected], len) else { return Ok(()) };
    let count = found.iter().zip(&expected).filter(|(found, expected)| found != expected).count();
    let (place, found, expected) = (offset + at, found[at], expected[at]);
    Err(WorkerError::Wrong(format!(
        "wrong byte at {place}: {found}, not {expected} ({count} differ in {offset}+{len})"
    )))
}

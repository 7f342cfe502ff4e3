//! Keeps a thread of the daemon inside a FUSE notification. At an `lseek` the daemon has the kernel write back the
//! file's dirty pages, which then come one by one.

use rustix::fs::OFlags;
use test_support::{MIB, open};

use super::Job;
use crate::files;
use crate::worker::{WorkResult, Worker, ensure};

pub struct Seeker;

impl Job for Seeker {
    fn step(&mut self, worker: &mut Worker) -> WorkResult {
        worker.begin("Seek");
        let file = open(worker.number.to_string(), OFlags::RDWR | OFlags::CREATE | OFlags::TRUNC)?;
        file.set_len(MIB as u64)?;
        let _mapping = files::mapped_with(&file, 0..MIB, &worker.shared, 0)?;
        let data = files::seek_data(&file, 0)?;
        ensure(data == Some(0), || format!("the data of a new file begins at {data:?}"))
    }

    fn check(&mut self, worker: &mut Worker) -> WorkResult {
        let found = files::read_stored(&test_support::open_rw(worker.number.to_string()))?;
        let stray = files::first_stray(&found, &[&worker.shared.noise], 0);
        ensure(stray.is_none(), || format!("wrong byte at {stray:?}"))
    }
}

//! Keeps the daemon inside a notice. At a seek it asks the kernel for the file's dirty pages, which
//! then come one by one.

use rustix::fs::OFlags;
use test_support::{MIB, open};

use super::Job;
use crate::files;
use crate::worker::{Outcome, Worker, ensure};

pub struct Seeker;

impl Job for Seeker {
    fn step(&mut self, worker: &mut Worker) -> Outcome {
        worker.begin("Seek");
        let file = open(worker.number.to_string(), OFlags::RDWR | OFlags::CREATE | OFlags::TRUNC)?;
        file.set_len(MIB as u64)?;
        let _mapping = files::mapped_with(&file, 0..MIB, &worker.board, 0)?;
        let data = files::seek_data(&file, 0)?;
        ensure(data == Some(0), || format!("the data of a new file begins at {data:?}"))
    }

    fn check(&mut self, worker: &mut Worker) -> Outcome {
        let found = files::read_stored(&test_support::open_rw(worker.number.to_string()))?;
        let stray = files::first_stray(&found, &[&worker.board.noise], 0);
        ensure(stray.is_none(), || format!("wrong byte at {stray:?}"))
    }
}

//! Keeps the daemon inside a notice. At a seek it asks the kernel for the file's dirty pages, which
//! then come one by one.

use std::fs::File;
use std::io::Write;

use super::Job;
use crate::common::MIB;
use crate::files;
use crate::worker::{Outcome, Worker, ensure};

pub struct Seeker;

impl Job for Seeker {
    fn step(&mut self, worker: &mut Worker) -> Outcome {
        worker.begin("Seek");
        let mut file = File::create(worker.number.to_string())?;
        file.write_all(&worker.board.noise[..MIB])?;
        let data = files::seek_data(&file, 0)?;
        ensure(data == Some(0), || format!("the data of a new file begins at {data:?}"))
    }

    fn check(&mut self, worker: &mut Worker) -> Outcome {
        let found = files::read_stored(&crate::common::open_rw(worker.number.to_string()))?;
        let stray = files::first_stray(&found, &[&worker.board.noise], 0);
        ensure(stray.is_none(), || format!("wrong byte at {stray:?}"))
    }
}

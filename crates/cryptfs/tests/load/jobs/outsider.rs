//! Gives stored entries the modes that they have already, as a sync tool might. The daemon hears of
//! each, and has the kernel invalidate dentries and attributes under the other workers, who must not notice.

use std::fs;
use std::io::{ErrorKind, Result};

use super::Job;
use crate::worker::{WorkResult, Worker};

pub struct Outsider;

impl Job for Outsider {
    fn step(&mut self, worker: &mut Worker) -> WorkResult {
        worker.begin("Touch");
        // Nothing else here would tell of the daemon's end.
        rustix::fs::statfs(".")?;
        match touch_down_one_path(worker) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            result => Ok(result?),
        }
    }

    fn check(&mut self, _: &mut Worker) -> WorkResult {
        Ok(())
    }
}

fn touch_down_one_path(worker: &mut Worker) -> Result<()> {
    let mut path = worker.lower.clone();
    while path.is_dir() {
        let entries = fs::read_dir(&path)?.collect::<Result<Vec<_>>>()?;
        let Some(entry) = worker.rng.choice(entries) else { break };
        path = entry.path();
        fs::set_permissions(&path, entry.metadata()?.permissions())?;
    }
    Ok(())
}

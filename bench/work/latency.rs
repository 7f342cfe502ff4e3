//! The latency of small requests while a slow one runs.
//!
//! Each small request looks up a new missing name in `ROOT/quiet`, so no cache can answer it.

use std::fs::File;
use std::io::{Result, Write};
use std::path::Path;
use std::time::{Duration, Instant};
use std::{process, thread};

use crate::files::{list, noise};
use crate::{Figures, ensure, nanoseconds, timed};

/// Without it the probe would take a core from the slow request.
const PAUSE: Duration = Duration::from_micros(200);

fn beside(root: &Path, slow: impl FnOnce() -> Result<u64> + Send) -> Result<Figures> {
    let quiet = root.join("quiet");
    ensure(!quiet.join("first").try_exists()? && quiet.is_dir(), "the quiet folder is not there")?;
    let mut waits = Vec::new();
    let mut figures = thread::scope(|scope| {
        let slow = scope.spawn(|| timed(slow));
        while waits.is_empty() || !slow.is_finished() {
            thread::sleep(PAUSE);
            let missing = quiet.join(format!("missing-{}-{}", process::id(), waits.len()));
            let start = Instant::now();
            ensure(!missing.try_exists()?, "a missing name exists")?;
            waits.push(nanoseconds(start));
        }
        slow.join().expect("the slow request does not panic")
    })?;
    waits.sort_unstable();
    let percentile = |percent: usize| waits[(waits.len() * percent).div_ceil(100) - 1];
    figures.extend([("median", percentile(50)), ("p99", percentile(99)), ("max", percentile(100))]);
    figures.push(("probes", waits.len() as u64));
    Ok(figures)
}

pub fn beside_nothing(root: &Path, milliseconds: u64) -> Result<Figures> {
    beside(root, || {
        thread::sleep(Duration::from_millis(milliseconds));
        Ok(0)
    })
}

/// Writes `ROOT/unsynced` first, and counts its bytes.
pub fn beside_fsync(root: &Path, size: u64) -> Result<Figures> {
    let (mut file, record) = (File::create_new(root.join("unsynced"))?, noise(1 << 20));
    for _ in 0..size >> 20 {
        file.write_all(&record)?;
    }
    beside(root, || {
        file.sync_all()?;
        Ok(file.metadata()?.len())
    })
}

/// Counts the names in `ROOT/folder`.
pub fn beside_list(root: &Path) -> Result<Figures> {
    beside(root, || list(&root.join("folder")))
}

//! The steps of a run. The last few are printed if it fails.

use std::cell::RefCell;
use std::io::Error;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::io::Errno;

const PRINTED: usize = 12;
/// Longer names are shown by their start and length.
const SHOWN: usize = 16;

pub(super) struct StepLog {
    seed: u64,
    steps: RefCell<Vec<String>>,
}

impl StepLog {
    pub(super) fn new(seed: u64) -> Self {
        Self { seed, steps: RefCell::default() }
    }

    pub(super) fn add(&self, step: String) {
        self.steps.borrow_mut().push(step);
    }

    /// Takes what [`agree`](super::compare::agree) gave for the last step.
    pub(super) fn outcome<T>(&self, outcome: Option<T>) -> Option<T> {
        if outcome.is_none() {
            self.steps.borrow_mut().last_mut().expect("a step was added").push_str(" (rightly refused)");
        }
        outcome
    }
}

/// An error's message, with advice if the test's own limits may be the cause.
pub(super) fn explain(error: &Error) -> String {
    let setting = match Errno::from_io_error(error) {
        Some(Errno::NAMETOOLONG) => "longest_name",
        Some(Errno::RANGE) => "longest_attribute_name",
        _ => return error.to_string(),
    };
    format!("{error}. If the layer lengthens names, tell ModelTest::{setting} what it can store")
}

/// A relative path, escaped and shortened.
pub(super) fn show(path: &Path) -> String {
    let names = path.iter().map(|name| match name.as_bytes() {
        long if long.len() > SHOWN => format!("{}…({} bytes)", long[..4].escape_ascii(), long.len()),
        short => short.escape_ascii().to_string(),
    });
    format!("\"/{}\"", names.collect::<Vec<_>>().join("/"))
}

impl Drop for StepLog {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("The model test failed with seed {}, at the last of these steps:", self.seed);
            self.steps.get_mut().iter().rev().take(PRINTED).rev().for_each(|step| eprintln!("  {step}"));
            eprintln!("ModelTest::keep_in keeps the folders.");
        }
    }
}

//! One process of the load. It takes instructions from its test, and answers each with its fault, if any.

use std::io::{self, BufRead, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::{env, process};

use fastrand::Rng;
use rustix::process::{Resource, Rlimit};
use serde::{Deserialize, Serialize};

use crate::jobs::{Job, Role};
use crate::shared_state::SharedState;

pub const CONFIG_VAR: &str = "CRYPTFS_TEST_WORKER";

#[derive(Serialize, Deserialize)]
pub struct WorkerConfig {
    pub role: Role,
    pub number: usize,
    pub seed: u64,
    pub view: PathBuf,
    pub lower: PathBuf,
    pub shared: PathBuf,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Instruction {
    /// Take this many steps, or fewer if the daemon is ended first.
    Work { steps: u64, must_keep: MustKeep },
    /// Compare the view with what was done to it. Nobody is working meanwhile.
    Check,
}

/// What must be there at the next check.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum MustKeep {
    /// All that was written before the daemon was signalled.
    Written,
    /// What an `fsync` has covered.
    Synced,
}

pub enum WorkerError {
    /// A call failed, which is right only once the daemon has been signalled.
    Failed(io::Error),
    /// A call gave a false answer, which is never right.
    Wrong(String),
}

pub type WorkResult<T = ()> = Result<T, WorkerError>;

impl<E: Into<io::Error>> From<E> for WorkerError {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

pub fn ensure(holds: bool, complaint: impl FnOnce() -> String) -> WorkResult {
    if holds { Ok(()) } else { Err(WorkerError::Wrong(complaint())) }
}

pub struct Worker {
    pub number: usize,
    pub rng: Rng,
    pub shared: SharedState,
    pub lower: PathBuf,
    pub must_keep: MustKeep,
    steps: u64,
}

impl Worker {
    /// Draws the next step from a list of weights, and reports it.
    pub fn choose<S: Copy + std::fmt::Debug>(&mut self, steps: &[(u32, S)]) -> S {
        let mut draw = self.rng.u32(..steps.iter().map(|(weight, _)| weight).sum::<u32>());
        let is_drawn = |(weight, _): &&(u32, S)| draw.checked_sub(*weight).map(|rest| draw = rest).is_none();
        let step = steps.iter().find(is_drawn).expect("the draw is below the sum").1;
        self.begin(&format!("{step:?}"));
        step
    }

    pub fn begin(&mut self, step: &str) {
        self.steps += 1;
        self.shared.report(self.number, self.steps, step);
    }

    /// Where `len` bytes of noise begin that differ from those of other writes.
    pub fn fresh_noise(&mut self, len: usize) -> usize {
        self.rng.usize(..self.shared.noise.len() - len)
    }

    fn execute(&mut self, job: &mut dyn Job, instruction: Instruction) -> WorkResult {
        match instruction {
            Instruction::Check => {
                self.shared.report(self.number, self.steps, "Check");
                job.check(self)
            }
            Instruction::Work { steps, must_keep } => {
                self.must_keep = must_keep;
                match (0..steps).try_for_each(|_| job.step(self)) {
                    Err(WorkerError::Failed(_)) if self.shared.is_daemon_ending() => Ok(()),
                    outcome => outcome,
                }
            }
        }
    }
}

/// Does not return in a process that was started as a worker.
pub fn serve_if_asked() {
    let Ok(config) = env::var(CONFIG_VAR) else { return };
    let WorkerConfig { role, number, seed, view, lower, shared } = serde_json::from_str(&config).unwrap();
    // SQLite gets SIGBUS when the daemon dies.
    rustix::process::setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) }).unwrap();
    let shared = SharedState::open(&shared);
    let mut worker =
        Worker { number, rng: Rng::with_seed(seed), shared, lower, must_keep: MustKeep::Written, steps: 0 };
    let mut job = role.job();
    let mut answers = UnixStream::from(io::stdin().as_fd().try_clone_to_owned().unwrap());
    for instruction in io::stdin().lock().lines().map_while(Result::ok) {
        // From inside, no path can lead to the bare folder once the view is detached.
        env::set_current_dir(view.join(role.folder())).unwrap();
        let outcome = worker.execute(&mut *job, serde_json::from_str(&instruction).unwrap());
        job.close_files();
        env::set_current_dir("/").unwrap();
        let fault = outcome.err().map(|fault| match fault {
            WorkerError::Failed(error) => format!("unexpected error: {error}"),
            WorkerError::Wrong(complaint) => complaint,
        });
        writeln!(answers, "{}", serde_json::to_string(&fault).unwrap()).unwrap();
    }
    process::exit(0);
}

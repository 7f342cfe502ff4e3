//! One process of the load. It takes orders from its test, and answers each with its fault, if any.

use std::io::{self, BufRead, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::{env, process};

use fastrand::Rng;
use rustix::process::{Resource, Rlimit};
use serde::{Deserialize, Serialize};

use crate::board::Board;
use crate::jobs::{Job, Role};

pub const ASSIGNMENT_VAR: &str = "CRYPTFS_TEST_WORKER";

#[derive(Serialize, Deserialize)]
pub struct Assignment {
    pub role: Role,
    pub number: usize,
    pub seed: u64,
    pub view: PathBuf,
    pub lower: PathBuf,
    pub board: PathBuf,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Order {
    /// Take this many steps, or fewer if the daemon is ended first.
    Work { steps: u64, keeps: Keeps },
    /// Compare the view with what was done to it. Nobody is working meanwhile.
    Check,
}

/// What must be there at the next check.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Keeps {
    /// All that was written before the daemon was doomed.
    Written,
    /// What an `fsync` has covered.
    Synced,
}

pub enum Fault {
    /// A call failed, which is right only once the daemon is doomed.
    Failed(io::Error),
    /// A call gave a false answer, which is never right.
    Wrong(String),
}

pub type Outcome<T = ()> = Result<T, Fault>;

impl<E: Into<io::Error>> From<E> for Fault {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

pub fn ensure(holds: bool, complaint: impl FnOnce() -> String) -> Outcome {
    if holds { Ok(()) } else { Err(Fault::Wrong(complaint())) }
}

pub struct Worker {
    pub number: usize,
    pub rng: Rng,
    pub board: Board,
    pub lower: PathBuf,
    pub keeps: Keeps,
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
        self.board.report(self.number, self.steps, step);
    }

    /// Where `len` bytes of noise begin that differ from those of other writes.
    pub fn fresh_noise(&mut self, len: usize) -> usize {
        self.rng.usize(..self.board.noise.len() - len)
    }

    fn obey(&mut self, job: &mut dyn Job, order: Order) -> Outcome {
        match order {
            Order::Check => {
                self.board.report(self.number, self.steps, "Check");
                job.check(self)
            }
            Order::Work { steps, keeps } => {
                self.keeps = keeps;
                match (0..steps).try_for_each(|_| job.step(self)) {
                    Err(Fault::Failed(_)) if self.board.is_doomed() => Ok(()),
                    outcome => outcome,
                }
            }
        }
    }
}

/// Does not return in a process that was started as a worker.
pub fn serve_if_asked() {
    let Ok(assignment) = env::var(ASSIGNMENT_VAR) else { return };
    let Assignment { role, number, seed, view, lower, board } = serde_json::from_str(&assignment).unwrap();
    // SQLite gets SIGBUS when the daemon dies.
    rustix::process::setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) }).unwrap();
    let board = Board::open(&board);
    let mut worker =
        Worker { number, rng: Rng::with_seed(seed), board, lower, keeps: Keeps::Written, steps: 0 };
    let mut job = role.job();
    let mut answers = UnixStream::from(io::stdin().as_fd().try_clone_to_owned().unwrap());
    for order in io::stdin().lock().lines().map_while(Result::ok) {
        // From inside, no path can lead to the bare folder once the view is detached.
        env::set_current_dir(view.join(role.folder())).unwrap();
        let outcome = worker.obey(&mut *job, serde_json::from_str(&order).unwrap());
        job.rest();
        env::set_current_dir("/").unwrap();
        let fault = outcome.err().map(|fault| match fault {
            Fault::Failed(error) => format!("unexpected error: {error}"),
            Fault::Wrong(complaint) => complaint,
        });
        writeln!(answers, "{}", serde_json::to_string(&fault).unwrap()).unwrap();
    }
    process::exit(0);
}

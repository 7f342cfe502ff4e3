//! The test's side of the load: a view, and the processes that work in it.

use std::fs;
use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::Signal;
use serde_json::Value;
use test_support::{Daemon, Sandbox, User, View, assert_empty, list};

use crate::jobs::{Role, database};
use crate::shared_state::SharedState;
use crate::worker::{CONFIG_VAR, Instruction, MustKeep, WorkerConfig};

pub struct WorkerPool {
    workers: Vec<WorkerProcess>,
    pub view: View,
    pub daemon: Daemon,
    pub user: User,
    shared: SharedState,
    /// How long nobody may take a step before that counts as a deadlock.
    pub deadlock_limit: Duration,
}

struct WorkerProcess {
    role: Role,
    process: Child,
    line: BufReader<UnixStream>,
}

impl WorkerPool {
    /// Has `user` mount a new volume, and start so many workers of each role.
    pub fn start(sandbox: &Sandbox, user: User, roles: &[(usize, Role)], seed: u64) -> Self {
        let name = format!("{}-{seed}", user.uid);
        let state_dir = sandbox.tmpfs(format!("state-{name}"), 64);
        std::os::unix::fs::chown(&state_dir, Some(user.uid), None).unwrap();
        let (view, shared, workers) = user.run(|| {
            let options = std::env::var("CRYPTFS_SOAK_OPTIONS").unwrap_or_default();
            let view = sandbox.volume(format!("lower-{name}")).mount(&options);
            let shared = SharedState::create(&state_dir, seed);
            for &(_, role) in roles {
                fs::create_dir(view.join(role.folder())).unwrap();
                if role == Role::Database {
                    database::create(&view.join(role.folder()), options.contains("shared"));
                }
            }
            let mut seeds = fastrand::Rng::with_seed(seed);
            let roles = roles.iter().flat_map(|&(count, role)| vec![role; count]).enumerate();
            let workers = roles.map(|(number, role)| {
                let (view, lower, shared) = (view.to_path_buf(), view.lower().to_owned(), state_dir.clone());
                WorkerProcess::start(&WorkerConfig { role, number, seed: seeds.u64(..), view, lower, shared })
            });
            let workers = workers.collect();
            (view, shared, workers)
        });
        Self { workers, daemon: view.daemon(), view, user, shared, deadlock_limit: Duration::from_secs(60) }
    }

    pub fn broadcast(&mut self, instruction: Instruction) {
        let line = serde_json::to_string(&instruction).unwrap() + "\n";
        self.workers.iter_mut().for_each(|worker| worker.line.get_mut().write_all(line.as_bytes()).unwrap());
    }

    /// Has everybody take `steps` steps.
    pub fn work(&mut self, steps: u64) -> Result<(), String> {
        self.broadcast(Instruction::Work { steps, must_keep: MustKeep::Written });
        self.collect_replies()
    }

    pub fn check(&mut self) -> Result<(), String> {
        self.broadcast(Instruction::Check);
        self.collect_replies()
    }

    /// Has everybody work until the daemon fails them, and returns once all have begun and have
    /// taken `steps` more between them.
    pub fn work_on(&mut self, steps: u64, must_keep: MustKeep) {
        let before = self.counts();
        self.broadcast(Instruction::Work { steps: u64::MAX, must_keep });
        // If one of these never comes true, `collect_replies` tells why.
        let deadline = Instant::now() + self.deadlock_limit;
        let wait_until = |holds: &dyn Fn() -> bool| {
            while !holds() && Instant::now() < deadline {
                std::thread::sleep(Duration::from_micros(500));
            }
        };
        wait_until(&|| self.counts().iter().zip(&before).all(|(now, before)| now > before));
        let goal = self.steps() + steps;
        wait_until(&|| self.steps() >= goal);
    }

    /// Signals the daemon, and lets the workers take errors for its end.
    pub fn signal(&self, signal: Signal) {
        self.shared.set_daemon_ending(true);
        self.daemon.signal(signal);
    }

    /// Signals the daemon under working programs, and waits until it has gone and they have stopped.
    pub fn end_daemon(&mut self, signal: Signal) -> Result<(), String> {
        self.signal(signal);
        self.collect_replies()?;
        self.daemon.wait_for_exit();
        self.shared.set_daemon_ending(false);
        Ok(())
    }

    pub fn mount(&mut self) {
        self.view.mount();
        self.daemon = self.view.daemon();
    }

    /// Runs `cryptfs check`, which must read everything and find no fault but of these kinds.
    pub fn check_stored(&self, sandbox: &Sandbox, allowed: &[&str]) -> Result<(), String> {
        let mut check = sandbox.cryptfs();
        check.args(["check", "--json"]).arg(self.view.lower());
        let output = check.arg("--passphrase-file").arg(sandbox.passphrase_file()).output().unwrap();
        let report: Value = serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
        assert!(report["summary"]["files"].as_u64() > Some(0), "{report}");
        let is_harmless =
            |it: &&Value| it["level"] == "note" || allowed.iter().any(|kind| it["kind"] == *kind);
        let findings = report["findings"].as_array().unwrap().iter().filter(|it| !is_harmless(it));
        let faults: String = findings.map(|finding| format!("{finding}\n")).collect();
        if faults.is_empty() { Ok(()) } else { Err(faults) }
    }

    /// The steps that all have begun so far.
    pub fn steps(&self) -> u64 {
        self.counts().iter().sum()
    }

    fn counts(&self) -> Vec<u64> {
        (0..self.workers.len()).map(|number| self.shared.progress(number).0).collect()
    }

    /// Waits for every answer, and fails with all faults, or with the stacks of a deadlock.
    pub fn collect_replies(&mut self) -> Result<(), String> {
        let mut faults = String::new();
        let (mut steps, mut since) = (self.steps(), Instant::now());
        for number in 0..self.workers.len() {
            let mut answer = String::new();
            while let Err(error) = self.workers[number].line.read_line(&mut answer) {
                assert_eq!(error.kind(), ErrorKind::WouldBlock, "worker {number}");
                if steps != self.steps() {
                    (steps, since) = (self.steps(), Instant::now());
                } else if since.elapsed() > self.deadlock_limit {
                    return Err(format!(
                        "{faults}no progress for {:?}\n{}",
                        self.deadlock_limit,
                        self.stacks(number)
                    ));
                }
            }
            since = Instant::now();
            if let Some(fault) = serde_json::from_str(&answer).unwrap_or(Some("it died".to_owned())) {
                faults += &format!("{}: {fault}\n", self.label(number));
            }
        }
        if faults.is_empty() { Ok(()) } else { Err(faults) }
    }

    fn label(&self, number: usize) -> String {
        let (count, step) = self.shared.progress(number);
        format!("{:?} {number}, step {count} ({step})", self.workers[number].role)
    }

    fn stacks(&self, first_busy: usize) -> String {
        let mut text = format!("the daemon:\n{}", self.daemon.stacks());
        for (number, worker) in self.workers.iter().enumerate().skip(first_busy) {
            text += &format!("{}:\n{}", self.label(number), Daemon::new(worker.process.id() as i32).stacks());
        }
        text
    }

    /// Lists and deletes everything. Workers must not be given further instructions.
    pub fn delete_all(&self) {
        self.user.run(|| {
            list(&self.view).iter().for_each(|name| fs::remove_dir_all(self.view.join(name)).unwrap());
            assert_empty(&self.view);
        });
    }
}

impl WorkerProcess {
    fn start(config: &WorkerConfig) -> Self {
        let (ours, theirs) = UnixStream::pair().unwrap();
        ours.set_read_timeout(Some(Duration::from_millis(200))).unwrap();
        let mut command = Command::new("/proc/self/exe");
        command.args(std::env::args_os().skip(1)).current_dir("/");
        command.env(CONFIG_VAR, serde_json::to_string(config).unwrap());
        let process = command.stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).spawn().unwrap();
        Self { role: config.role, process, line: BufReader::new(ours) }
    }
}

/// Prints a pool's faults line by line, which `unwrap` would not.
#[track_caller]
pub fn assert_no_faults(outcome: Result<(), String>, when: impl std::fmt::Display) {
    if let Err(faults) = outcome {
        panic!("{when}:\n{faults}");
    }
}

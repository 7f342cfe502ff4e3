//! The process behind a view.

use std::fs;
use std::path::PathBuf;

use rustix::process::{Pid, Signal, kill_process};

use crate::eventually;

/// A running daemon.
#[derive(Clone, Copy, Debug)]
pub struct Daemon(Pid);

/// One thread of a process.
pub struct Thread {
    /// Its name.
    pub name: String,
    /// The letter that `ps` shows: `D` for a wait that no signal ends, `T` for stopped.
    pub state: char,
    folder: PathBuf,
}

/// Lets a paused daemon go on when dropped.
#[must_use]
pub struct Paused(Pid);

impl Daemon {
    /// The daemon with this process ID.
    pub fn new(pid: i32) -> Self {
        Self(Pid::from_raw(pid).expect("a process ID is positive"))
    }

    /// Its process ID.
    pub fn pid(self) -> i32 {
        self.0.as_raw_nonzero().get()
    }

    /// One of its entries in `/proc`. The daemon is not dumpable, so most of them need root.
    pub fn proc(self, entry: &str) -> PathBuf {
        format!("/proc/{}/{entry}", self.pid()).into()
    }

    /// What each of its descriptors is open on. Needs root.
    pub fn descriptors(self) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.proc("fd")).unwrap();
        entries.filter_map(|entry| fs::read_link(entry.ok()?.path()).ok()).collect()
    }

    /// Its memory that no file backs, in KiB, whether resident or swapped out.
    pub fn memory_kib(self) -> u64 {
        let status = fs::read_to_string(self.proc("status")).unwrap();
        let kib = |key| field(&status, key)?.strip_suffix(" kB")?.parse::<u64>().ok();
        kib("RssAnon").unwrap() + kib("VmSwap").unwrap_or(0)
    }

    /// Its threads. There are none once it has gone.
    pub fn threads(self) -> Vec<Thread> {
        let read = |folder: PathBuf| {
            let status = fs::read_to_string(folder.join("status")).ok()?;
            let (name, state) = (field(&status, "Name")?.into(), field(&status, "State")?.chars().next()?);
            Some(Thread { name, state, folder })
        };
        let tasks = fs::read_dir(self.proc("task")).into_iter().flatten().flatten();
        tasks.filter_map(|task| read(task.path())).collect()
    }

    /// Where in the kernel each of its threads waits, one to a line. Needs root.
    pub fn stacks(self) -> String {
        let line = |Thread { name, state, folder }| {
            let stack = fs::read_to_string(folder.join("stack")).unwrap_or_default();
            let calls: Vec<_> = stack.lines().filter_map(|line| line.split([' ', '+']).nth(1)).collect();
            format!("{} {name} {state}: {}\n", self.pid(), calls.join(" < "))
        };
        self.threads().into_iter().map(line).collect()
    }

    /// The process that ends the view's connection when the daemon cannot.
    pub fn guard(self) -> Self {
        let is_child = |pid: &i32| {
            let status = fs::read_to_string(Self::new(*pid).proc("status")).unwrap_or_default();
            field(&status, "PPid") == Some(&self.pid().to_string())
        };
        let entries = fs::read_dir("/proc").unwrap().flatten();
        let mut processes = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        Self::new(processes.find(is_child).expect("the daemon has a guard"))
    }

    /// Sends it a signal, and waits for nothing.
    pub fn signal(self, signal: Signal) {
        kill_process(self.0, signal).unwrap();
    }

    /// Stops all of its threads.
    pub fn pause(self) -> Paused {
        self.signal(Signal::STOP);
        let paused = Paused(self.0);
        eventually("the daemon has stopped", || self.threads().iter().all(|thread| thread.state == 'T'));
        paused
    }

    /// Ends it with SIGKILL, which leaves its mount behind.
    pub fn kill(self) {
        self.signal(Signal::KILL);
        self.wait_for_exit();
    }

    /// Waits until it is gone. A daemon that the test started in the foreground must be reaped.
    pub fn wait_for_exit(self) {
        eventually("the daemon has gone", || !self.proc("").exists());
    }
}

fn field<'a>(status: &'a str, key: &str) -> Option<&'a str> {
    status.lines().find_map(|line| Some(line.strip_prefix(key)?.strip_prefix(':')?.trim()))
}

impl Drop for Paused {
    fn drop(&mut self) {
        let _ = kill_process(self.0, Signal::CONT);
    }
}

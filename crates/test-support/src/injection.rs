//! Makes a daemon's system calls fail or wait, through strace's fault injection.

use std::fs;
use std::path::PathBuf;
use std::process::Child;

use rustix::process::{Pid, Signal, kill_process};

use crate::{Daemon, Sandbox, eventually, list, require_tool};

/// An strace that is attached to every thread of a daemon.
pub struct Injection {
    strace: Child,
    trace: PathBuf,
}

impl Injection {
    /// Makes `calls` fail. `when` is in strace's terms, and counts for each call and thread.
    pub fn failing(sandbox: &Sandbox, daemon: Daemon, calls: &str, errno: &str, when: &str) -> Self {
        Self::start(sandbox, daemon, calls, &format!("error={errno}:when={when}"))
    }

    /// Makes each of `calls` wait for a second before it runs, which holds the window of a race open.
    pub fn delaying(sandbox: &Sandbox, daemon: Daemon, calls: &str) -> Self {
        Self::start(sandbox, daemon, calls, "delay_enter=1000000")
    }

    fn start(sandbox: &Sandbox, daemon: Daemon, calls: &str, effect: &str) -> Self {
        let (mut strace, trace) = (sandbox.command(require_tool("strace")), sandbox.join("trace"));
        strace.args(["-qf", "-p", &daemon.pid().to_string(), "-o"]).arg(&trace);
        strace.args([format!("--trace={calls}"), format!("--inject={calls}:{effect}")]);
        let injection = Self { strace: strace.spawn().unwrap(), trace };
        eventually("strace holds every thread", || {
            list(daemon.proc("task")).into_iter().all(|task| {
                let status = fs::read_to_string(daemon.proc("task").join(task).join("status"));
                status.is_ok_and(|status| !status.contains("TracerPid:\t0"))
            })
        });
        injection
    }

    /// Waits until the daemon has begun a call of this name.
    pub fn await_call(&self, call: &str) {
        eventually("the daemon makes the call", || fs::read_to_string(&self.trace).unwrap().contains(call));
    }

    /// Gives the number of calls that were made to fail.
    pub fn stop(mut self) -> usize {
        kill_process(Pid::from_child(&self.strace), Signal::INT).unwrap();
        self.strace.wait().unwrap();
        fs::read_to_string(self.trace).unwrap().matches("(INJECTED)").count()
    }
}

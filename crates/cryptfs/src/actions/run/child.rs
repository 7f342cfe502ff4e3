//! Runs a command as if nothing stood between it and its caller.
//!
//! This is the one place that catches signals, with `signal-hook`, and does not read them from a signalfd. That would
//! take blocking them, and the command would inherit the signal mask.

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};

use libc::{SIGALRM, SIGCHLD, SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH};
use rustix::process::{self, DumpableBehavior, Pid, Signal, WaitOptions};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;

use crate::diagnostic::{Diagnostic, Result, cannot_run};
use crate::os;
use crate::os::process::{ignores_signal, own_pid, session_of};

const FORWARDED_SIGNALS: [i32; 9] =
    [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGWINCH, SIGCONT];

/// Forwards signals until the command has ended.
pub fn supervise(line: &[OsString]) -> Result<ExitStatus> {
    os::apparmor::leave_profile().map_err(Diagnostic::cannot("leave the AppArmor profile"))?;
    // As a subreaper this process adopts orphans, which stay its descendants, and so keep their access.
    process::set_child_subreaper(Some(process::getpid()))
        .map_err(Diagnostic::cannot("adopt the command's orphans"))?;
    let caught = FORWARDED_SIGNALS.into_iter().filter(|&signal| !ignores_signal(signal)).chain([SIGCHLD]);
    let mut signals =
        SignalsInfo::<WithRawSiginfo>::new(caught).map_err(Diagnostic::cannot("catch signals"))?;
    let (program, arguments) = line.split_first().expect("the command line demands a program");
    let spawned = Command::new(program).args(arguments).spawn();
    let child = Pid::from_child(&spawned.map_err(|error| cannot_run(program.as_ref(), error))?);
    let is_leader = session_of(own_pid()) == Some(own_pid());
    loop {
        while let Ok(Some((pid, status))) = process::wait(WaitOptions::NOHANG) {
            if pid == child {
                return Ok(ExitStatus::from_raw(status.as_raw()));
            }
        }
        for info in signals.wait() {
            // A terminal signals the whole process group, the command included. Only SIGHUP goes to the
            // session leader alone.
            let missed_the_command =
                info.si_code != libc::SI_KERNEL || (info.si_signo == SIGHUP && is_leader);
            if let Some(signal) =
                Signal::from_named_raw(info.si_signo).filter(|&it| it != Signal::CHILD && missed_the_command)
            {
                let _ = process::kill_process(child, signal);
            }
        }
    }
}

/// Ends this process with the same code, or by the same signal.
pub fn exit_like(status: ExitStatus) -> ! {
    if let Some(signal) = status.signal() {
        // This process's core dump would overwrite the command's.
        let _ = process::set_dumpable_behavior(DumpableBehavior::NotDumpable);
        let _ = signal_hook::low_level::emulate_default_handler(signal);
    }
    std::process::exit(status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or(0)))
}

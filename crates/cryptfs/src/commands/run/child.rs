//! Runs a command as if nothing stood between it and its caller.

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};

use libc::{SIGALRM, SIGCHLD, SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH};
use rustix::process::{self, Pid, Signal, WaitOptions};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;

use crate::error::{Error, Result};
use crate::system;

const PASSED_ON: [i32; 9] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGWINCH, SIGCONT];

/// Passes signals on until the command has ended.
pub fn supervise(line: &[OsString]) -> Result<ExitStatus> {
    system::apparmor::leave_profile().map_err(Error::system("leave the AppArmor profile"))?;
    // Orphans stay this process's descendants, and so keep their access.
    system::settings::adopt_orphans().map_err(Error::system("adopt the command's orphans"))?;
    // Caught and not blocked, since the command would inherit a mask.
    let caught = PASSED_ON.into_iter().filter(|&signal| !system::ignores(signal)).chain([SIGCHLD]);
    let mut signals = SignalsInfo::<WithRawSiginfo>::new(caught).map_err(Error::system("catch signals"))?;
    let (program, arguments) = line.split_first().expect("the command line demands a program");
    let spawned = Command::new(program).args(arguments).spawn();
    let child =
        Pid::from_child(&spawned.map_err(|source| Error::CannotRun { program: program.into(), source })?);
    let is_leader =
        system::process::session_of(system::process::own_pid()) == Some(system::process::own_pid());
    loop {
        while let Ok(Some((pid, status))) = process::wait(WaitOptions::NOHANG) {
            if pid == child {
                return Ok(ExitStatus::from_raw(status.as_raw()));
            }
        }
        for info in signals.wait() {
            // What a terminal sends reaches the command by itself, but for a hang-up, which goes to the leader.
            let is_ours_alone =
                !system::signals::is_from_kernel(&info) || (info.si_signo == SIGHUP && is_leader);
            if let Some(signal) =
                Signal::from_named_raw(info.si_signo).filter(|&it| it != Signal::CHILD && is_ours_alone)
            {
                let _ = process::kill_process(child, signal);
            }
        }
    }
}

/// Ends this process with the same code, or by the same signal.
pub fn end_like(ending: ExitStatus) -> ! {
    if let Some(signal) = ending.signal() {
        // The core would replace the command's.
        let _ = system::settings::forbid_dumps();
        let _ = signal_hook::low_level::emulate_default_handler(signal);
    }
    std::process::exit(ending.code().unwrap_or_else(|| 128 + ending.signal().unwrap_or(0)))
}

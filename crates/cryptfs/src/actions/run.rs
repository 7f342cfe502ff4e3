//! `cryptfs run`. A child process unlocks the volume, so that this one, which stays, never has a secret.

use std::ffi::OsString;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, ExitStatus};

use libc::{SIGALRM, SIGCHLD, SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH};
use rustix::mount::mount_bind_recursive;
use rustix::process::{self, DumpableBehavior, Pid, Signal, WaitOptions};
use rustix::thread::move_into_link_name_space;
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;

use super::join;
use super::mount::MountRequest;
use crate::checks::clear_files::{clear_files_warning, cut_short_note, search_mounted};
use crate::context::Context;
use crate::control::handle::DaemonHandle;
use crate::control::{Request, UnlockPurpose, errors};
use crate::diagnostic::{Diagnostic, IoResultExt, Result, cannot_run, no_namespace, print_warning, warn};
use crate::mount_options::{OptionList, Scope};
use crate::open::VolumeSpec;
use crate::os::process::{ignores_signal, own_pid, session_of};
use crate::os::programs::writes_inside;
use crate::os::{self, mounts, namespace};
use crate::output::{Console, escape};
use crate::volume_lock;

/// Runs `command` with a view of the volume, and ends this process as the command ended. Returns only an error.
/// `unlocker` is the child that calls [`unlock_for_parent`].
pub fn run(console: Console, spec: &VolumeSpec, command: &[OsString], unlocker: &mut Command) -> Result<()> {
    let location = spec.location()?;
    check_output(location.dir())?;
    let unlocking = unlocker.status().map_err(Diagnostic::cannot("start a process"))?;
    if !unlocking.success() {
        exit_like(unlocking);
    }
    let daemon = DaemonHandle::serving(&location)?.ok_or_else(|| errors::daemon_gone(location.dir()))?;
    let exit_status = enter(&daemon, location.dir()).and_then(|()| supervise(command));
    // Otherwise this process's working folder would keep the view busy.
    let _ = std::env::set_current_dir("/");
    daemon.request(&Request::Leave)?;
    warn_of_stray_saves(console, &daemon, location.dir());
    exit_like(exit_status?)
}

/// The command may have handed a path to a program outside the namespace, such as tmux or a running editor.
fn warn_of_stray_saves(console: Console, daemon: &DaemonHandle, dir: &Path) {
    let Some(strays) = search_mounted(daemon) else { return };
    clear_files_warning(dir, &strays.unencrypted).inspect(print_warning);
    if strays.is_cut_short {
        console.note(&cut_short_note());
    }
}

/// The child's side: unlocks the volume for all that descends from the parent process.
pub fn unlock_for_parent(context: &Context, volume: VolumeSpec, options: OptionList) -> Result<()> {
    let _ = os::set_own_name();
    let view = volume.location()?.dir().to_owned();
    let request = MountRequest { volume, options, scope: Scope::Session, ..MountRequest::default() };
    join::join_or_mount(context, &request, &view, UnlockPurpose::Run(Pid::as_raw(process::getppid())))
}

/// Refuses a redirection such as `> DIR/FILE`. The caller's shell has opened that file in the lower folder,
/// not in the view.
fn check_output(dir: &Path) -> Result<()> {
    if os::process::descriptors_of("self").into_iter().any(|number| writes_inside(dir, number))
        && mounts::view_at(dir)?.is_none()
    {
        return Err(Diagnostic::new(
            format!(
                "the command's output goes to a file in {}, and would be stored unencrypted",
                escape(dir)
            ),
            "redirect within the command, as in `cryptfs run DIR -- sh -c 'COMMAND > FILE'`",
        ));
    }
    Ok(())
}

/// Makes the daemon's view show at the volume's folder, for this process.
fn enter(daemon: &DaemonHandle, dir: &Path) -> Result<()> {
    let is_at =
        |point| mounts::view_at(point).map(|it| it.is_some_and(|it| it.device == daemon.volume.device));
    let working_folder = std::env::current_dir().ok();
    if !daemon.volume.private {
        warn(
            format!("the volume is mounted already, and shows on {} too", escape(&daemon.view)),
            "unmount that view first, if only the command is to see the clear text",
        );
    }
    if !is_at(dir)? {
        if daemon.volume.private {
            let setns = |namespace: &OwnedFd| Ok(move_into_link_name_space(namespace.as_fd(), None)?);
            daemon.namespaces.iter().try_for_each(setns).map_err(no_namespace)?;
        }
        // The private view may have been mounted on another path to the same folder.
        if !is_at(dir)? {
            if !is_at(&daemon.view)? {
                return Err(volume_lock::mounted_in_other_namespace(dir, daemon.pid.unwrap_or(0)));
            }
            namespace::enter_new().map_err(no_namespace)?;
            mount_bind_recursive(&daemon.view, dir).map_err(Into::into).or_cannot_mount(dir)?;
        }
    }
    // `setns` has left the working folder, so enter it again, through the view. A stored subfolder has another name
    // there, so fall back to the root.
    match working_folder {
        Some(folder) if folder.starts_with(dir) => std::env::set_current_dir(&folder)
            .or_else(|_| std::env::set_current_dir(dir))
            .or_cannot("enter", dir),
        Some(folder) => std::env::set_current_dir(&folder).or_cannot("enter", &folder),
        None => Ok(()),
    }
}

const FORWARDED_SIGNALS: [i32; 9] =
    [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGWINCH, SIGCONT];

/// Runs a command as if nothing stood between it and its caller, and forwards signals until it has ended.
///
/// This is the one place that catches signals, with `signal-hook`, and does not read them from a signalfd. That would
/// take blocking them, and the command would inherit the signal mask.
fn supervise(line: &[OsString]) -> Result<ExitStatus> {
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
fn exit_like(status: ExitStatus) -> ! {
    if let Some(signal) = status.signal() {
        // This process's core dump would overwrite the command's.
        let _ = process::set_dumpable_behavior(DumpableBehavior::NotDumpable);
        let _ = signal_hook::low_level::emulate_default_handler(signal);
    }
    std::process::exit(status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or(0)))
}

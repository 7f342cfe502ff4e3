//! The form in which `mount(8)` and pam_mount call this program: `cryptfs DIR VIEW -o OPTIONS`.
//!
//! They go through fuse3's `mount.fuse3`, unless there is a link to this program named
//! `mount.fuse.cryptfs` or `mount.cryptfs`. `docs/fstab-and-systemd.md` is the reference.

mod call;
mod fstab;

use std::ffi::{OsStr, OsString};
use std::path::Path;

use clap::{Args, CommandFactory, FromArgMatches};
use nix::unistd::{self, User};

use self::call::Call;
use self::fstab::Request;
use crate::args::Mount;
use crate::control::Status;
use crate::control::client::Daemon;
use crate::control::reach::Found;
use crate::error::{Error, Result, failure, usage};
use crate::output::{self, escape};
use crate::system::{self, mounts, paths};
use crate::{PROGRAM, secret};

/// The helper's own command line.
pub fn definition() -> clap::Command {
    Call::command()
}

/// The arguments of the command that `arguments` stand for. Ends the process if there is nothing to do.
pub fn translate(arguments: Vec<OsString>) -> Result<Vec<OsString>> {
    let Some(call) = Call::recognise(&arguments)? else { return Ok(arguments) };
    output::be_quiet(call.quiet);
    if call.view.starts_with("/dev/fd") {
        // `mount.fuse3` has mounted already, and has left this process no right to undo that.
        return Err(usage(
            fstab::NO_DROP_PRIVILEGES,
            "run `umount` on the view, and use setuid=USER instead",
        ));
    }
    let request = Request::parse(&call.options, call.sloppy)?;
    let mut line = Vec::from([PROGRAM, "mount"].map(OsString::from));
    line.extend(request.flags);
    line.extend(["--".into(), call.dir.clone().into(), call.view.clone().into()]);

    // The caller parses the line again, and reports a bad value.
    let matches = Mount::augment_args(clap::Command::new(PROGRAM)).try_get_matches_from(&line[1..]);
    let Ok(mount) = matches.and_then(|matches| Mount::from_arg_matches(&matches)) else { return Ok(line) };
    if call.fake {
        std::process::exit(0);
    }
    if let Some(name) = &request.user {
        become_user(name)?;
    }
    let (dir, view) = (paths::resolve(&call.dir)?, paths::resolve(&call.view)?);
    if let Some(status) = mounted_as_asked(&mount, &view)? {
        let state = if status.locked { "locked until `cryptfs unlock`" } else { "as it is" };
        finish(&format!("{} is mounted already, and stays {state}", escape(&view)));
    }
    if request.may_be_absent && paths::is_absent(&dir) {
        finish(&format!("{} is missing, so nothing is mounted on {}", escape(&dir), escape(&view)));
    }
    secret::allow_agents();
    Ok(line)
}

fn finish(note: &str) -> ! {
    output::note(note);
    std::process::exit(0)
}

/// `mount -a` and pam_mount look for their source in the mount table, which never has `cryptfs#DIR`.
/// So they call again at each run or login.
fn mounted_as_asked(mount: &Mount, view: &Path) -> Result<Option<Status>> {
    let Some(found) = mounts::view_at(view)? else { return Ok(None) };
    let serving = Found::serving(&mount.volume.location()?)?;
    let (Some(serving), Daemon::Listening(daemon)) = (serving, Daemon::of(&found)) else { return Ok(None) };
    let has_gate = mount.options.has_gate(mount.scope);
    let asked = mount.options.settings();
    let flags = [
        ("ro", asked.read_only),
        ("allow_other", asked.allow_other),
        ("nosuid", !asked.suid),
        ("nodev", !asked.dev),
        ("noexec", asked.noexec),
    ];
    let is_same = serving.volume.device == found.device
        && !serving.volume.keyless
        && flags.iter().all(|&(flag, wanted)| found.has(flag) == wanted);
    Ok(daemon.status().ok().filter(|status| {
        is_same && status.has_gate == has_gate && status.strict == mount.options.is_strict()
    }))
}

/// What `mount.fuse3` does for `setuid=`, so that a line means the same once a link bypasses it.
fn become_user(name: &OsStr) -> Result<()> {
    let user = name.to_str().and_then(|name| User::from_name(name).ok().flatten()).ok_or_else(|| {
        let line = format!("there is no user named \"{}\"", escape(name));
        failure(line, "give setuid= a login name")
    })?;
    if user.uid.as_raw() == system::own_user() {
        return Ok(());
    }
    if !system::is_root() {
        return Err(Error::OptionNeedsRoot("setuid="));
    }
    let name = std::ffi::CString::new(user.name).expect("it came from a C string");
    unistd::initgroups(&name, user.gid)
        .and_then(|()| unistd::setgid(user.gid))
        .and_then(|()| unistd::setuid(user.uid))
        .map_err(Error::system("become the user that setuid= names"))
}

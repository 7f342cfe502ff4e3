//! Starts the daemon for a mount, and cleans up after one that failed to start.

use std::os::fd::OwnedFd;

use cryptfs_volume::{Format, Location};

use super::MountRequest;
use super::admit::MountKey;
use crate::actions::unmount;
use crate::claim::Mark;
use crate::control::Purpose;
use crate::control::client::Daemon;
use crate::control::reach::named_view;
use crate::daemon::launch::{self, Starting};
use crate::daemon::{Plan, Terms};
use crate::diagnostic::{Diagnostic, IoResultExt, Result};
use crate::os::mounts::{self, MountEntry};
use crate::os::process::own_pid;
use crate::os::{fuse, namespace};
use crate::output::escape;

/// The daemon's terms, as far as they follow from the request alone.
pub(super) fn terms(request: &MountRequest, location: &Location, format: Format, purpose: Purpose) -> Terms {
    Terms {
        scope: request.scope,
        purpose,
        caller: own_pid(),
        idle: request.idle,
        expire: request.expire,
        on_timeout: request.on_timeout.clone(),
        ciphertext: None,
        logins: Vec::new(),
        header: location.outside_header().and_then(|it| std::path::absolute(it).ok()).map(Into::into),
        bearings: None,
        is_gocryptfs: format == Format::Gocryptfs,
        name: location.name().map(|name| name.as_str().into()),
        header_mark: Mark::of_header(location, format, &request.volume.secrets),
        private_device: None,
    }
}

/// Starts the daemon, and returns once the view works. Without a `key` the view starts locked.
pub(super) fn launch(plan: &Plan, mut terms: Terms, lower: OwnedFd, key: Option<MountKey>) -> Result<()> {
    let key = key.map(|key| key.for_view(plan.settings().read_only));
    match &terms.ciphertext {
        Some(point) if !fuse::may_allow_others() => Diagnostic::new(
            format!("only you can read {}, and root cannot", escape(point)),
            "add the line user_allow_other to /etc/fuse.conf, then mount again",
        )
        .warn(),
        None if plan.view == plan.dir && terms.purpose == Purpose::Caller && key.is_some() => {
            // This is only a note, since it comes with every covering mount and nothing is wrong yet.
            plan.console.note(&format!(
                "the view hides the ciphertext in {}, so a backup of it would copy clear text; \
                 --ciphertext PATH shows what to back up",
                escape(&plan.dir)
            ));
        }
        _ => {}
    }
    if !cryptfs_volume::keys_are_locked() {
        key_may_swap().warn();
    }
    let key = match key {
        Some(key) if plan.foreground => return launch::become_daemon(plan, lower, &terms, key),
        key => key,
    };
    let daemon = Starting::spawn(plan, lower)?;
    let mut descriptors = Vec::new();
    if let Purpose::Run(_) = terms.purpose {
        namespace::enter_new().map_err(Diagnostic::no_namespace)?;
        // The daemon stays outside the user namespace, where it can still tell other users from each other.
        descriptors
            .push(wrapfs::internal::mount_directly(&plan.dir, &plan.settings()).or_cannot_mount(&plan.dir)?);
        descriptors.extend(namespace::own().map_err(Diagnostic::no_namespace)?);
        terms.private_device = Some(named_view(&plan.dir)?.device);
    }
    let started = daemon.finish(&terms, key.as_ref(), &descriptors).map(|is_write_protected| {
        if !is_write_protected && plan.view != plan.dir && !terms.is_gocryptfs {
            let view = escape(&plan.view);
Diagnostic::new(format!("the folder {view} cannot be write-protected, so what is saved there after an unmount is not encrypted"), "use a VIEW that belongs to you, on storage that keeps modes").warn();
        }
    });
    match terms.private_device {
        Some(_) => started.and_then(|()| wrapfs::internal::call_roll(&plan.dir).or_cannot_mount(&plan.dir)),
        None => started.inspect_err(|_| _ = clear_remains(plan)),
    }
}

/// Removes the mounts of a daemon that was killed while it started, or that could not run `fusermount3` to remove them.
fn clear_remains(plan: &Plan) -> Result<()> {
    let is_ours = |view: &MountEntry| view.is_view_of(&plan.dir) && matches!(Daemon::of(view), Daemon::Dead);
    mounts::view_at(&plan.view)?.filter(is_ours).as_ref().map(fuse::detach).transpose()?;
    unmount::clear_ciphertext(|mount| mount.source == plan.dir)
}

/// The warning for a process that could not `mlock` its key.
pub fn key_may_swap() -> Diagnostic {
    Diagnostic::new(
        "the key cannot be locked in memory, and may reach the swap",
        "raise the limit on locked memory (`ulimit -l`) to 64 KiB, or use encrypted swap",
    )
}

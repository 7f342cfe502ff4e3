//! Checks the mount options against the machine, the volume's format and its storage.

use std::path::Path;

use cryptfs_volume::container::is_container;
use cryptfs_volume::{Format, Key, Location, Naming};
use rustix::fs::StatVfsMountFlags;

use super::MountRequest;
use crate::container::{mounter, refusals};
use crate::diagnostic::{Diagnostic, IoResultExt, Result, print_warning, warn};
use crate::mount_options::{MountOption, OptionList};
use crate::output::escape;
use crate::{checks, os};

/// Refuses what this user cannot mount on this machine. A private view needs no `fusermount3`.
pub(super) fn check_options(options: &OptionList, is_private: bool) -> Result<()> {
    let settings = options.settings();
    // `fusermount3` would drop these and mount all the same.
    if !os::is_root() && (settings.suid || settings.dev) {
        return Err(checks::needs_root(if settings.suid { "suid" } else { "dev" }));
    }
    if is_private { checks::check_device() } else { checks::check_available(settings.allow_other) }
}

/// Refuses a way of mounting that the volume's format or its names rule out.
pub(super) fn check_volume(
    location: &Location,
    format: Format,
    naming: Option<Naming>,
    options: &OptionList,
) -> Result<()> {
    check_format(format, location.dir(), options)?;
    match naming.filter(|_| !options.settings().read_only) {
        Some(naming) => checks::config_hidden(&location.header_path_in(format), location.dir(), naming),
        None => Ok(()),
    }
}

/// Refuses a container that cannot be mounted as `request` asks, or not by this user.
pub(super) fn check_container(
    location: &Location,
    view: &Path,
    request: &MountRequest,
    is_new: bool,
    is_private: bool,
) -> Result<()> {
    let (dir, options) = (location.dir(), &request.options);
    let is_container = if is_new { request.container.container.is_some() } else { is_container(location) };
    match (is_container, options.shows_image()) {
        (true, false) => {
            refusals::check_options(dir, options, request.scope, is_private)?;
            mounter::check_available(dir, view, options.settings().allow_other)
        }
        (false, true) => Err(Diagnostic::new(
            format!("the volume in {} is not a container, and has no image", escape(dir)),
            "leave out -o image",
        )),
        _ => Ok(()),
    }
}

/// Refuses what only the gocryptfs format rules out.
pub(super) fn check_format(format: Format, dir: &Path, options: &OptionList) -> Result<()> {
    match format {
        Format::Gocryptfs if options.is_strict() => Err(checks::strict_needs_native(dir)),
        Format::Gocryptfs if !options.settings().read_only => checks::no_gocryptfs_writer(dir),
        _ => Ok(()),
    }
}

/// Makes the view read-only where writing is impossible or unsafe, and warns of that.
pub(super) fn final_options(
    asked: &OptionList,
    doubt: Option<&Diagnostic>,
    dir: &Path,
) -> Result<OptionList> {
    let storage = rustix::fs::statvfs(dir).map_err(Into::into).or_cannot("examine", dir)?;
    let dir = escape(dir);
    let warning = match doubt {
        _ if asked.settings().read_only => return Ok(asked.clone()),
        _ if storage.f_flag.contains(StatVfsMountFlags::RDONLY) => Diagnostic::new(
            format!("{dir} is on read-only storage, so the view is read-only"),
            "pass -o ro to say that this is meant",
        ),
        Some(doubt) => Diagnostic::new(format!("the view of {dir} is read-only: {doubt}"), &doubt.hint),
        None => return Ok(asked.clone()),
    };
    print_warning(&warning);
    Ok(OptionList { given: [&asked.given[..], &[MountOption::Ro]].concat() })
}

/// Warns that a writable gocryptfs volume is not safe in a crash.
pub(super) fn warn_of_format(key: &Key, dir: &Path, options: &OptionList) {
    if key.format() == Format::Gocryptfs && !options.settings().read_only {
        let dir = escape(dir);
        let names = if key.naming() == Naming::Plain { " whose names are not encrypted" } else { "" };
        warn(
            format!(
                "{dir} is a gocryptfs volume{names}: a crash during a write can damage data that was synced"
            ),
            "keep a backup, or migrate it with `cryptfs encrypt`: only the native format has the crash promise",
        );
    }
}

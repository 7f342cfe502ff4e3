//! `cryptfs status`: gathers what the kernel, the daemon and the lower folder tell about each view.

use std::path::Path;

use cryptfs_volume::{Location, Strays};

use super::mount::key_may_swap;
use crate::checks::clear_files::{clear_files_warning, how_to_import, retired_message, search_mounted};
use crate::checks::header_replaced;
use crate::container::refusals;
use crate::control::client::{Connection, DaemonState};
use crate::control::handle::{DaemonHandle, named_view};
use crate::control::{DaemonStatus, errors};
use crate::diagnostic::{Diagnostic, Result};
use crate::os;
use crate::os::mounts::{self, MountEntry};
use crate::output::{escape, some_paths};

/// Every view, or only the one at `view`.
pub fn views(view: Option<&Path>) -> Result<Vec<ViewStatus>> {
    let entries = match view {
        Some(view) => vec![named_view(view)?],
        None => mounts::views()?,
    };
    Ok(entries.into_iter().map(ViewStatus::query).collect())
}

/// `status` prints these names.
#[derive(Clone, Copy, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum ViewState {
    Mounted,
    Locked,
    Dead,
    Unreachable,
}

/// What is known about one view.
pub struct ViewStatus {
    pub entry: MountEntry,
    pub state: ViewState,
    /// The daemon's process ID.
    pub pid: Option<i32>,
    /// The daemon's answer, which only the view's owner and root get.
    pub status: Option<DaemonStatus>,
    /// What a search of the lower folder has found, with the volume for the hints.
    strays: Option<(Strays, Location)>,
    /// Whether it is a container's view, if the daemon has said.
    pub is_container: bool,
    /// What is wrong with that container.
    container_warnings: Vec<Diagnostic>,
}

impl ViewStatus {
    /// Asks the daemon, and does not search the lower folder.
    pub fn brief(entry: MountEntry) -> Self {
        let may_ask = entry.owner.is_some_and(os::may_act_as);
        let (state, pid, status) = match DaemonState::of(&entry) {
            DaemonState::Dead => (ViewState::Dead, None, None),
            DaemonState::Unreachable => (ViewState::Unreachable, None, None),
            DaemonState::Listening(daemon) if !may_ask => (ViewState::Mounted, daemon.pid(), None),
            DaemonState::Listening(daemon) => match (daemon.pid(), daemon.status()) {
                (pid, Ok(status)) => {
                    (if status.locked { ViewState::Locked } else { ViewState::Mounted }, pid, Some(status))
                }
                (pid, Err(_)) => (ViewState::Unreachable, pid, None),
            },
        };
        Self { entry, state, pid, status, strays: None, is_container: false, container_warnings: Vec::new() }
    }

    fn query(entry: MountEntry) -> Self {
        let Self { entry, state, pid, status, .. } = Self::brief(entry);
        let daemon = status
            .as_ref()
            .and_then(|_| DaemonHandle::at(Connection::to_device(entry.device, entry.owner?)?));
        let strays =
            daemon.as_ref().and_then(|daemon| Some((search_mounted(daemon)?, daemon.volume.location())));
        let container = daemon.filter(|daemon| daemon.volume.container);
        // Storage that has not answered the search would not answer this either.
        let container_warnings = container
            .iter()
            .filter(|_| strays.is_some())
            .flat_map(|it| container_warnings(it, &entry))
            .collect();
        Self { entry, state, pid, status, strays, is_container: container.is_some(), container_warnings }
    }

    /// The path of the lower folder. The daemon has its exact bytes, and the mount table may not.
    pub fn lower(&self) -> &Path {
        self.status.as_ref().map_or(&self.entry.source, |status| Path::new(&status.lower))
    }

    /// The mount options. The kernel's own are read from the mount table, so they are right after a remount too.
    pub fn options(&self) -> Vec<&'static str> {
        let mut options = vec![if self.entry.has("ro") { "ro" } else { "rw" }];
        let checks_callers = self.status.as_ref().is_some_and(|status| status.checks_callers);
        options.extend(self.entry.has("allow_other").then_some(if checks_callers {
            "allow_granted"
        } else {
            "allow_other"
        }));
        options
            .extend(["nosuid", "nodev", "noexec", "noatime"].into_iter().filter(|word| self.entry.has(word)));
        options.extend(self.status.as_ref().is_some_and(|status| status.strict).then_some("strict"));
        options
    }

    /// Whether the search for unencrypted files ended at its limit.
    pub fn is_search_cut_short(&self) -> bool {
        self.strays.as_ref().is_some_and(|(strays, _)| strays.is_cut_short)
    }

    /// Why the daemon runs in shared mode, if it does.
    pub fn why_shared(&self) -> Option<&str> {
        self.status.as_ref().filter(|status| status.shared)?.why_unwatched.as_deref()
    }

    /// What is wrong with the view, worst first.
    pub fn warnings(&self) -> Vec<Diagnostic> {
        let Some(status) = &self.status else {
            return match self.state {
                ViewState::Dead => vec![Diagnostic::new(
                    "the daemon has ended, and the view only keeps saves out of the folder under it",
                    errors::REPLACE_DEAD_VIEW,
                )],
                ViewState::Unreachable => {
                    vec![Diagnostic::new(
                        "the daemon does not answer",
                        "if it has died, `cryptfs unmount` clears the view",
                    )]
                }
                ViewState::Mounted | ViewState::Locked => Vec::new(),
            };
        };
        let (lower, strays) = (self.lower(), self.strays.as_ref());
        let all = [
            lower_gone(status),
            status.superseded.then(|| {
                Diagnostic::new(
                    "the view has locked for good, because the volume has been rekeyed or moved elsewhere",
                    errors::AFTER_A_REKEY,
                )
            }),
            status.header_replaced.then(|| header_replaced(lower)),
            status.lost.as_ref().map(|reason| {
                Diagnostic::new(
                    format!("not all that was written could be stored: {reason}"),
                    errors::AFTER_A_LOSS,
                )
            }),
            strays.and_then(|(strays, _)| clear_files_warning(lower, &strays.unencrypted)),
            status.key_may_swap.then(key_may_swap),
            unwatched(status),
            strays.filter(|(strays, _)| !strays.retired.is_empty()).map(|(strays, location)| {
                let files = format!(
                    "stored as {}",
                    some_paths(&Vec::from_iter(strays.retired.iter().map(|name| name.as_os_str())))
                );
                Diagnostic::new(retired_message(lower, &files), how_to_import(location))
            }),
        ];
        all.into_iter().flatten().chain(self.container_warnings.clone()).collect()
    }
}

fn container_warnings(daemon: &DaemonHandle, view: &MountEntry) -> impl Iterator<Item = Diagnostic> + use<> {
    let failed = mounts::inner_of(view).filter(|inner| mounts::has_ext4_errors(&inner.source)).map(|_| {
        Diagnostic::new(
            "the container's file system has met an error, and takes no more changes",
            "if the storage is full, free some room there; then close the container, and open it again",
        )
    });
    let beside = || {
        let location = daemon.open_location(None).ok()?;
        refusals::beside_image(location.dir(), &location.root().ok()?, daemon.volume.layout.as_ref()?)
    };
    failed.into_iter().chain(beside())
}

/// The warning for a lower folder that has been deleted, or replaced by another.
fn lower_gone(status: &DaemonStatus) -> Option<Diagnostic> {
    let dir = escape(&status.lower);
    if status.lower_deleted {
        return Some(Diagnostic::new(
            format!("{dir} has been deleted, so nothing can be stored"),
            "save open files elsewhere, unmount, and mount a restored copy of the folder",
        ));
    }
    status.lower_replaced.then(|| {
        let detail = match &status.lower_moved_to {
            Some(old) => format!("what it saved is in {}", escape(old)),
            None => "a file system was mounted or unmounted there, or the server replaced it".into(),
        };
        Diagnostic::new(
            format!("the view has stopped, because another folder is at {dir} now; {detail}"),
            "save open files elsewhere, then unmount and mount again; or put the old folder back, and the view goes on",
        )
    })
}

fn unwatched(status: &DaemonStatus) -> Option<Diagnostic> {
    let folders = status.unwatched_folders;
    let why = status.why_unwatched.as_ref().filter(|_| folders > 0)?;
    Some(Diagnostic::new(
        format!("{folders} of the folders in use cannot be watched for changes, because {why}"),
        "they still work, but more slowly; for full speed, remove the cause and mount again",
    ))
}

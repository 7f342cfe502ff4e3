//! `cryptfs list` and `cryptfs close`.

use std::path::{Path, PathBuf};

use clap::Args;
use cryptfs_volume::MoveState;

use super::resolve;
use crate::actions::status::{ViewState, ViewStatus};
use crate::actions::unmount;
use crate::diagnostic::{Cause, Diagnostic, Result, print_error, print_warning};
use crate::os::mounts::{self, MountEntry};
use crate::os::paths;
use crate::output::{self, Console, escape};
use crate::volume_list::{KnownVolumes, ListedVolume};

/// `list` prints these names.
#[derive(Clone, Copy, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum VolumeState {
    Open,
    Locked,
    Closed,
    /// Its folder holds no volume now, as when its disk is not plugged in.
    Missing,
    /// Its view is still mounted but no longer works.
    Dead,
    Unreachable,
    /// gocryptfs has mounted it, or its view is in another mount namespace.
    Elsewhere,
    /// An `encrypt`, `decrypt` or `rekey` is unfinished.
    Moving,
    /// Its entry has a mistake.
    Invalid,
}

/// One row of `list`.
pub struct VolumeRow {
    /// `None` for a view that was mounted without being remembered.
    pub entry: Option<ListedVolume>,
    pub state: VolumeState,
    pub dir: PathBuf,
    pub view: PathBuf,
}

/// The listed volumes in order, and then this user's other views.
pub fn list() -> Result<Vec<VolumeRow>> {
    let mut rows = Vec::from_iter(KnownVolumes::read()?.0.into_iter().map(|entry| {
        describe(&entry).unwrap_or_else(|error| {
            print_warning(&error);
            let (dir, view) = (entry.fields.dir.clone(), entry.fields.view.clone());
            let (view, dir) = (view.unwrap_or(dir.clone()).into(), dir.into());
            VolumeRow { entry: Some(entry), state: VolumeState::Invalid, dir, view }
        })
    }));
    for view in mounts::own_views()? {
        if !rows.iter().any(|row| row.view == view.point && view.is_view_of(&row.dir)) {
            rows.push(VolumeRow {
                entry: None,
                dir: view.source.clone(),
                view: view.point.clone(),
                state: state_of(view),
            });
        }
    }
    Ok(rows)
}

fn describe(entry: &ListedVolume) -> Result<VolumeRow> {
    entry.settings()?;
    entry.secrets()?;
    let location = entry.location()?;
    let (view, state) = match resolve::mounted_view(entry)? {
        Some(view) => (view.point.clone(), state_of(view)),
        None if resolve::open_elsewhere(entry).is_some() => (entry.view()?, VolumeState::Elsewhere),
        None if MoveState::read(&location).is_ok_and(|it| it.head().is_some()) => {
            (entry.view()?, VolumeState::Moving)
        }
        None if entry.is_missing() => (entry.view()?, VolumeState::Missing),
        None => (entry.view()?, VolumeState::Closed),
    };
    Ok(VolumeRow { entry: Some(entry.clone()), state, dir: location.dir().into(), view })
}

fn state_of(view: MountEntry) -> VolumeState {
    let ViewStatus { state, status, .. } = ViewStatus::brief(view);
    match state {
        _ if status.is_some_and(|it| it.has_lost_lower()) => VolumeState::Dead,
        ViewState::Mounted => VolumeState::Open,
        ViewState::Locked => VolumeState::Locked,
        ViewState::Dead => VolumeState::Dead,
        ViewState::Unreachable => VolumeState::Unreachable,
    }
}

#[derive(Args)]
pub struct CloseArgs {
    /// The volume's name, its folder or its view
    #[arg(required_unless_present = "all")]
    pub name: Option<PathBuf>,
    /// Close all of this user's views
    #[arg(long, conflicts_with = "name")]
    pub all: bool,
    /// Close it even while programs use it; what they have written is stored, and their next call fails
    #[arg(long)]
    pub force: bool,
}

/// Unmounts one volume or all. Unlike `unmount`, it is content with one that is closed.
pub fn close(console: Console, &CloseArgs { ref name, force, .. }: &CloseArgs) -> Result<()> {
    let close_one = |view: &Path| {
        let view = paths::resolve(view)?;
        unmount::unmount(&view, force).map(|()| console.done(&format!("Closed {}.\n", escape(view))))
    };
    if let Some(name) = name {
        return match resolve::find_view(console, name) {
            Err(error) if matches!(error.cause, Some(Cause::NotMounted)) => {
                console.note(&error.message);
                Ok(())
            }
            view => close_one(&view?),
        };
    }
    // Begin with the newest view, since it may be stored or mounted in an older one.
    let failures = mounts::own_views()?
        .iter()
        .rev()
        .filter_map(|view| close_one(&view.point).err())
        .map(print_error)
        .count();
    if failures == 0 {
        return Ok(());
    }
    let line = format!("could not close {}", output::count(failures as u64, "view"));
    Err(Diagnostic::new(line, "the errors above say why"))
}

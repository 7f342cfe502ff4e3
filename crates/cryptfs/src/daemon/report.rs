//! Builds the daemon's answers to the requests `Status` and `Describe`.

use std::sync::atomic::Ordering;

use rustix::io::Errno;
use wrapfs::internal::{AccessLevel, LowerState, OpStats, WatchCoverage};

use super::container::Container;
use super::key_manager::KeyState;
use super::view::ServedView;
use crate::access::{AccessEntry, AccessKind};
use crate::control::{AccessInfo, DaemonStatus, RequestStats, ViewInfo};
use crate::mount_options::Scope;
use crate::os::clock::BootTime;

/// This makes no call on the storage.
pub fn view_info(view: &ServedView, state: &KeyState) -> ViewInfo {
    let ServedView { args, config, .. } = view;
    let stays = |entry: &AccessEntry| entry.kind == AccessKind::Key && entry.leaving_since().is_none();
    let is_unmounted = view.container.as_ref().is_some_and(Container::is_unmounted);
    ViewInfo {
        dir: args.dir.clone().into(),
        identity: view.lower_identity,
        header: config.header.clone(),
        name: config.name.clone(),
        view: args.view.clone().into(),
        device: view.device,
        private: view.is_private(),
        session_scope: config.scope == Scope::Session,
        safeguards: args.options.safeguards(),
        locked: state.locked,
        holders_left: !view.access.key_holders().iter().any(|entry| stays(entry)),
        logins: state.logins.iter().map(|login| login.pid).collect(),
        layout: view.key.get().map(|key| key.volume.layout.clone()),
        keyless: view.key.get().is_none(),
        obsolete: state.is_superseded || state.shutdown.is_some() || is_unmounted,
        container: view.container.is_some(),
    }
}

pub fn status(view: &ServedView, state: &KeyState) -> DaemonStatus {
    let ServedView { args, config, mount, .. } = view;
    // A folder that was only moved still works. A network file system calls a deleted one stale.
    let links = lowerfs::Status::of(&view.lower).map(|status| status.links);
    let (shared, unwatched_folders, why) = match mount.coverage() {
        WatchCoverage::All => (false, 0, None),
        WatchCoverage::AllBut { folders, why } => (false, folders, Some(why)),
        WatchCoverage::Nothing(why) => (true, 0, Some(why)),
    };
    let (lower_replaced, lower_moved_to) = match mount.lower_state() {
        LowerState::Replaced { moved_to } => (true, moved_to.map(Into::into)),
        LowerState::Usable | LowerState::Deleted => (false, None),
    };
    DaemonStatus {
        lower: args.dir.clone().into(),
        name: config.name.clone(),
        format: view.key.get().map(|key| key.format.to_string()),
        cipher: view.key.get().map(|key| key.cipher.into()),
        scope: config.scope.to_string(),
        shared,
        why_unwatched: why.map(|why| why.to_string()),
        unwatched_folders,
        strict: args.options.is_strict(),
        lower_deleted: matches!(links, Ok(0) | Err(Errno::STALE | Errno::NOENT)),
        lower_replaced,
        lower_moved_to,
        superseded: state.is_superseded,
        header_replaced: view.is_header_replaced.load(Ordering::SeqCst),
        lost: view.loss(),
        locked: state.locked,
        logins: state.logins.len(),
        key_may_swap: !cryptfs_volume::keys_are_locked(),
        checks_callers: view.checks_callers(),
        access: view.access.entries().iter().filter_map(|entry| access_info(entry)).collect(),
        idle_seconds: config.idle.map(|idle| idle.as_secs()),
        seconds_left: state.expires.map(seconds_left),
        ciphertext: config.ciphertext.clone(),
        requests: mount.requests().into_iter().map(request_stats).collect(),
    }
}

/// `None` for an entry that allows nothing at present.
fn access_info(entry: &AccessEntry) -> Option<AccessInfo> {
    let level = Some(entry.level()).filter(|&level| level != AccessLevel::None)?;
    Some(AccessInfo {
        party: entry.party.resolve(|session| Some(session.root.pid()))?,
        uid: entry.party.session().map(|session| session.uid),
        granted: entry.kind == AccessKind::Grant,
        read_only: level == AccessLevel::Read,
        seconds_left: entry.until().map(seconds_left),
    })
}

fn request_stats(OpStats { kind, count, total, median, p99, max }: OpStats) -> RequestStats {
    let [total_ns, median_ns, p99_ns, max_ns] = [total, median, p99, max].map(|time| time.as_nanos() as u64);
    RequestStats { kind: kind.into(), count, total_ns, median_ns, p99_ns, max_ns }
}

fn seconds_left(deadline: BootTime) -> u64 {
    deadline.time_left().as_secs_f64().ceil() as u64
}

//! Watches the root of the lower folder for what a view does not show: a rekey that arrives from another machine, and
//! unencrypted files. It needs no key. It has a thread of its own, since the storage can hang.

use std::ffi::OsStr;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;
use std::{mem, thread};

use cryptfs_volume::{Format, Location, MoveState, Naming, RootScan};
use lowerfs::{Dir, Stamp, Status, StoredName, parent_of};

use super::view::{KeyFacts, ServedView};
use crate::checks::header_replaced;
use crate::os::inotify::Inotify;

/// How often the header is examined where inotify does not report all its changes.
const POLL_INTERVAL: Duration = Duration::from_secs(2);
/// inotify reports the view's own writes too. This pause after each batch of events lets a stream of them gather.
const BATCH_DELAY: Duration = Duration::from_millis(50);

pub struct RootMonitor {
    view: Arc<ServedView>,
    /// It holds the lower folder open.
    location: Location,
    /// `None` if the user has no inotify instance left.
    inotify: Option<Inotify>,
    /// Whether the header can change without an inotify event.
    must_poll: bool,
}

impl RootMonitor {
    /// Starts to watch, so that nothing is missed from now on.
    pub fn new(view: Arc<ServedView>, location: Location) -> Self {
        let header = location.header_path();
        let dirs = [location.dir(), parent_of(&header)].map(|path| location.resolve(path).open_dir().ok());
        let is_local = |dir: &Dir| {
            dir.open_for_reading().is_ok_and(|it| lowerfs::storage::is_remote(it.as_fd()) == Ok(false))
        };
        // An outside header may lie in a folder that cannot be listed, or be a link to another.
        let inotify = Inotify::watch(dirs.iter().flatten()).or_else(|_| Inotify::watch(&dirs[0])).ok();
        let must_poll = inotify.is_none()
            || !dirs.iter().all(|dir| dir.as_ref().is_some_and(is_local))
            || location.resolve(&header).link_status().is_ok_and(|status| status.kind.is_symlink());
        Self { view, location, inotify, must_poll }
    }

    /// Returns when the volume has moved on from the daemon's key.
    pub fn await_rekey(&self) {
        let key = self.view.key.wait();
        let mut stamps = self.poll_stamps();
        loop {
            let names = match &self.inotify {
                Some(inotify) => inotify.wait(self.must_poll.then_some(POLL_INTERVAL)),
                None => {
                    thread::sleep(POLL_INTERVAL);
                    Vec::new()
                }
            };
            let may_have_changed =
                names.iter().any(|name| name.as_ref().is_none_or(|it| self.may_be_header(it)))
                    || mem::replace(&mut stamps, self.poll_stamps()) != stamps;
            if may_have_changed && let Ok(scan) = RootScan::new(&self.location) {
                if is_superseded(&scan, key) {
                    return;
                }
                self.check_volume_id(&scan, key);
            }
            self.report_clear_files(&names, key);
            thread::sleep(BATCH_DELAY);
        }
    }

    /// The names of spares, conflict copies and the marker of a move all begin as a header's does.
    fn may_be_header(&self, name: &StoredName) -> bool {
        let header = self.location.header_path();
        let stems = [OsStr::new(crate::PROGRAM), header.file_stem().unwrap_or_default()];
        stems.iter().any(|stem| name.as_bytes().starts_with(stem.as_bytes()))
    }

    /// The stamps of the marker, which appears when a rekey begins, and of the header. `None` if inotify suffices.
    fn poll_stamps(&self) -> Option<[Option<Stamp>; 2]> {
        // Clients of network storage answer a `stat` from their cache, and ask the server at an `open`.
        let stamp =
            |path: &Path| Some(Status::of(self.location.resolve(path).open_regular().ok()??).ok()?.stamp());
        self.must_poll.then(|| [stamp(&self.location.marker_path()), stamp(&self.location.header_path())])
    }

    /// Warns if the header has become another volume's. The view stays unlocked, as it may be the last way to the files.
    fn check_volume_id(&self, scan: &RootScan, key: &KeyFacts) {
        let lineages = key.volume.lineage.zip(scan.headers().lineage());
        let is_replaced = lineages.is_some_and(|(own, found)| own.volume_id != found.volume_id);
        let was_replaced = self.view.is_header_replaced.swap(is_replaced, Ordering::SeqCst);
        if is_replaced && !was_replaced {
            tracing::warn!("{}", header_replaced(self.location.dir()));
        }
    }

    /// Logs a warning without any name. A volume with plain names is skipped: only the contents tell there, so each of
    /// the view's own files would have to be read.
    fn report_clear_files(&self, names: &[Option<StoredName>], key: &KeyFacts) {
        let layout = &key.volume.layout;
        let is_clear = |name| layout.is_unencrypted_in_root(&self.view.lower, name);
        if layout.naming != Naming::Plain && names.iter().flatten().any(is_clear) {
            tracing::warn!(
                "unencrypted files have appeared in {}; `cryptfs status` names them, and `cryptfs adopt` takes them in",
                self.location.dir().display()
            );
        }
    }
}

/// A header that is only missing does not count, since the view may be the last way to the files.
fn is_superseded(scan: &RootScan, key: &KeyFacts) -> bool {
    let head = MoveState::read(scan.location()).ok().and_then(MoveState::head);
    let has_migrated = || key.format == Format::Gocryptfs && scan.headers().lineage().is_some();
    head.is_some_and(|head| [head.lead, head.other].contains(&key.fingerprint))
        || key.volume.lineage.map_or_else(has_migrated, |own| scan.later_header(own).is_some())
}

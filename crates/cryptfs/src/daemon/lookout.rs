//! Watches the top of the lower folder for what a view does not show: a rekey that arrives from another machine,
//! and clear files. It has no key, and has a thread of its own, since the storage can hang.

use std::ffi::{OsStr, OsString};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use cryptfs_volume::{Format, Location, MoveState, Naming, RootScan, VolumeLayout};
use lowerfs::{Dir, Stamp, Status, StoredName, parent_of};

use super::keeper::Custody;
use super::keyed::KeyFacts;
use crate::checks::generation::header_replaced;
use crate::os::arrivals::Arrivals;

/// How often the header is looked at where its changes go unheard.
const INTERVAL: Duration = Duration::from_secs(2);
/// The view's own writes are heard too. After each batch this pause lets a stream of them gather.
const PAUSE: Duration = Duration::from_millis(50);

pub struct Lookout {
    /// It holds the lower folder open.
    location: Location,
    /// `None` if the user has no inotify instance left.
    arrivals: Option<Arrivals>,
    hears_all: bool,
}

impl Lookout {
    /// Nothing that arrives from now on is missed.
    pub fn new(location: Location) -> Self {
        let header = location.header_path();
        let folders = [location.dir(), parent_of(&header)].map(|path| location.resolve(path).open_dir().ok());
        let is_local = |folder: &Dir| {
            folder.open_for_reading().is_ok_and(|it| lowerfs::storage::is_remote(it.as_fd()) == Ok(false))
        };
        // An outside header may lie in a folder that cannot be listed, or be a link to another.
        let arrivals =
            Arrivals::watch(folders.iter().flatten()).or_else(|_| Arrivals::watch(&folders[0])).ok();
        let hears_all = arrivals.is_some()
            && folders.iter().all(|folder| folder.as_ref().is_some_and(is_local))
            && !location.resolve(&header).link_status().is_ok_and(|status| status.kind.is_symlink());
        Self { location, arrivals, hears_all }
    }

    /// Returns when the volume has left the daemon's key behind.
    pub fn await_successor(&self, custody: &Custody) {
        let key = custody.key.wait();
        let mut stamps = if self.hears_all { Default::default() } else { self.stamps() };
        loop {
            let names = match &self.arrivals {
                Some(arrivals) => arrivals.wait((!self.hears_all).then_some(INTERVAL)),
                None => {
                    std::thread::sleep(INTERVAL);
                    Vec::new()
                }
            };
            let is_heard =
                names.iter().any(|name| name.as_deref().is_none_or(|name| self.may_be_header(name)));
            let mut is_seen = || std::mem::replace(&mut stamps, self.stamps()) != stamps;
            if (is_heard || !self.hears_all && is_seen())
                && let Ok(scan) = RootScan::new(&self.location)
            {
                if is_superseded(&scan, key) {
                    return;
                }
                let is_replaced = is_header_replaced(&scan, key);
                if !std::mem::replace(&mut custody.state.lock().is_header_replaced, is_replaced)
                    && is_replaced
                {
                    tracing::warn!("{}", header_replaced(self.location.dir()));
                }
            }
            self.report_clear_files(names, &key.bearings.landmarks);
            std::thread::sleep(PAUSE);
        }
    }

    /// Spares, conflict copies and the marker of a move all begin as a header does.
    fn may_be_header(&self, name: &OsStr) -> bool {
        let header = self.location.header_path();
        let stems = [OsStr::new(crate::PROGRAM), header.file_stem().unwrap_or_default()];
        stems.iter().any(|stem| name.as_bytes().starts_with(stem.as_bytes()))
    }

    /// What changes when a rekey begins, and when it replaces the header.
    fn stamps(&self) -> [Option<Stamp>; 2] {
        // Clients of network storage answer a `stat` from their cache, and ask the server at an `open`.
        let stamp =
            |path: &Path| Some(Status::of(self.location.resolve(path).open_regular().ok()??).ok()?.stamp());
        [stamp(&self.location.marker_path()), stamp(&self.location.header_path())]
    }

    /// The log gets no name. With plain names only the contents tell, and each of the view's own files would be read.
    fn report_clear_files(&self, names: Vec<Option<OsString>>, landmarks: &VolumeLayout) {
        let Ok(root) = self.location.root() else { return };
        let is_clear = |name: OsString| {
            StoredName::new(name.as_bytes()).is_ok_and(|name| landmarks.is_unencrypted_in_root(&root, &name))
        };
        if landmarks.naming != Naming::Plain && names.into_iter().flatten().any(is_clear) {
            tracing::warn!(
                "unencrypted files have appeared in {}; `cryptfs status` names them, and `cryptfs adopt` takes them in",
                self.location.dir().display()
            );
        }
    }
}

/// A header that is only missing changes nothing: the view may be the last way to the files.
fn is_superseded(scan: &RootScan, key: &KeyFacts) -> bool {
    let head = MoveState::read(scan.location()).ok().and_then(MoveState::head);
    let has_migrated = || key.format == Format::Gocryptfs && scan.headers().lineage().is_some();
    head.is_some_and(|head| [head.lead, head.other].contains(&key.fingerprint))
        || key.bearings.lineage.map_or_else(has_migrated, |own| scan.later_header(own).is_some())
}

/// This is no reason to lock either.
fn is_header_replaced(scan: &RootScan, key: &KeyFacts) -> bool {
    key.bearings
        .lineage
        .zip(scan.headers().lineage())
        .is_some_and(|(own, found)| own.volume_id != found.volume_id)
}

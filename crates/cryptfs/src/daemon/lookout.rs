//! Watches the top of the lower folder for what a view does not show: a rekey that arrives from another machine,
//! and clear files. It has no key, and has a thread of its own, since the storage can hang.

use std::ffi::{OsStr, OsString};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use cryptfs_tools::convert as moving;
use cryptfs_volume::{Format, Landmarks, Naming, Volume};

use super::keeper::Custody;
use super::keyed::KeyFacts;
use crate::checks::generation::{header_replaced, later_header};
use crate::control::reach::Reached;
use crate::os::arrivals::Arrivals;
use crate::os::paths;

/// How often the header is looked at where its changes go unheard.
const INTERVAL: Duration = Duration::from_secs(2);
/// The view's own writes are heard too. After each batch this pause lets a stream of them gather.
const PAUSE: Duration = Duration::from_millis(50);

pub struct Lookout {
    volume: Reached,
    /// `None` if the user has no inotify instance left.
    arrivals: Option<Arrivals>,
    hears_all: bool,
}

impl Lookout {
    /// Nothing that arrives from now on is missed.
    pub fn new(volume: Reached) -> Self {
        let header = volume.location.header_path();
        let folders = [&*volume.location.dir, header.parent().unwrap_or(Path::new("/"))];
        let is_local = |folder: &Path| {
            paths::open_folder(folder)
                .is_ok_and(|it| lowerfs::storage::is_remote(it.as_fd()).is_ok_and(|it| !it))
        };
        // An outside header may lie in a folder that cannot be listed, or be a link to another.
        let arrivals = Arrivals::watch(folders).or_else(|_| Arrivals::watch([folders[0]])).ok();
        let hears_all = arrivals.is_some() && folders.into_iter().all(is_local) && !header.is_symlink();
        Self { volume, arrivals, hears_all }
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
            if is_heard || !self.hears_all && is_seen() {
                if self.is_superseded(key) {
                    return;
                }
                let is_replaced = self.is_header_replaced(key);
                if !std::mem::replace(&mut custody.state.lock().is_header_replaced, is_replaced)
                    && is_replaced
                {
                    tracing::warn!("{}", header_replaced(&self.volume.shown));
                }
            }
            self.report_clear_files(names, &key.bearings.landmarks);
            std::thread::sleep(PAUSE);
        }
    }

    /// Spares, conflict copies and the marker of a move all begin as a header does.
    fn may_be_header(&self, name: &OsStr) -> bool {
        let header = self.volume.location.header_path();
        let stems = [OsStr::new(crate::PROGRAM), header.file_stem().unwrap_or_default()];
        stems.iter().any(|stem| name.as_bytes().starts_with(stem.as_bytes()))
    }

    /// What changes when a rekey begins, and when it replaces the header.
    fn stamps(&self) -> [Option<(u64, i64, i64)>; 2] {
        // Clients of network storage answer a `stat` from their cache, and ask the server at an `open`.
        let stamp = |path: &Path| {
            paths::open_at_once(path)
                .and_then(|it| it.metadata())
                .ok()
                .map(|it| (it.size(), it.mtime(), it.mtime_nsec()))
        };
        [stamp(&self.volume.location.marker_path()), stamp(&self.volume.location.header_path())]
    }

    /// A header that is only missing changes nothing: the view may be the last way to the files.
    fn is_superseded(&self, key: &KeyFacts) -> bool {
        let location = &self.volume.location;
        let is_moving = moving::unfinished(location)
            .is_ok_and(|head| head.is_some_and(|head| [head.lead, head.other].contains(&key.fingerprint)));
        let has_migrated = || key.format == Format::Gocryptfs && Volume::open(location).is_ok();
        is_moving
            || key.bearings.lineage.map_or_else(has_migrated, |own| later_header(location, own).is_some())
    }

    /// This is no reason to lock either.
    fn is_header_replaced(&self, key: &KeyFacts) -> bool {
        let found = Volume::open(&self.volume.location).ok().map(|volume| volume.lineage());
        key.bearings.lineage.zip(found).is_some_and(|(own, found)| own.volume_id != found.volume_id)
    }

    /// The log gets no name. With plain names only the contents tell, and each of the view's own files would be read.
    fn report_clear_files(&self, names: Vec<Option<OsString>>, landmarks: &Landmarks) {
        let is_clear = |name: OsString| landmarks.is_unencrypted_at_top(&self.volume.location.dir, &name);
        if landmarks.naming != Naming::Plain && names.into_iter().flatten().any(is_clear) {
            tracing::warn!(
                "unencrypted files have appeared in {}; `cryptfs status` names them, and `cryptfs adopt` takes them in",
                self.volume.shown.display()
            );
        }
    }
}

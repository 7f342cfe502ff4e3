//! The file that keeps a volume shut while it is in two forms, and lets one process at a time go on.

use std::cell::Cell;
use std::fs::{self, File, TryLockError};
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use cryptfs_format::marker::{HEAD_LEN, Head, PathHash, RECORD_LEN, Record};
use rustix::fs::{AtFlags, CWD, OFlags, Timespec, Timestamps};

use super::Order;
use crate::copy::inventory::{Index, Inventory};
use crate::copy::metadata::Look;
use crate::copy::{Error, Refusal};
use crate::disk;
use crate::disk::sync_folder;
use cryptfs_volume::{Key, Location, MoveState, ReadKey, storage};
use lowerfs::parent_of;

/// The marker, locked. One that says nothing yet shuts nothing, and goes when this is dropped.
pub struct Marker {
    path: PathBuf,
    file: File,
    head: Option<Head>,
    /// The times of the folder from before the marker was made, if this process has made it.
    root_times: Option<[Timespec; 2]>,
    /// And its time of modification from just after.
    marked_at: Cell<Option<SystemTime>>,
}

/// Checks that the holder of `lead` began the move, and gives the source's key if that is another one.
pub fn other_key(location: &Location, head: &Head, lead: &ReadKey) -> Result<Option<ReadKey>, Error> {
    if head.lead != lead.key().fingerprint() {
        return Err(Refusal::OtherHeader.at(location.dir()));
    }
    lead.other_key_in(head).map_err(|_| Refusal::MarkerUnusable.at(location.marker_path()))
}

pub(super) fn head_for(order: &Order<'_>) -> Head {
    let mut head = match (order.from(), order.to()) {
        (Some(from), Some(to)) => Head::new(order.kind, &to.master, Some((from.master(), &from.to_bytes()))),
        (None, Some(to)) => Head::new(order.kind, &to.master, None),
        (Some(from), None) => Head::new(order.kind, from.master(), None),
        (None, None) => unreachable!("one side of a move has a key"),
    };
    head.from_gocryptfs = matches!(order.from(), Some(Key::Gocryptfs(_)));
    head
}

impl Marker {
    /// Opens the marker or makes an empty one, unless another process has it.
    pub fn take(location: &Location) -> Result<Self, Error> {
        let path = location.marker_path();
        let root = fs::metadata(location.dir()).map_err(Error::at(location.dir()))?;
        let flags = OFlags::RDWR | OFlags::CREATE | OFlags::NOFOLLOW;
        let file = disk::open_quietly(CWD, path.as_os_str().as_bytes(), flags).map_err(Error::at(&path))?;
        let is_locked = !matches!(file.try_lock(), Err(TryLockError::WouldBlock));
        let status = file.metadata().map_err(Error::at(&path))?;
        if !is_locked || status.nlink() == 0 {
            return Err(Refusal::MoveRuns.at(location.dir()));
        }
        let mut bytes = Vec::new();
        if status.is_file() && status.nlink() == 1 {
            (&file).take(HEAD_LEN as u64).read_to_end(&mut bytes).map_err(Error::at(&path))?;
        } else {
            return Err(Refusal::MarkerUnusable.at(path));
        }
        let head = match MoveState::parse(&bytes) {
            MoveState::Unreadable => return Err(Refusal::MarkerUnusable.at(&path)),
            state => state.head(),
        };
        let time = |tv_sec, tv_nsec| Timespec { tv_sec, tv_nsec };
        let root_times = [time(root.atime(), root.atime_nsec()), time(root.mtime(), root.mtime_nsec())];
        location.root().iter().for_each(storage::remove_scratch_dirs);
        let marked_at = modified(location.dir()).into();
        Ok(Self { path, file, marked_at, root_times: head.is_none().then_some(root_times), head })
    }

    /// The unfinished move, if there is one.
    pub fn head(&self) -> Option<&Head> {
        self.head.as_ref()
    }

    /// Runs a step that makes and removes files of its own, so that a refusal still leaves the folder's times.
    pub fn trying<T>(&self, step: impl FnOnce(&Path) -> T) -> T {
        let dir = parent_of(&self.path);
        let was_untouched = modified(dir) == self.marked_at.get();
        let result = step(dir);
        if was_untouched {
            self.marked_at.set(modified(dir));
        }
        result
    }

    /// Gives `found` back if it is the move `wanted`, at whatever stage.
    pub(super) fn confirm(&self, found: Head, wanted: &Head) -> Result<Head, Error> {
        let mut wanted = wanted.clone();
        (wanted.phase, wanted.keeps_header) = (found.phase, found.keeps_header);
        if found == wanted { Ok(found) } else { Err(Refusal::OtherHeader.at(parent_of(&self.path))) }
    }

    /// Whether a file here can be so long. Only a position is set.
    pub(super) fn can_reach(&self, size: u64) -> bool {
        rustix::fs::seek(&self.file, rustix::fs::SeekFrom::Start(size)) != Err(rustix::io::Errno::INVAL)
    }

    /// The owner and group that a new file gets here.
    pub(super) fn owner(&self) -> Option<(u32, u32)> {
        self.file.metadata().ok().map(|status| (status.uid(), status.gid()))
    }

    /// Whether this user may give a new file here a time. Only its owner may, unless the storage is lenient.
    pub(super) fn can_set_times(&self) -> bool {
        self.file.set_modified(SystemTime::now()).map_err(|error| error.kind())
            != Err(io::ErrorKind::PermissionDenied)
    }

    pub(super) fn write(&mut self, head: &Head) -> Result<(), Error> {
        if self.head.is_none() {
            self.file.set_len(0).map_err(Error::at(&self.path))?;
        }
        self.file
            .write_all_at(&head.to_bytes(), 0)
            .and_then(|()| self.file.sync_all())
            .map_err(Error::at(&self.path))?;
        self.head = Some(head.clone());
        Ok(sync_folder(parent_of(&self.path))?)
    }

    /// Gives each folder the mode and times that an earlier run saw, and records those of the others.
    pub(super) fn remember(&mut self, inventory: &mut Inventory) -> Result<(), Error> {
        if let Some([accessed, modified]) = self.root_times.take() {
            let root = &mut inventory.folders[0].look;
            *root = Look { accessed, modified, ..*root };
        }
        self.merge(inventory).map_err(Error::at(&self.path))
    }

    fn merge(&self, inventory: &mut Inventory) -> io::Result<()> {
        let mut paths = vec![(PathHash::ROOT, 0, false)];
        for index in 1..inventory.folders.len() as Index {
            let parent = paths[inventory.node(index).parent as usize].0;
            paths.push((parent.child(inventory.stored(index).as_bytes()), index, false));
        }
        paths.sort_unstable();
        let mut end = HEAD_LEN as u64;
        for record in self.records()? {
            let record = record?;
            end += RECORD_LEN as u64;
            if let Ok(at) = paths.binary_search_by_key(&record.path, |&(path, ..)| path) {
                inventory.folders[paths[at].1 as usize].look = look_of(&record);
                paths[at].2 = true;
            }
        }
        paths.retain(|&(.., is_recorded)| !is_recorded);
        for some in paths.chunks(1024) {
            let records = Vec::from_iter(some.iter().flat_map(|&(path, index, _)| {
                let Look { mode, accessed, modified } = inventory.node(index).look;
                let times = [accessed, modified].map(|time| (time.tv_sec, time.tv_nsec as u32));
                Record { path, mode, times }.to_bytes()
            }));
            self.file.write_all_at(&records, end)?;
            end += records.len() as u64;
        }
        self.file.sync_all()
    }

    fn records(&self) -> io::Result<impl Iterator<Item = io::Result<Record>>> {
        let count = self.file.metadata()?.len().saturating_sub(HEAD_LEN as u64) / RECORD_LEN as u64;
        let mut file = BufReader::new(&self.file);
        file.seek(SeekFrom::Start(HEAD_LEN as u64))?;
        Ok((0..count).map(move |_| {
            let mut bytes = [0; RECORD_LEN];
            file.read_exact(&mut bytes).map(|()| Record::parse(&bytes))
        }))
    }

    /// Ends the move, and gives the folder its times back.
    pub(super) fn remove(self) -> Result<(), Error> {
        let dir = &parent_of(&self.path).to_owned();
        let root =
            self.records().into_iter().flatten().flatten().find(|record| record.path == PathHash::ROOT);
        fs::remove_file(&self.path).map_err(Error::at(&self.path))?;
        // SMB deletes an open file only when it is closed, which changes the folder's mtime once more.
        drop(self);
        root.inspect(|root| set_times(dir, &look_of(root).times()));
        Ok(sync_folder(dir)?)
    }
}

fn modified(dir: &Path) -> Option<SystemTime> {
    fs::metadata(dir).and_then(|status| status.modified()).ok()
}

fn set_times(dir: &Path, times: &Timestamps) {
    // Only the folder's owner may.
    let _ = rustix::fs::utimensat(CWD, dir, times, AtFlags::empty());
}

fn look_of(record: &Record) -> Look {
    let [accessed, modified] = record.times.map(|(tv_sec, nanos)| Timespec { tv_sec, tv_nsec: nanos.into() });
    Look { mode: record.mode, accessed, modified }
}

impl Drop for Marker {
    fn drop(&mut self) {
        if self.head.is_none() {
            let dir = parent_of(&self.path);
            let is_untouched = modified(dir) == self.marked_at.get();
            // An empty one that stays does no harm.
            let _ = fs::remove_file(&self.path);
            if let Some([last_access, last_modification]) = self.root_times.filter(|_| is_untouched) {
                set_times(dir, &Timestamps { last_access, last_modification });
            }
        }
    }
}

//! The file that keeps a volume shut during a move, lets only one process work on it, and saves its folders' metadata.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};

use cryptfs_format::marker::{FolderRecord, HEAD_LEN, MarkerHead, PathHash, RECORD_LEN};
use cryptfs_volume::diagnostic::{Diagnostic, Result, escape};
use cryptfs_volume::keys::SlotLabel;
use cryptfs_volume::names::is_temp_copy;
use cryptfs_volume::{Location, MoveState, VolumeKey, storage};
use lowerfs::inode_flags::is_undeletable;
use lowerfs::locks::{LockKind, try_flock};
use lowerfs::{Dir, File, LowerFile, Status, StoredName, Widening, entry, inode, parent_of};
use rustix::fs::{OFlags, Timespec};
use rustix::time::{ClockId, clock_gettime};

use crate::copy::{Inventory, SavedMetadata};
use crate::read::fatal_at;
use crate::read::unfinished::unusable_marker;

/// How many records are read or written in one call.
const RECORDS_PER_CALL: usize = 1024;

/// The marker, open and locked. One that has no head yet shuts nothing, and is removed when this is dropped.
pub struct MoveMarker {
    root: Dir,
    name: StoredName,
    /// For messages.
    path: PathBuf,
    file: File,
    head: Option<MarkerHead>,
    /// Records that go to the disk in one write with the first head.
    first_records: Vec<u8>,
    /// The root's times from before the marker was created, if it had no head.
    root_before: Option<SavedMetadata>,
    /// The root's mtime after this process last changed it. If it has another, its old times are not restored.
    root_mtime: Cell<Option<Timespec>>,
}

impl MoveMarker {
    /// Opens the marker or creates an empty one. Fails if another process has it.
    pub fn take(location: &Location) -> Result<Self> {
        let (root, name, path) = (location.root()?, location.marker_name(), location.marker_path());
        let before = SavedMetadata::of(&Status::of(&root).map_err(fatal_at(location.dir()))?);
        // An append-only folder would take a marker, and never let it go.
        if is_undeletable(&root) == Ok(true) {
            return Err(undeletable(location.dir()));
        }
        let was_left = matches!(root.status_of(&name), Ok(Some(_)));
        let fd = entry::open(&root, &name, OFlags::RDWR | OFlags::CREATE | OFlags::NOATIME, 0o600);
        let file = File::new(fd.map_err(fatal_at(&path))?, Widening::Never);
        // On storage that has no `flock`, the move goes ahead without one.
        let is_locked = try_flock(file.as_fd(), LockKind::Write).unwrap_or(true);
        let status = Status::of(&file).map_err(fatal_at(&path))?;
        if !is_locked || status.links == 0 {
            return Err(Diagnostic::new(
                format!("another cryptfs is moving the files in {}", escape(location.dir())),
                "wait for it to end; or stop it, and run it again to finish it, or with --undo to go back",
            ));
        }
        if !status.kind.is_file() || status.links > 1 {
            return Err(unusable_marker(&path));
        }
        let mut bytes = [0; HEAD_LEN];
        let len = file.read_at(&mut bytes, 0).map_err(fatal_at(&path))?;
        let head = match MoveState::parse(&bytes[..len]) {
            MoveState::Unreadable => return Err(unusable_marker(&path)),
            state => state.head(),
        };
        storage::remove_scratch_dirs(&root);
        if was_left && head.is_none() {
            // A preflight that was killed may have left the empty file of a rehearsal. One that stays does no harm.
            let names = root.names().into_iter().flatten().map_while(Result::ok);
            names.filter(is_temp_copy).for_each(|name| _ = root.remove(&name));
        }
        let (root_before, root_mtime) = (head.is_none().then_some(before), mtime(&root).into());
        Ok(Self { root, name, path, file, head, first_records: Vec::new(), root_before, root_mtime })
    }

    /// The unfinished move, if there is one.
    pub fn head(&self) -> Option<&MarkerHead> {
        self.head.as_ref()
    }

    /// Runs a step that creates and removes entries in the root, so that a refusal still restores the root's times.
    pub fn probing<T>(&self, step: impl FnOnce(&Dir) -> T) -> T {
        let was_untouched = mtime(&self.root) == self.root_mtime.get();
        let result = step(&self.root);
        if was_untouched {
            self.root_mtime.set(mtime(&self.root));
        }
        result
    }

    /// Whether this user may set the mtime of a new file here. Only its owner may, unless the storage is lenient.
    pub(super) fn can_set_times(&self) -> bool {
        let set = inode::set_times(self, None, Some(clock_gettime(ClockId::Realtime)));
        set.map_err(|errno| errno.kind()) != Err(ErrorKind::PermissionDenied)
    }

    pub(super) fn write(&mut self, head: &MarkerHead) -> Result<()> {
        let bytes = [&head.to_bytes()[..], &std::mem::take(&mut self.first_records)].concat();
        let emptied = if self.head.is_none() { self.file.set_size(0) } else { Ok(()) };
        let written = emptied.and_then(|()| self.file.write_at(&bytes, 0));
        written.and_then(|()| self.file.sync(false)).map_err(fatal_at(&self.path))?;
        self.head = Some(head.clone());
        self.root.sync_if_readable().map_err(fatal_at(parent_of(&self.path)))
    }

    /// Gives each folder of `inventory` the mode and times that an earlier run has recorded, and records those of the others.
    pub(super) fn save_dir_metadata(&mut self, inventory: &mut Inventory) -> Result<()> {
        if let Some(before) = self.root_before.take() {
            inventory.set_metadata(0, SavedMetadata { mode: inventory.dir(0).metadata.mode, ..before });
        }
        self.merge_records(inventory).map_err(fatal_at(&self.path))
    }

    fn merge_records(&self, inventory: &mut Inventory) -> io::Result<()> {
        let mut dirs = vec![(PathHash::ROOT, 0, false)];
        for index in 1..inventory.dir_count() {
            let name = inventory.dir_name(index);
            dirs.push((dirs[name.dir as usize].0.child(name.stored.as_bytes()), index, false));
        }
        dirs.sort_unstable();
        let mut end = self.for_each_dir(|path, metadata| {
            if let Ok(position) = dirs.binary_search_by_key(&path, |&(path, ..)| path)
                && !metadata.is_outdated_by(inventory.dir(dirs[position].1).metadata.mode)
            {
                inventory.set_metadata(dirs[position].1, metadata);
                dirs[position].2 = true;
            }
        })?;
        dirs.retain(|&(.., is_recorded)| !is_recorded);
        for chunk in dirs.chunks(RECORDS_PER_CALL) {
            let records = Vec::from_iter(chunk.iter().flat_map(|&(path, index, _)| {
                let SavedMetadata { mode, accessed, modified } = inventory.dir(index).metadata;
                let times = [accessed, modified].map(|time| (time.tv_sec, time.tv_nsec as u32));
                FolderRecord { path, mode, times }.to_bytes()
            }));
            self.file.write_at(&records, end)?;
            end += records.len() as u64;
        }
        self.file.sync(false)
    }

    /// What is recorded of the folders of either side.
    pub(super) fn dir_metadata(&self) -> io::Result<BTreeMap<PathHash, SavedMetadata>> {
        let mut all = BTreeMap::new();
        self.for_each_dir(|path, metadata| _ = all.insert(path, metadata)).map(|_| all)
    }

    /// Notes come too, under hashes that no folder has.
    fn for_each_dir(&self, mut visit: impl FnMut(PathHash, SavedMetadata)) -> io::Result<u64> {
        self.for_each_record(|record| {
            let FolderRecord { path, mode, times } = FolderRecord::parse(record);
            let [accessed, modified] =
                times.map(|(tv_sec, nanos)| Timespec { tv_sec, tv_nsec: nanos.into() });
            visit(path, SavedMetadata { mode, accessed, modified });
        })
    }

    /// Gives the offset after the last whole record.
    fn for_each_record(&self, mut visit: impl FnMut(&[u8; RECORD_LEN])) -> io::Result<u64> {
        let (mut buffer, mut end) = (vec![0; RECORDS_PER_CALL * RECORD_LEN], HEAD_LEN as u64);
        loop {
            let len = self.file.read_at(&mut buffer, end)?;
            for record in buffer[..len].as_chunks().0 {
                visit(record);
                end += RECORD_LEN as u64;
            }
            if len < buffer.len() {
                return Ok(end);
            }
        }
    }

    /// Durably adds bytes to what an undo will find under `name`.
    pub(super) fn add_note(&self, name: PathHash, note: &[u8]) -> Result<()> {
        if note.is_empty() {
            return Ok(());
        }
        let written =
            self.for_each_record(|_| ()).and_then(|end| self.file.write_at(&name.note_records(note), end));
        written.and_then(|()| self.file.sync(false)).map_err(fatal_at(&self.path))
    }

    pub(super) fn note(&self, name: PathHash) -> Result<Vec<u8>> {
        let mut note = Vec::new();
        let read = self.for_each_record(|record| note.extend(name.note_part(record).unwrap_or_default()));
        read.map(|_| note).map_err(fatal_at(&self.path))
    }

    /// Notes the slots that a rekey is to remove, so that a run without the flags still removes them.
    pub fn note_removals(&mut self, labels: &[SlotLabel]) -> Result<()> {
        let noted = self.removals()?;
        let new = labels.iter().filter(|label| !noted.contains(label));
        let note = String::from_iter(new.flat_map(|label| [label.as_str(), "\n"]));
        if self.head.is_some() {
            return self.add_note(PathHash::of_removals(), note.as_bytes());
        }
        self.first_records = PathHash::of_removals().note_records(note.as_bytes());
        Ok(())
    }

    /// The labels that an interrupted rekey has [noted](Self::note_removals).
    pub fn removals(&self) -> Result<Vec<SlotLabel>> {
        let note = if self.head.is_some() { self.note(PathHash::of_removals())? } else { Vec::new() };
        Ok(String::from_utf8_lossy(&note).lines().filter_map(SlotLabel::new).collect())
    }

    /// The text of the header that the rekey to `new` has replaced, if the marker has it whole.
    pub fn old_header(&self, new: &VolumeKey) -> Result<Option<Vec<u8>>> {
        let sealed = self.note(PathHash::of_old_header(&new.master))?;
        Ok(MarkerHead::open_old_header(&new.master, &sealed).ok())
    }

    pub(super) fn save_old_header(&self, new: &VolumeKey, text: &str) -> Result<()> {
        let sealed = MarkerHead::seal_old_header(&new.master, text.as_bytes());
        self.add_note(PathHash::of_old_header(&new.master), &sealed)
    }

    /// Ends the move, and restores the root's times.
    pub(super) fn remove(self) -> Result<()> {
        let (root, dir, mut saved) = (self.root.clone(), parent_of(&self.path).to_owned(), None);
        // Neither a record that cannot be read, nor a folder of another user, is worth keeping the volume shut for.
        let _ = self
            .for_each_dir(|path, metadata| saved = saved.or((path == PathHash::ROOT).then_some(metadata)));
        root.remove(&self.name).map_err(fatal_at(&self.path))?;
        // SMB deletes an open file only when it is closed, which changes the folder's mtime once more.
        drop(self);
        let _ = saved.map(|saved| saved.set_times(&root));
        root.sync_if_readable().map_err(fatal_at(&dir))
    }
}

fn mtime(dir: &Dir) -> Option<Timespec> {
    Status::of(dir).ok().map(|status| status.modified)
}

/// The marker also serves as a sample of a new file on this storage.
impl AsFd for MoveMarker {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

impl Drop for MoveMarker {
    fn drop(&mut self) {
        if self.head.is_none() {
            let is_untouched = mtime(&self.root) == self.root_mtime.get();
            // An empty marker that stays does no harm, and only the folder's owner may set its times.
            let _ = self.root.remove(&self.name);
            let _ = self.root_before.filter(|_| is_untouched).map(|before| before.set_times(&self.root));
        }
    }
}

pub(super) fn undeletable(path: &Path) -> Diagnostic {
    Diagnostic::new(
        format!("{} is immutable or append-only, so the move could not change it", escape(path)),
        "have root run `chattr -i -a` on it; in a volume, `cryptfs locate` gives its stored path",
    )
}

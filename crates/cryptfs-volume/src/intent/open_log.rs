//! The log file of a live mount, from its creation to its removal.

use std::io::{ErrorKind, Result};
use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

use cryptfs_format::intent::{ENTRY_LEN, IntentCipher, IntentEntry, Intents, MAX_ENTRIES, PREFIX};
use cryptfs_format::page::Origin;
use cryptfs_format::random;
use lowerfs::locks::{self, LockKind};
use lowerfs::{Dir, File, LowerFile, Status, StoredName, Widening, inode, known_name};
use rustix::fs::{Timespec, UTIME_NOW};

use super::{binding, keeping_mtime, lock_offset, machine_root, remove};

/// The link count is read at most this often, to see whether a sync tool has deleted the log.
const RECHECK: Duration = Duration::from_millis(10);

pub(super) struct OpenLog {
    name: StoredName,
    binding: Vec<u8>,
    /// Its `flock` shows that the mount is alive.
    file: File,
    /// So does a record lock on this, where the storage is remote.
    machine_root: Option<OwnedFd>,
    pub(super) intents: Intents,
    entries: usize,
    /// When it was last seen to have a link.
    checked: Instant,
}

impl OpenLog {
    /// Makes a log with its first entry, durably.
    pub(super) fn create(root: &Dir, is_remote: bool, cipher: &IntentCipher, origin: Origin) -> Result<Self> {
        let name = known_name(format!("{PREFIX}{:016x}", u64::from_le_bytes(random::public())));
        let file = keeping_mtime(root, || root.create_file(&name, 0o600))?;
        let begun = Self::begin(file, name.clone(), is_remote, cipher, origin);
        // A folder is synced through a descriptor for reading, which a root of mode 0300 does not give.
        begun
            .and_then(|log| root.with_widening(Widening::Always).sync().map(|()| log))
            .inspect_err(|_| drop(remove(root, &name)))
    }

    fn begin(
        file: File,
        name: StoredName,
        is_remote: bool,
        cipher: &IntentCipher,
        origin: Origin,
    ) -> Result<Self> {
        let status = Status::of(&file)?;
        let ctime = (status.changed.tv_sec, status.changed.tv_nsec as u32);
        // Whoever backs up the folder must be able to read it. Some storage has no modes, or no locks.
        let _ = inode::set_mode(&file, 0o644);
        if matches!(locks::try_flock(file.as_fd(), LockKind::Write), Ok(false)) {
            return Err(ErrorKind::WouldBlock.into());
        }
        let (binding, intents) = (binding(&status, is_remote), Intents::new(origin, ctime));
        let mut log =
            Self { name, binding, file, machine_root: None, intents, entries: 0, checked: Instant::now() };
        if let Some(offset) = lock_offset(&log.name).filter(|_| is_remote) {
            let machine = log.machine_root.insert(machine_root()?);
            locks::try_lock(machine.as_fd(), offset..=offset, LockKind::Read)?;
        }
        log.append(cipher, IntentEntry::Begin(origin, ctime)).map(|()| log)
    }

    /// Whether it has room only for [`IntentEntry::Overflow`].
    pub(super) fn is_full(&self) -> bool {
        self.entries + 1 == MAX_ENTRIES
    }

    /// Returns once the entry is on the disk.
    pub(super) fn append(&mut self, cipher: &IntentCipher, entry: IntentEntry) -> Result<()> {
        let sealed = cipher.seal(self.name.as_bytes(), &self.binding, entry);
        self.file.write_at(&sealed, (self.entries * ENTRY_LEN) as u64)?;
        self.file.sync(true)?;
        self.entries += 1;
        self.intents.add(entry);
        Ok(())
    }

    /// Sets the mtime, which tells the replay how long the mount went on writing.
    pub(super) fn touch(&self) {
        let _ = inode::set_times(&self.file, None, Some(Timespec { tv_sec: 0, tv_nsec: UTIME_NOW }));
    }

    pub(super) fn has_been_deleted(&mut self) -> bool {
        if self.checked.elapsed() < RECHECK {
            return false;
        }
        self.checked = Instant::now();
        Status::of(&self.file).is_ok_and(|status| status.links == 0)
    }

    pub(super) fn remove(self, root: &Dir) -> Result<()> {
        // The file is closed first, since network storage would keep it under another name.
        drop((self.file, self.machine_root));
        remove(root, &self.name)
    }
}

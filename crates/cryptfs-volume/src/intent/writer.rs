//! The log of a live mount.

use std::io::{ErrorKind, Result};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant, SystemTime};

use cryptfs_format::intent::{ENTRY_LEN, Entry, IntentCipher, Intents, MAX_ENTRIES, PREFIX, Scope};
use cryptfs_format::page::{FileId, Origin};
use cryptfs_format::size::Stored;
use cryptfs_format::{VolumeKey, random};
use cryptfs_layers::IntentLog;
use lowerfs::locks::{self, LockKind};
use lowerfs::storage::is_remote;
use lowerfs::{Dir, File, LowerFile, Status, StoredName, inode, known_name};
use parking_lot::Mutex;
use rustix::fs::{Timespec, UTIME_NOW};

use super::{DeadLog, binding, keeping_mtime, lock_offset, machine_root, remove};

/// The log's mtime is moved on by the first change after this long.
pub const HEARTBEAT: Duration = Duration::from_secs(30);
/// Each entry waits for the disk. After this many within one heartbeat, the log overflows instead.
const BURST: usize = 256;
/// A change looks whether a sync tool has deleted the log, unless another has within this time.
const RECHECK: Duration = Duration::from_millis(10);

/// A mount's log in the lower folder, which exists from the first change on. This holds no key.
pub struct LogFile {
    root: Dir,
    is_remote: bool,
    state: Mutex<State>,
    on_change: OnceLock<Box<dyn Fn() + Send + Sync>>,
}

/// The latest change so far.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct LastChange {
    number: u64,
    time: Instant,
}

impl LastChange {
    /// How long ago it began.
    pub fn age(self) -> Duration {
        self.time.elapsed()
    }
}

struct State {
    origin: Origin,
    open: Option<Open>,
    last_beat: SystemTime,
    entries_since_beat: usize,
    /// Whether this user may not write to the root. That is tried again at the next heartbeat.
    is_refused: bool,
    must_stay: bool,
    last_change: Option<LastChange>,
    /// Whether `last_change` has yet to be [taken](LogFile::take_last_change).
    is_news: bool,
}

struct Open {
    name: StoredName,
    binding: Vec<u8>,
    /// Its `flock` says that the mount lives.
    file: File,
    /// So does a lock on this, where the storage is remote.
    machine_root: Option<OwnedFd>,
    intents: Intents,
    entries: usize,
    /// When it was last seen to have a name.
    checked: Instant,
}

/// The part that has the key, and so goes with the layer.
struct Writer {
    log: Arc<LogFile>,
    cipher: IntentCipher,
}

impl LogFile {
    /// For a mount of the folder `root`. It writes nothing yet.
    pub fn new(root: Dir) -> Result<Arc<Self>> {
        let state = Mutex::new(State::new());
        Ok(Arc::new(Self { is_remote: is_remote(root.as_fd())?, root, state, on_change: OnceLock::new() }))
    }

    /// Has `call` run whenever there is a [last change](Self::last_change) again. It must not wait.
    pub fn on_change(&self, call: impl Fn() + Send + Sync + 'static) {
        self.on_change.get_or_init(|| Box::new(call));
    }

    /// `None` if it has been taken, or there has been none.
    pub fn last_change(&self) -> Option<LastChange> {
        let state = self.state.lock();
        state.last_change.filter(|_| state.is_news)
    }

    /// For [`close_after`](Self::close_after).
    pub fn take_last_change(&self) -> Option<LastChange> {
        let mut state = self.state.lock();
        state.is_news = false;
        state.last_change
    }

    /// Removes the log, unless a later change needs it. `change` must have ended, and the storage been synced since.
    ///
    /// A log excuses every file that the mount has made. So the sooner it goes, the less damage a crash can pass off as its own.
    pub fn close_after(&self, change: LastChange) {
        let mut state = self.state.lock();
        if state.last_change == Some(change) {
            self.remove(&mut state);
        }
    }

    /// The lower folder.
    pub fn root(&self) -> &Dir {
        &self.root
    }

    /// What the logs of dead mounts in the same folder say.
    pub fn intents_of_dead_mounts(&self, key: &VolumeKey) -> Vec<Intents> {
        let names = self.root.names().into_iter().flatten().map_while(Result::ok);
        DeadLog::among(&self.root, names, key).into_iter().map(|log| log.intents).collect()
    }

    /// What a layer writes the log through.
    pub fn writer(self: &Arc<Self>, key: &VolumeKey) -> Box<dyn IntentLog> {
        Box::new(Writer { log: self.clone(), cipher: IntentCipher::new(&key.master) })
    }

    /// Removes the log. The layer must have stopped changing files, and the storage been synced since.
    pub fn close(&self) {
        self.remove(&mut self.state.lock());
    }

    fn remove(&self, state: &mut State) {
        if state.must_stay {
            return;
        }
        // The file is closed first, since network storage would keep it under another name.
        let name = std::mem::replace(state, State::new()).open.map(|open| open.name);
        if let Some(Err(error)) = name.map(|name| remove(&self.root, &name)) {
            tracing::warn!(%error, "the intent log cannot be removed, so the next mount looks for a crash");
        }
    }
}

impl State {
    fn new() -> Self {
        Self {
            origin: Origin::generate(),
            open: None,
            last_beat: SystemTime::now(),
            entries_since_beat: 0,
            is_refused: false,
            must_stay: false,
            last_change: None,
            is_news: false,
        }
    }

    fn beat(&mut self) {
        if !self.last_beat.elapsed().is_ok_and(|age| age < HEARTBEAT) {
            (self.last_beat, self.entries_since_beat, self.is_refused) = (SystemTime::now(), 0, false);
            if let Some(open) = &self.open {
                let _ = inode::set_times(&open.file, None, Some(Timespec { tv_sec: 0, tv_nsec: UTIME_NOW }));
            }
        }
    }
}

impl Open {
    fn has_been_deleted(&mut self) -> bool {
        if self.checked.elapsed() < RECHECK {
            return false;
        }
        self.checked = Instant::now();
        Status::of(&self.file).is_ok_and(|status| status.links == 0)
    }
}

impl IntentLog for Writer {
    fn origin(&self) -> Origin {
        self.log.state.lock().origin
    }

    fn announce(&self, file: FileId, size: Stored, scope: Scope, ends_soundly: &dyn Fn() -> bool) {
        let state = &mut *self.log.state.lock();
        state.beat();
        let number = state.last_change.map_or(0, |change| change.number + 1);
        state.last_change = Some(LastChange { number, time: Instant::now() });
        if !std::mem::replace(&mut state.is_news, true) {
            self.log.on_change.get().inspect(|call| call());
        }
        if !state.is_refused
            && let Err(error) = self.cover(state, file, size, scope, ends_soundly)
        {
            state.is_refused = error.kind() == ErrorKind::PermissionDenied;
            tracing::warn!(%error, "the intent log cannot be written, so a crash now would need `check --repair`");
        }
    }

    fn keep(&self) {
        self.log.state.lock().must_stay = true;
    }
}

impl Writer {
    fn cover(
        &self,
        state: &mut State,
        file: FileId,
        size: Stored,
        scope: Scope,
        ends_soundly: &dyn Fn() -> bool,
    ) -> Result<()> {
        // Remote storage would take a round trip, and may not count links.
        state.open.take_if(|open| !self.log.is_remote && open.has_been_deleted());
        let open = match &mut state.open {
            Some(open) => open,
            absent => absent.insert(self.create(state.origin)?),
        };
        let covered = open.intents.scope(file);
        let is_needless = covered.is_some_and(|covered| covered.union(scope) == covered);
        if is_needless || open.intents.has_overflowed || (covered.is_none() && !ends_soundly()) {
            return Ok(());
        }
        state.entries_since_beat += 1;
        let entry = if state.entries_since_beat > BURST || open.entries + 1 == MAX_ENTRIES {
            Entry::Overflow
        } else {
            Entry::Change(file, size, scope)
        };
        self.append(open, entry)
    }

    fn create(&self, origin: Origin) -> Result<Open> {
        let root = &self.log.root;
        let name = known_name(format!("{PREFIX}{:016x}", u64::from_le_bytes(random::public())));
        let file = keeping_mtime(root, || root.create_file(&name, 0o600))?;
        self.begin(file, name.clone(), origin).inspect_err(|_| drop(remove(root, &name)))
    }

    fn begin(&self, file: File, name: StoredName, origin: Origin) -> Result<Open> {
        let root = &self.log.root;
        let (status, is_remote) = (Status::of(&file)?, self.log.is_remote);
        let ctime = (status.changed.tv_sec, status.changed.tv_nsec as u32);
        // Whoever backs up the folder must be able to read it. Some storage has no modes, or no locks.
        let _ = inode::set_mode(&file, 0o644);
        let mut open = Open {
            name,
            binding: binding(&status, is_remote),
            file,
            machine_root: None,
            intents: Intents::new(origin, ctime),
            entries: 0,
            checked: Instant::now(),
        };
        if matches!(locks::try_flock(open.file.as_fd(), LockKind::Write), Ok(false)) {
            return Err(ErrorKind::WouldBlock.into());
        }
        if let Some(offset) = lock_offset(&open.name).filter(|_| is_remote) {
            locks::try_lock(
                open.machine_root.insert(machine_root()?).as_fd(),
                offset..=offset,
                LockKind::Read,
            )?;
        }
        self.append(&mut open, Entry::Begin(origin, ctime))?;
        root.sync().map(|()| open)
    }

    fn append(&self, open: &mut Open, entry: Entry) -> Result<()> {
        let sealed = self.cipher.seal(open.name.as_bytes(), &open.binding, entry);
        open.file.write_at(&sealed, (open.entries * ENTRY_LEN) as u64)?;
        open.file.sync(true)?;
        open.entries += 1;
        open.intents.add(entry);
        Ok(())
    }
}

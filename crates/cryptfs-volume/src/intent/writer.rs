//! Decides which changes of a live mount get an entry in its log, and when the log can go.

use std::io::{ErrorKind, Result};
use std::os::fd::AsFd;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant, SystemTime};

use cryptfs_format::VolumeKey;
use cryptfs_format::intent::{ChangeScope, IntentCipher, IntentEntry, Intents};
use cryptfs_format::page::{FileId, Origin};
use cryptfs_format::size::Stored;
use cryptfs_layers::IntentLog;
use lowerfs::Dir;
use lowerfs::storage::is_remote;
use parking_lot::Mutex;

use super::DeadLog;
use super::open_log::OpenLog;

/// The log's mtime is updated by the first change after this long.
pub const HEARTBEAT: Duration = Duration::from_secs(30);
/// Each entry waits for the disk. After this many within one heartbeat, the log overflows instead.
const MAX_BURST: usize = 256;

/// A mount's log in the lower folder, which exists from the first change on. This holds no key.
pub struct LogFile {
    root: Dir,
    is_remote: bool,
    state: Mutex<LogState>,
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

struct LogState {
    origin: Origin,
    open: Option<OpenLog>,
    last_heartbeat: SystemTime,
    entries_since_heartbeat: usize,
    /// Whether this user may not write to the root. That is tried again at the next heartbeat.
    is_refused: bool,
    /// Whether a change has failed halfway, so that the next mount must replay the log.
    must_stay: bool,
    last_change: Option<LastChange>,
    /// Whether `last_change` has yet to be [taken](LogFile::take_last_change).
    is_untaken: bool,
}

/// The part that has the key. The layer owns it, so that locking the view drops it.
struct LogWriter {
    log: Arc<LogFile>,
    cipher: IntentCipher,
}

impl LogFile {
    /// The log for a mount of the folder `root`. It writes nothing yet.
    pub fn new(root: Dir) -> Result<Arc<Self>> {
        let state = Mutex::new(LogState::new());
        Ok(Arc::new(Self { is_remote: is_remote(root.as_fd())?, root, state, on_change: OnceLock::new() }))
    }

    /// Sets what to call at the first change after the [last one](Self::last_change) was taken. `call` must not block.
    pub fn on_change(&self, call: impl Fn() + Send + Sync + 'static) {
        self.on_change.get_or_init(|| Box::new(call));
    }

    /// The latest change, unless it has been taken.
    pub fn last_change(&self) -> Option<LastChange> {
        let state = self.state.lock();
        state.last_change.filter(|_| state.is_untaken)
    }

    /// Gives the latest change for [`close_after`](Self::close_after), and arms [`on_change`](Self::on_change) again.
    pub fn take_last_change(&self) -> Option<LastChange> {
        let mut state = self.state.lock();
        state.is_untaken = false;
        state.last_change
    }

    /// Removes the log, unless a later change needs it. `change` must have ended, and the storage been synced since.
    ///
    /// While a log exists, a replay takes a wrong ending in any file that the mount has made for the work of a crash. So
    /// the sooner it goes, the less real damage can be mistaken for that.
    pub fn close_after(&self, change: LastChange) {
        let mut state = self.state.lock();
        if state.last_change == Some(change) {
            self.remove(&mut state);
        }
    }

    /// What the logs of dead mounts in the same folder say.
    pub fn intents_of_dead_mounts(&self, key: &VolumeKey) -> Vec<Intents> {
        let names = self.root.names().into_iter().flatten().map_while(Result::ok);
        DeadLog::among(&self.root, names, key).into_iter().map(|log| log.intents).collect()
    }

    /// What a layer writes the log through.
    pub fn writer(self: &Arc<Self>, key: &VolumeKey) -> Box<dyn IntentLog> {
        Box::new(LogWriter { log: self.clone(), cipher: IntentCipher::new(&key.master) })
    }

    /// Removes the log. The layer must have stopped changing files, and the storage been synced since.
    pub fn close(&self) {
        self.remove(&mut self.state.lock());
    }

    fn remove(&self, state: &mut LogState) {
        if state.must_stay {
            return;
        }
        if let Some(Err(error)) =
            std::mem::replace(state, LogState::new()).open.map(|open| open.remove(&self.root))
        {
            tracing::warn!(%error, "the intent log cannot be removed, so the next mount looks for a crash");
        }
    }
}

impl LogState {
    fn new() -> Self {
        Self {
            origin: Origin::generate(),
            open: None,
            last_heartbeat: SystemTime::now(),
            entries_since_heartbeat: 0,
            is_refused: false,
            must_stay: false,
            last_change: None,
            is_untaken: false,
        }
    }

    fn heartbeat(&mut self) {
        if !self.last_heartbeat.elapsed().is_ok_and(|age| age < HEARTBEAT) {
            (self.last_heartbeat, self.entries_since_heartbeat, self.is_refused) =
                (SystemTime::now(), 0, false);
            self.open.iter().for_each(OpenLog::touch);
        }
    }
}

impl IntentLog for LogWriter {
    fn origin(&self) -> Origin {
        self.log.state.lock().origin
    }

    fn log_intent(&self, file: FileId, size: Stored, scope: ChangeScope, ends_soundly: &dyn Fn() -> bool) {
        let state = &mut *self.log.state.lock();
        state.heartbeat();
        let number = state.last_change.map_or(0, |change| change.number + 1);
        state.last_change = Some(LastChange { number, time: Instant::now() });
        if !std::mem::replace(&mut state.is_untaken, true) {
            self.log.on_change.get().inspect(|call| call());
        }
        if !state.is_refused
            && let Err(error) = self.record(state, file, size, scope, ends_soundly)
        {
            state.is_refused = error.kind() == ErrorKind::PermissionDenied;
            tracing::warn!(%error, "the intent log cannot be written, so a crash now would need `check --repair`");
        }
    }

    fn keep(&self) {
        self.log.state.lock().must_stay = true;
    }
}

impl LogWriter {
    fn record(
        &self,
        state: &mut LogState,
        file: FileId,
        size: Stored,
        scope: ChangeScope,
        ends_soundly: &dyn Fn() -> bool,
    ) -> Result<()> {
        let LogFile { root, is_remote, .. } = &*self.log;
        // A deleted log is made anew. On remote storage the check would take a round trip, and links may not be counted.
        state.open.take_if(|open| !is_remote && open.has_been_deleted());
        let open = match &mut state.open {
            Some(open) => open,
            absent => absent.insert(OpenLog::create(root, *is_remote, &self.cipher, state.origin)?),
        };
        let covered = open.intents.scope(file);
        let is_needless = covered.is_some_and(|covered| covered.union(scope) == covered);
        if is_needless || open.intents.has_overflowed || (covered.is_none() && !ends_soundly()) {
            return Ok(());
        }
        state.entries_since_heartbeat += 1;
        let entry = if state.entries_since_heartbeat > MAX_BURST || open.is_full() {
            IntentEntry::Overflow
        } else {
            IntentEntry::Change(file, size, scope)
        };
        open.append(&self.cipher, entry)
    }
}

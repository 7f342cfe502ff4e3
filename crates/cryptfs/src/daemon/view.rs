//! What the daemon's threads share: the mounted view, its settings, and the facts about its key.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use cryptfs_layers::{AnyLayer, Gocryptfs, Native};
use cryptfs_volume::intent::LogFile;
use cryptfs_volume::keys::Lineage;
use cryptfs_volume::{Format, Key};
use lowerfs::Dir;
use wrapfs::internal::MountState;

use super::config::{DaemonArgs, DaemonConfig};
use super::container::Container;
use crate::access::AccessList;
use crate::control::VolumeFacts;
use crate::diagnostic::reason;
use crate::volume_lock::{LockId, VolumeLock};

/// The view that this daemon serves.
pub struct ServedView {
    pub args: DaemonArgs,
    pub config: DaemonConfig,
    /// The volume lock belongs to this open file description.
    pub lower: Dir,
    /// The lower folder's device and inode, as `unique_identity` gives them.
    pub lower_identity: (u64, u64),
    /// The view's device number.
    pub device: u64,
    /// The namespaces of a private view.
    pub namespaces: Vec<OwnedFd>,
    pub mount: Arc<MountState<AnyLayer>>,
    pub intent_log: Arc<LogFile>,
    pub access: Arc<AccessList>,
    pub container: Option<Container>,
    /// The first key sets this, and no other key is accepted afterwards.
    pub key: OnceLock<KeyFacts>,
    /// Whether the header now has another volume's ID. The root monitor sets this.
    pub is_header_replaced: AtomicBool,
}

impl ServedView {
    /// Whether `cryptfs run` has mounted it. Such a view ends with the last `run` that uses it.
    pub fn is_private(&self) -> bool {
        self.config.private_device.is_some()
    }

    /// Whether the kernel lets other users' requests through.
    pub fn allows_others(&self) -> bool {
        self.args.options.settings().allow_other
    }

    /// Whether each caller is checked against the access list.
    pub fn checks_callers(&self) -> bool {
        self.args.options.checks_callers(self.config.scope)
    }

    /// Why writes have been lost since the mount, if any have.
    pub fn loss(&self) -> Option<String> {
        let own = self.mount.losses().map(|lost| reason(&lost.into()));
        own.or_else(|| self.container.as_ref()?.loss())
    }

    /// Whether any program has a file open for writing.
    pub fn has_writers(&self) -> bool {
        let in_container = |container: &Container| container.programs().iter().any(|it| it.writes);
        self.container.as_ref().map_or_else(|| self.mount.has_writers(), in_container)
    }

    /// For how long no program has used the view. Of a container it is only known whether files are open.
    pub fn unused_for(&self) -> Duration {
        match &self.container {
            Some(container) if container.has_open_files() => Duration::ZERO,
            Some(_) => Duration::MAX,
            None => self.mount.idle_times().current,
        }
    }

    /// The device number that programs see on the view's files.
    pub fn device_of_files(&self) -> u64 {
        self.container.as_ref().and_then(Container::device).unwrap_or(self.device)
    }

    /// Lets those who want the volume lock of `key`, or of the header, find this view.
    pub fn advertise(&self, key: &KeyFacts) -> io::Result<()> {
        let mut ids = self.config.header_lock.into_iter().chain([key.lock_id]);
        ids.try_for_each(|id| VolumeLock::new(&self.lower, id).advertise(self.device, &self.args.dir))
    }
}

/// What the daemon knows about the key while the view is locked too. None of it reveals the key.
pub struct KeyFacts {
    pub identity: [u8; 32],
    pub fingerprint: [u8; 16],
    pub lock_id: LockId,
    pub format: Format,
    pub cipher: &'static str,
    pub volume: VolumeFacts,
}

impl KeyFacts {
    pub fn of(key: &Key, volume: VolumeFacts) -> Self {
        Self {
            identity: key.identity(),
            fingerprint: key.fingerprint(),
            lock_id: LockId::of_key(key),
            format: key.format(),
            cipher: key.cipher_name(),
            volume,
        }
    }

    /// Builds the layer for `key`. This leaves traces of the key in the calling thread's stack and registers.
    pub fn layer(&self, key: &Key, args: &DaemonArgs, intent_log: &Arc<LogFile>) -> AnyLayer {
        match key {
            Key::Native(key) => {
                let is_marked = self.volume.lineage.is_some_and(Lineage::is_marked);
                let layer = Native::new(key).strict(args.options.is_strict()).in_marked_volume(is_marked);
                let crashes = intent_log.intents_of_dead_mounts(key);
                AnyLayer::Native(layer.logging(intent_log.writer(key)).with_dead_logs(crashes).into())
            }
            Key::Gocryptfs(key) => AnyLayer::Gocryptfs(Gocryptfs::new(key).into()),
        }
    }
}

//! What a daemon makes of a key: a layer, which alone holds it, and some facts that outlast a lock.

use std::sync::Arc;

use cryptfs_layers::{AnyLayer, Gocryptfs, Native};
use cryptfs_volume::intent::LogFile;
use cryptfs_volume::keys::Lineage;
use cryptfs_volume::{Format, Key};
use wrapfs::internal::Served;

use crate::claim::Mark;
use crate::control::Bearings;

/// The controls of a mount, whose layer can be taken out and put back.
pub type View = Arc<Served<AnyLayer>>;

/// What is known of the key while it is away.
#[derive(Clone)]
pub struct KeyFacts {
    pub identity: [u8; 32],
    pub fingerprint: [u8; 16],
    pub mark: Mark,
    pub format: Format,
    pub cipher: &'static str,
    pub bearings: Bearings,
}

impl KeyFacts {
    /// None of them is secret.
    pub fn of(key: &Key, bearings: Bearings) -> Self {
        Self {
            identity: key.identity(),
            fingerprint: key.fingerprint(),
            mark: Mark::of_key(key),
            format: key.format(),
            cipher: key.cipher_name(),
            bearings,
        }
    }
}

/// All that a layer is made from, besides the key.
pub struct LayerOptions {
    pub strict: bool,
    pub intent_log: Arc<LogFile>,
}

impl LayerOptions {
    /// This leaves residue of the key in the calling thread.
    pub fn layer(&self, key: &Key, facts: &KeyFacts) -> AnyLayer {
        match key {
            Key::Native(key) => {
                let is_marked = facts.bearings.lineage.is_some_and(Lineage::is_marked);
                let layer = Native::new(key).strict(self.strict).in_marked_volume(is_marked);
                let crashes = self.intent_log.intents_of_dead_mounts(key);
                AnyLayer::Native(layer.logging(self.intent_log.writer(key)).excusing(crashes).into())
            }
            Key::Gocryptfs(key) => AnyLayer::Gocryptfs(Gocryptfs::new(key).into()),
        }
    }
}

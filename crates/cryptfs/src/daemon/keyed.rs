//! A mount whose layer, which alone holds the key, can be taken out and put back.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use cryptfs_layers::{Gocryptfs, Native};
use cryptfs_volume::intent::{self, LogFile};
use cryptfs_volume::{Key, Naming};
use wrapfs::internal::{Controls, Oversight, Served, Site, serve, without_residue};
use wrapfs::{Mount, MountOptions};

use crate::claim::Mark;

/// What is known of the key while it is away.
#[derive(Clone, Copy)]
pub struct KeyFacts {
    pub identity: [u8; 32],
    pub mark: Mark,
    pub format: &'static str,
    pub cipher: &'static str,
    pub naming: Naming,
}

impl KeyFacts {
    /// None of them is secret.
    pub fn of(key: &Key) -> Self {
        let (format, cipher) = (key.format().name(), key.cipher_name());
        Self { identity: key.identity(), mark: Mark::of_key(key), format, cipher, naming: key.naming() }
    }
}

/// The layer for either format.
pub enum Layer {
    Native(Box<Native>),
    Gocryptfs(Box<Gocryptfs>),
}

/// The controls of a mount of either.
#[derive(Clone)]
pub enum Keyed {
    Native(Arc<Served<Native>>),
    Gocryptfs(Arc<Served<Gocryptfs>>),
}

/// All that a layer is made from, besides the key.
#[derive(Clone)]
pub struct LayerOptions {
    pub strict: bool,
    pub volume_is_marked: bool,
    pub intent_log: Arc<LogFile>,
}

impl Layer {
    /// This leaves residue of the key in the calling thread.
    pub fn new(key: &Key, LayerOptions { strict, volume_is_marked, intent_log }: &LayerOptions) -> Self {
        match key {
            Key::Native(key) => {
                let layer = Native::new(key).strict(*strict).in_marked_volume(*volume_is_marked);
                let crashes = intent::crashes(intent_log.root(), key);
                Self::Native(layer.logging(intent_log.writer(key)).excusing(crashes).into())
            }
            Key::Gocryptfs(key) => Self::Gocryptfs(Gocryptfs::new(key).into()),
        }
    }

    /// Returns once the view works.
    pub fn mount(
        self,
        lower: OwnedFd,
        site: Site<'_>,
        options: &MountOptions,
        oversight: Oversight,
    ) -> io::Result<(Mount, Keyed)> {
        match self {
            Self::Native(layer) => {
                serve(*layer, lower, site, options, oversight).map(|(mount, it)| (mount, Keyed::Native(it)))
            }
            Self::Gocryptfs(layer) => serve(*layer, lower, site, options, oversight)
                .map(|(mount, it)| (mount, Keyed::Gocryptfs(it))),
        }
    }
}

impl Keyed {
    /// What is the same for both.
    pub fn controls(&self) -> &dyn Controls {
        match self {
            Self::Native(served) => &**served,
            Self::Gocryptfs(served) => &**served,
        }
    }

    /// Afterwards the process has no trace of the key.
    pub fn lock(&self) {
        without_residue(|| self.controls().lock());
    }

    /// `layer` is of the key that was mounted.
    pub fn unlock(&self, layer: Layer) {
        without_residue(|| match (self, layer) {
            (Self::Native(served), Layer::Native(layer)) => served.unlock(*layer),
            (Self::Gocryptfs(served), Layer::Gocryptfs(layer)) => served.unlock(*layer),
            _ => unreachable!("a key's identity includes its format"),
        });
    }
}

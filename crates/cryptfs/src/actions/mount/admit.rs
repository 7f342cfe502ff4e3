//! The steps between having the key and serving the volume: the volume lock, the warnings, and crash recovery.

use std::os::fd::OwnedFd;

use cryptfs_volume::{Key, ReadKey, RootScan, WriteKey};

use crate::checks::clear_files::warn_of_strays;
use crate::context::Context;
use crate::control::VolumeFacts;
use crate::diagnostic::Result;
use crate::mount_options::OptionList;
use crate::trust::ObservedKey;
use crate::volume_lock::{LockId, VolumeLock};
use crate::{checks, crash, open};

/// A volume that is ready to be served.
pub struct AdmittedVolume {
    /// The lower folder, with the key's volume lock.
    pub lower: OwnedFd,
    pub key: MountKey,
    pub volume_facts: VolumeFacts,
}

/// The key that a daemon is started with.
pub enum MountKey {
    ReadOnly(Key),
    Writable(Box<WriteKey>),
}

impl MountKey {
    /// The bare key, for a daemon whose view is `read_only` or not.
    pub(super) fn for_view(self, read_only: bool) -> Key {
        match (self, read_only) {
            (Self::Writable(key), _) => key.key().clone(),
            (Self::ReadOnly(key), true) => key,
            (Self::ReadOnly(_), false) => unreachable!("a writable view is admitted with a `WriteKey`"),
        }
    }
}

/// Takes the volume lock of `key`, warns of stored files that the view will not show, and mends what a crash has left.
pub(super) fn admit(context: &Context, key: &ReadKey, options: &OptionList) -> Result<AdmittedVolume> {
    let (lower, location) = open::open_for_locking(key.location())?;
    VolumeLock::new(&lower, LockId::of_key(key.key())).take(context.console, location.dir())?;
    // The prompt and the volume lock can both have taken long, so the root is scanned again.
    let scan = RootScan::new(&location)?;
    let mount_key = if options.settings().read_only {
        key.check_current(&scan)?;
        MountKey::ReadOnly(key.key().clone())
    } else {
        let write_key = key.for_writing(&scan)?;
        checks::generation::check_latest(&scan)?;
        MountKey::Writable(write_key.into())
    };
    let layout = scan.layout(key.key());
    warn_of_strays(&scan, key.key(), &layout);
    if let Some(native) = key.key().native() {
        context.trust.adopt_expected_key(&ObservedKey::new(&location, scan.headers(), native));
        checks::storage::warn_of_short_names(&scan, native);
    }
    // Strict mode does not trust the intent log, and leaves what a crash has left to `check --repair`.
    if let (MountKey::Writable(write_key), false) = (&mount_key, options.is_strict()) {
        crash::mend(context.console, &scan, write_key);
    }
    let volume_facts = VolumeFacts { lineage: scan.headers().lineage(), layout };
    Ok(AdmittedVolume { lower, key: mount_key, volume_facts })
}

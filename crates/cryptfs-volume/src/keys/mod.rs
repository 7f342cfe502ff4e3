//! Making a native volume, and changing its slots or its master key. Of a gocryptfs volume, only the passphrase can change.

mod create;
mod gocryptfs;
mod kdf;
mod merge;
mod recipient;
mod rotate;
mod slots;
mod tagged;

pub use cryptfs_format::header::{
    HolderKind, Lineage, MAX_RETIRED, MAX_SLOTS, Shortfall, SlotAccess, SlotHolder, SlotInfo, SlotLabel,
    WrapError,
};
pub use cryptfs_format::kdf::Factors;
pub use cryptfs_format::{KeyFile, KeyFileError};

pub use self::create::{CreateOptions, NewHeader, create, header_is_lost, probe_new_volume, rebuild_header};
pub use self::gocryptfs::ConfigChange;
pub use self::kdf::{KdfBudget, KdfCost};
pub use self::merge::{HeaderMerge, HeaderVersions, MergeCandidate, MergeOutcome, SlotPresence};
pub use self::recipient::{RecipientError, parse_recipient};
pub use self::rotate::{Rotation, RotationOutcome, RotationUndo};
pub use self::slots::{
    SlotChange, SlotPosition, change_passphrase, header_full, label_taken, last_slot, put_slot, remove_slot,
};

//! Opening the volumes of gocryptfs.
//!
//! That format does not tie a config to its folder, and its master key has no checksum. So `evidence` tries
//! each key on what is stored, and `config` and `recover` decide what the result allows.

mod config;
mod evidence;
mod names;
mod passphrase;
mod recover;
mod sample;

pub use cryptfs_format::MasterKey;
pub use cryptfs_format::gocryptfs::config::{ConfigError, FILE_NAME as CONFIG_NAME};
pub use cryptfs_format::gocryptfs::{MasterKeyError, parse_master_key};

pub use self::config::ConfigFile;
pub(crate) use self::config::{REVERSE_CONFIG, is_config};
pub(crate) use self::names::{RootSample, check_root_iv};
pub use self::names::{folder_iv, is_reserved, looks_stored, root_iv};
pub use self::passphrase::{RawPassphrase, RawPassphraseError};
pub(crate) use self::recover::recover;
pub(crate) use self::sample::{SampledEntry, sample_tree};
pub use self::sample::{file_id, seems_stored};

//! The one way from a volume of either format to its key: [`LockedVolume`], then [`ReadKey`], then [`WriteKey`].

mod credentials;
mod identity;
mod key;
mod locked;
mod native;
mod pem;
mod ssh;

pub(crate) use self::credentials::Credentials;
pub use self::credentials::{KeyFiles, Secrets, UnlockMethod};
pub use self::identity::IdentityFile;
pub(crate) use self::key::KeyOrigin;
pub use self::key::{ReadKey, WriteKey};
pub use self::locked::LockedVolume;
pub(crate) use self::native::{key_of_slot, open_slot, wrong_recovery_key};
pub use self::native::{lone_file_keys, unlock_header_alone, unlock_with_recovery_key};

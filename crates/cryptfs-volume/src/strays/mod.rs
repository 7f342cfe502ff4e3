//! Finds, without a key, what lies in a lower folder and no view shows: unencrypted entries, and files under a retired key.

mod class;
mod search;

pub use self::class::EntryClass;
pub use self::search::{QUICK_ENTRIES, QUICK_TIME, Strays, VolumeLayout};

//! Volumes by name: `cryptfs open`, `close`, `list` and `forget`, and what a word means to the other commands.

mod entry;
mod forget;
mod open;
pub mod resolve;
mod state;
mod usable;

pub use self::entry::{complete, update_keyring};
pub use self::forget::{ForgetArgs, forget};
pub use self::open::{OpenArgs, open};
pub use self::state::{CloseArgs, VolumeRow, close, list};

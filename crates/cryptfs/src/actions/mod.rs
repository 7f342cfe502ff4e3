//! What the commands do. The command line, login and the mount helper all call these functions.
//!
//! An action takes plain options, and a `Context` if it reads a secret or judges a key. It returns what was asked for,
//! and the front end prints that. Confirmations, warnings and progress it prints itself, as they arise.

pub mod adopt;
pub mod check;
pub mod convert;
pub mod files;
pub mod grant;
pub mod image;
pub mod init;
pub mod join;
pub mod key;
pub mod known;
pub mod lock;
pub mod mount;
pub mod run;
pub mod status;
pub mod unlock;
pub mod unmount;

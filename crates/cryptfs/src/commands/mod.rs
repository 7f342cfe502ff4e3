//! The commands.

pub mod adopt;
pub mod check;
pub mod grant;
pub mod init;
mod join;
pub mod key;
pub mod lock;
pub mod mount;
pub mod moving;
pub mod offline;
pub mod run;
pub mod status;
pub mod unlock;
pub mod unmount;

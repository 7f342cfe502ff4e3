//! One module for each command.

pub mod check;
pub mod init;
pub mod mount;
pub mod status;
pub mod unmount;

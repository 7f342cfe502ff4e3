//! Work on a whole volume without a mount.
//!
//! This crate is internal to Cryptfs: its items may change in any release.

#![forbid(unsafe_code)]

pub mod check;
pub mod convert;
pub mod copy;
mod layered;
mod paths;
pub mod repair;
pub mod replay;
pub mod retired;

pub use paths::Paths;

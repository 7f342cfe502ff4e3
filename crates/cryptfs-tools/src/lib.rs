//! Work on a whole volume without a mount. [`read`] also builds for WASI, for the browser reader.
//!
//! This crate is internal to Cryptfs: its items may change in any release.

#![forbid(unsafe_code)]
#![cfg_attr(
    target_os = "wasi",
    expect(dead_code, unused_imports, reason = "the modules that write are left out")
)]

mod layered;
mod paths;
pub mod read;

pub use paths::Paths;

cfg_if::cfg_if! {
    if #[cfg(target_os = "linux")] {
        pub mod check;
        pub mod convert;
        pub mod copy;
        pub mod repair;
        pub mod replay;
        pub mod retired;
    }
}

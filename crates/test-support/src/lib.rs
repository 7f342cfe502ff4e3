//! Runs tests of the `cryptfs` binary through real mounts.
//!
//! Each test runs in a process of its own, in its own mount and PID namespaces. So tests share no
//! mounts, descriptors, umask or limits, and nothing that a test starts can outlive it.
//!
//! ```no_run
//! # const CRYPTFS: &str = "";
//! use test_support::{User, sandbox};
//!
//! // In a #[test], with CRYPTFS = env!("CARGO_BIN_EXE_cryptfs"):
//! sandbox(CRYPTFS, |sandbox| {
//!     User::nobody().run(|| {
//!         let mut view = sandbox.volume("lower").mount("");
//!         std::fs::write(view.join("note"), "text").unwrap();
//!         view.remount();
//!         assert_eq!(std::fs::read(view.join("note")).unwrap(), b"text");
//!     });
//! });
//! ```

#![forbid(unsafe_code)]

mod command;
mod crash_warning;
mod daemon;
mod gocryptfs;
mod guest;
mod isolate;
mod length;
mod mounts;
mod namespace;
mod noise;
mod scratch;
mod skip;
mod suites;
mod user;
mod volume;
mod wait;

pub use command::Run;
pub use crash_warning::without_crash_warning;
pub use daemon::{Daemon, Paused, Thread};
pub use gocryptfs::{GocryptfsView, GocryptfsVolume, gocryptfs_program};
pub use guest::{Guest, Sysctl, in_guest, scaled};
pub use isolate::{sandbox, sandbox_within};
pub use length::short_or_full;
pub use mounts::is_mounted;
pub use noise::noise;
pub use scratch::{PASSPHRASE, Sandbox};
pub use skip::{report_skip, require_tool, skip};
pub use suites::suite;
pub use user::User;
pub use volume::{View, Volume};
pub use wait::{eventually, eventually_eq};

//! Runs tests of the `cryptfs` binary through real mounts.
//!
//! Each test runs in a process of its own, in its own mount and PID namespaces. So tests share no
//! mounts, descriptors, umask or limits, and nothing that a test starts can outlive it.
//!
//! ```no_run
//! use test_support::{User, run};
//!
//! // In a #[test]:
//! run(|sandbox| {
//!     User::nobody().run(|| {
//!         let mut view = sandbox.volume("lower").mount("");
//!         std::fs::write(view.join("note"), "text").unwrap();
//!         view.remount();
//!         assert_eq!(std::fs::read(view.join("note")).unwrap(), b"text");
//!     });
//! });
//! ```

mod accounts;
mod assertions;
mod command;
mod crash_warning;
mod daemon;
mod files;
mod gocryptfs;
mod guest;
mod handles;
mod injection;
mod isolate;
mod launch;
mod lower;
mod mapping;
mod mounts;
mod namespace;
mod noise;
mod outcome;
mod pty;
mod quirky_fs;
mod scratch;
mod shell;
mod skip;
mod soak;
mod suites;
#[cfg(feature = "unlock")]
mod unlock;
mod user;
mod volume;
mod wait;
mod xattrs;

pub use accounts::{collect_syslog, replace_dev, replace_etc};
pub use assertions::{assert_empty, assert_fails, assert_holds, assert_same, errno, now_and_after_remount};
pub use command::Run;
pub use crash_warning::without_crash_warning;
pub use daemon::{Daemon, Paused, Thread};
pub use files::{
    MIB, chmod, descendants, flip, is_intent_log, list, mode, names_in, open, open_rw, path_of, stat, walk,
    write_synced,
};
pub use gocryptfs::{GocryptfsView, GocryptfsVolume, gocryptfs_program};
pub use guest::{Guest, Sysctl, in_guest, scaled};
pub use handles::{FileHandle, evict_unused};
pub use injection::Injection;
pub use isolate::{sandbox, sandbox_within};
pub use launch::{LONG, built, run, run_within, with_view};
pub use lower::{PAGE, added_by, intent_logs, stored_by};
pub use mapping::map_shared;
pub use mounts::is_mounted;
pub use noise::noise;
pub use outcome::Outcome;
pub use pty::open_pty;
pub use quirky_fs::{Case, LongNames, Quirks, QuirkyMount};
pub use scratch::{PASSPHRASE, Sandbox};
pub use shell::{KillOnDrop, MOUNT_NEW, Shell, as_both, as_root, as_root_within};
pub use skip::{report_skip, require_tool, skip};
pub use soak::short_or_full;
pub use suites::suite;
#[cfg(feature = "unlock")]
pub use unlock::unlock_with_passphrase;
pub use user::User;
pub use volume::{View, Volume};
pub use wait::{eventually, eventually_eq};
pub use xattrs::{attribute, attribute_names, set_attribute};

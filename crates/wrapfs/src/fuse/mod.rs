//! Serves a [`Tree`](crate::tree::Tree) through FUSE.
//!
//! A request enters at [`adapter`], is admitted and answered by [`state`], and runs on a thread that [`scheduler`] chose.

mod access;
mod adapter;
mod background;
mod caller;
mod controls;
mod convert;
mod device;
mod dispatcher;
mod files;
mod init;
mod locks;
mod lookup;
mod lower_path;
mod metrics;
mod mount;
mod mount_call;
mod mount_point;
mod notify;
mod opcode;
mod options;
mod readdir;
mod reply;
mod retries;
mod scheduler;
mod setattr;
mod state;
mod syncer;
mod threads;
mod writeback;
mod writeback_barrier;

pub use self::mount::{Mount, mount};
pub use self::options::MountOptions;
#[cfg(feature = "internal")]
pub use self::{
    access::{AccessLevel, AccessPolicy, IdleTimes, Permit},
    controls::{Controls, MountHandle},
    lower_path::{LowerState, STATE_CHANGE},
    metrics::OpStats,
    mount::serve,
    mount_call::{mount_directly, mount_unserved},
    mount_point::MountTarget,
    options::ServeOptions,
    threads::await_workers,
};

//! Serves a [`Tree`](crate::tree::Tree) through FUSE.
//!
//! A request enters at [`adapter`], is admitted and answered by [`request`], and runs on a thread that [`scheduler`] chose.

mod access;
mod adapter;
mod attributes;
mod controls;
mod convert;
mod device;
mod dirs;
mod files;
mod idle;
mod init;
mod locks;
mod lower_path;
mod metrics;
mod mount;
mod mount_call;
mod mount_point;
mod options;
mod relay;
mod relay_state;
mod reply;
mod request;
mod request_barrier;
mod scheduler;
mod state;
mod syncer;
mod threads;
mod writeback;
mod writeback_barrier;

pub use self::access::{AccessLevel, AccessPolicy, Permit};
pub use self::idle::IdleTimes;
pub use self::lower_path::{LowerState, STATE_CHANGE};
pub use self::metrics::OpStats;
pub use self::mount::{Mount, mount, serve};
pub use self::mount_call::{mount_directly, mount_unserved};
pub use self::mount_point::MountTarget;
pub use self::options::{MountOptions, ServeOptions};
pub use self::state::{MountState, request_inode};
pub use self::threads::await_workers;

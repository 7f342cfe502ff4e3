//! The process that serves one view, from the mount to the last sync. It polls nothing while the view is idle.
//!
//! Besides the threads of wrapfs, which serve FUSE requests, it has these:
//!
//! | Thread | Its job |
//! |---|---|
//! | main | Runs the [`event_loop`], which owns the [`key_manager`]. No other thread locks, unlocks or grants. |
//! | control | Runs the [`handler`], which answers queries and authorises all other requests. |
//! | monitor | Runs the [`root_monitor`], which detects a rekey on another machine. |
//! | log | Writes the [`log`]. |
//!
//! Only the layer holds the key. So locking drops the layer, and a login can start a daemon without one.

mod config;
mod container;
mod event_loop;
mod events;
mod grace;
mod handler;
mod key_manager;
pub mod launch;
mod log;
mod report;
mod root_monitor;
mod startup;
mod view;
pub mod watchdog;

pub use self::config::{DaemonArgs, DaemonConfig};

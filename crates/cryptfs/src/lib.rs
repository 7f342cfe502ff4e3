//! The `cryptfs` command and its daemon. `docs/commands.md` is the reference. This library has no stable API.
//!
//! There are three front ends: `cli`, `login` and `mount_helper`. Each turns its own input into calls of `actions`.

#![forbid(unsafe_code)]

mod access;
mod actions;
mod checks;
mod cli;
mod container;
mod context;
mod control;
mod crash;
mod daemon;
mod diagnostic;
mod login;
mod mount_helper;
mod mount_options;
mod open;
mod os;
mod output;
mod secret;
mod trust;
mod values;
mod volume_list;
mod volume_lock;

pub use cli::main;

/// The parsers of untrusted input that the fuzz targets test.
#[doc(hidden)]
pub mod parsers {
    pub use crate::control::address::listed as listed_sockets;
    pub use crate::control::packet::{Message, receive, send_with};
    pub use crate::control::{
        AccessInfo, DaemonStatus, Party, Reply, Request, RequestError, RequestStats, UnlockPurpose,
    };
    pub use crate::secret::stream::{SecretKind, StreamReader};
}

/// The name in messages, in the log and in process lists.
const PROGRAM: &str = "cryptfs";

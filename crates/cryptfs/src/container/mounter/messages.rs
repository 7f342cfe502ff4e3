//! What a daemon and its mounter say to each other. Both run the same program, so these may change freely.

use std::ffi::OsString;

use serde::{Deserialize, Serialize};

use crate::control::packet::Message;
use crate::diagnostic::Diagnostic;

/// Each order of a daemon gets one answer, which is [`Answer::Done`] or [`Answer::Failed`] unless another is named.
#[derive(Serialize, Deserialize)]
pub enum Order {
    /// From a command, with the socket of a new session.
    Connect,
    /// Answered by [`Answer::Attached`].
    Attach(AttachOrder),
    /// Without `force`, programs can make the answer [`Answer::InUse`]. After any other, the inner file system has gone.
    Detach {
        force: bool,
    },
    /// Follows a `Detach`, once the daemon refuses all that comes from the loop device.
    Revoked,
    Sync,
    /// Answered by [`Answer::InUse`] if the inner file system has been used since the last time.
    WasUsed,
}

#[derive(Serialize, Deserialize)]
pub struct AttachOrder {
    pub dir: OsString,
    pub view: OsString,
    pub read_only: bool,
    pub noexec: bool,
    pub noatime: bool,
    pub allow_other: bool,
    /// Whether [`Order::WasUsed`] will come.
    pub watches_use: bool,
    /// Whether to drop another machine's claim.
    pub takes_over: bool,
    /// The size to give the image first.
    pub grow_to: Option<u64>,
    pub uses_udisks: bool,
}

#[derive(Serialize, Deserialize)]
pub enum Answer {
    /// Begins a session, with the mounter's process ID.
    Hello(i32),
    /// With the device number of the inner file system.
    Attached(u64),
    Done,
    InUse,
    Failed(Diagnostic),
    /// Comes unasked, when someone else has unmounted the inner file system.
    Unmounted,
    /// Comes unasked, when another program has replaced, deleted or rewritten the image on the storage.
    Displaced,
}

impl Message for Order {
    const LIMIT: usize = 128 << 10;
}

impl Message for Answer {
    const LIMIT: usize = 128 << 10;
}

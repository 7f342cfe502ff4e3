//! The messages between commands and daemons.
//!
//! A daemon outlives an upgrade, so later commands must still speak to it: add to these, and change no name
//! that serde uses.

use std::ffi::OsString;

use cryptfs_volume::VolumeLayout;
use cryptfs_volume::keys::Lineage;
use serde::{Deserialize, Serialize};

use super::packet::Message;
use crate::access::Party;

/// What a command asks of a daemon. The answer is [`Reply::Accepted`] or [`Reply::Refused`], unless
/// another is named.
#[derive(Serialize, Deserialize)]
pub enum Request {
    /// Answered by [`Reply::Status`].
    Status,
    /// Answered by [`Reply::Volume`]. For the owner and root that comes with the lower folder, and
    /// then the namespaces of a private view.
    Describe,
    /// Accepted, and answered again by [`Reply::Finished`] just before the daemon exits.
    Watch,
    /// Comes with the key.
    Unlock(UnlockPurpose),
    /// The same for a [keyless](ViewInfo::keyless) daemon, which trusts the owner that this key is the volume's.
    FirstUnlock(UnlockPurpose, VolumeFacts),
    /// Counts the login that this process manages.
    Login(i32),
    Logout(i32),
    /// From `cryptfs run`, whose command has ended. Answered by [`Reply::Finished`] if the daemon ends too.
    Leave,
    Lock {
        force: bool,
    },
    Sync,
    Grant {
        to: Party,
        read_only: bool,
        seconds: Option<u32>,
    },
    /// Without a party, every grant.
    Revoke(Option<Party>),
    /// Unmounts a container's inner file system, after which the daemon ends.
    Unmount,
    /// Gives a container this size.
    Grow(u64),
}

/// What a command has found out with a volume's key, for the daemon to keep. None of it is secret.
#[derive(Clone, Serialize, Deserialize)]
pub struct VolumeFacts {
    /// What the native header says, if there is one.
    pub lineage: Option<Lineage>,
    #[serde(rename = "landmarks")]
    pub layout: VolumeLayout,
}

/// For whom a view is unlocked.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum UnlockPurpose {
    /// The caller's user or session, as the view's scope says.
    Caller,
    /// The login that this process manages.
    Login(i32),
    /// What descends from this process.
    Run(i32),
}

/// What a daemon answers.
#[derive(Serialize, Deserialize)]
pub enum Reply {
    Status(DaemonStatus),
    Volume(ViewInfo),
    Accepted,
    Refused(RequestError),
    Finished { error: Option<String> },
}

/// Why a request was not met.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum RequestError {
    /// The request is for the owner, root or a holder of the key.
    #[serde(rename = "Stranger")]
    NotPermitted,
    NotHolder,
    WrongKey,
    /// The daemon has not had a key yet, and takes its first from the owner alone.
    Keyless,
    /// The view is [obsolete](ViewInfo::obsolete).
    #[serde(rename = "Spent")]
    Obsolete,
    /// Another daemon or a repair has the volume.
    #[serde(rename = "Claimed")]
    VolumeInUse,
    TooManyGuesses,
    Locked,
    /// Files are open for writing.
    Writers,
    /// The kernel keeps other users out.
    #[serde(rename = "ShutToOthers")]
    NoAllowOther,
    /// Nobody is kept out whom a grant could let in.
    #[serde(rename = "NoGate")]
    AlreadyOpen,
    NoSuchSession,
    /// The caller's session would end with the caller.
    #[serde(rename = "FleetingSession")]
    TransientSession,
    NotListed,
    /// The list of logins or the access list is full.
    Full,
    /// Too many requests are waiting.
    Busy,
    /// Never sent. The daemon lives on, and gave no answer that this program knows.
    NotUnderstood,
    /// It was done, but what had been written could not all be stored.
    NotStored(String),
    /// Programs keep a container's inner file system busy.
    InUse,
    /// The daemon has worded this one.
    Failed {
        message: String,
        hint: String,
    },
}

/// What only the daemon knows about its mount.
#[derive(Clone, Serialize, Deserialize)]
pub struct DaemonStatus {
    pub lower: OsString,
    pub name: Option<String>,
    /// This and the cipher are unknown to a [keyless](ViewInfo::keyless) daemon.
    pub format: Option<String>,
    pub cipher: Option<String>,
    pub scope: String,
    pub shared: bool,
    /// Why it runs in shared mode, or why some folders are not watched.
    pub why_unwatched: Option<String>,
    #[serde(default)]
    pub unwatched_folders: usize,
    pub strict: bool,
    pub lower_deleted: bool,
    /// Whether the view has stopped because `lower` leads to another folder.
    #[serde(default)]
    pub lower_replaced: bool,
    /// Where the replaced folder is now.
    #[serde(default)]
    pub lower_moved_to: Option<OsString>,
    /// Whether it has locked for good, because the volume has moved on to another key.
    #[serde(default)]
    pub superseded: bool,
    /// Whether the header has got another volume's ID since the mount.
    #[serde(default)]
    pub header_replaced: bool,
    /// Which writes have been lost since the mount, and why.
    pub lost: Option<String>,
    pub locked: bool,
    pub logins: usize,
    pub key_may_swap: bool,
    /// Whether the daemon checks callers against its access list. If not, `allow_other` alone decides.
    #[serde(rename = "has_gate")]
    pub checks_callers: bool,
    pub access: Vec<AccessInfo>,
    pub idle_seconds: Option<u64>,
    /// Until `--expire` locks it.
    pub seconds_left: Option<u64>,
    pub ciphertext: Option<OsString>,
    pub requests: Vec<RequestStats>,
}

impl DaemonStatus {
    /// Whether the folder that it serves has been deleted or replaced.
    pub fn has_lost_lower(&self) -> bool {
        self.lower_replaced || self.lower_deleted
    }
}

/// The requests of one kind since the mount. `status --json` prints this as it is.
#[derive(Clone, Serialize, Deserialize)]
pub struct RequestStats {
    pub kind: String,
    pub count: u64,
    pub total_ns: u64,
    pub median_ns: u64,
    pub p99_ns: u64,
    pub max_ns: u64,
}

/// Someone who has been let in.
#[derive(Clone, Serialize, Deserialize)]
pub struct AccessInfo {
    pub party: Party,
    /// Whose session it is.
    pub uid: Option<u32>,
    pub granted: bool,
    pub read_only: bool,
    pub seconds_left: Option<u64>,
}

/// What it takes to find a view's key, or to join its daemon.
#[derive(Clone, Serialize, Deserialize)]
pub struct ViewInfo {
    pub dir: OsString,
    /// The lower folder's device and inode, as `unique_identity` gives them.
    pub identity: (u64, u64),
    pub header: Option<OsString>,
    pub name: Option<String>,
    pub view: OsString,
    pub device: u64,
    /// Whether the view is in a namespace that `cryptfs run` made.
    pub private: bool,
    pub session_scope: bool,
    /// Those of its options that refuse something.
    pub safeguards: Vec<String>,
    pub locked: bool,
    /// What a search of the lower folder for unencrypted files needs.
    #[serde(default, rename = "landmarks")]
    pub layout: Option<VolumeLayout>,
    /// Whether all who have shown the key have left, and at most have their grace period.
    #[serde(default, rename = "deserted")]
    pub holders_left: bool,
    /// The processes that manage its logins.
    #[serde(default)]
    pub logins: Vec<i32>,
    /// Whether it was mounted locked, and has not been shown a key since.
    #[serde(default)]
    pub keyless: bool,
    /// Whether it is ending or [superseded](DaemonStatus::superseded), so that a new mount may take its place.
    #[serde(default, rename = "spent")]
    pub obsolete: bool,
    /// Whether it is a container's, and shows the inner file system while it is unlocked.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub container: bool,
}

impl Message for Request {
    /// Room for the layout of a volume with 64 retired keys.
    const LIMIT: usize = 8 << 10;
}

impl Message for Reply {
    /// Room for the longest paths and list.
    const LIMIT: usize = 128 << 10;
}

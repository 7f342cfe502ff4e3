//! The settings that `mount` passes to a daemon. None of them is secret.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::control::packet::Message;
use crate::control::{UnlockPurpose, VolumeFacts};
use crate::mount_options::{OptionList, Scope};
use crate::os::mounts;
use crate::output::Console;
use crate::volume_lock::LockId;

/// The daemon's command line, which shows in process lists.
#[derive(Clone, clap::Args)]
pub struct DaemonArgs {
    /// The resolved path of the lower folder, for messages only.
    pub dir: PathBuf,
    /// The resolved path of the view.
    pub view: PathBuf,
    #[command(flatten)]
    pub options: OptionList,
    #[arg(long)]
    pub foreground: bool,
    #[arg(skip)]
    pub console: Console,
}

/// The other settings, which come in one packet with the key. Without a key the view starts locked.
#[derive(Serialize, Deserialize)]
pub struct DaemonConfig {
    pub scope: Scope,
    pub purpose: UnlockPurpose,
    /// The process ID of the command that has the key.
    pub caller: i32,
    pub idle: Option<Duration>,
    pub expire: Option<Duration>,
    pub on_timeout: Option<OsString>,
    /// The mount point of `--ciphertext`.
    pub ciphertext: Option<OsString>,
    /// The absolute path of an outside header.
    pub header: Option<OsString>,
    pub name: Option<String>,
    /// The ID of the volume lock that stands for the header's file, if there is one.
    pub header_lock: Option<LockId>,
    /// The logins of the view that this one replaces.
    pub logins: Vec<i32>,
    /// `None` without a key.
    pub volume_facts: Option<VolumeFacts>,
    /// gocryptfs cannot mount on a write-protected folder, so the mount point of one of its volumes stays writable.
    pub is_gocryptfs: bool,
    /// The device number of a private view, which the command has mounted itself. The packet then brings the view's
    /// open `/dev/fuse`, followed by its namespaces.
    pub private_device: Option<u64>,
    /// Whether to mount a container's inner file system. The packet then brings a connection to the mounter.
    pub is_container: bool,
    /// Whether to do that even if another machine has claimed it.
    pub takes_over: bool,
    /// Whether udisks is to mount it, so that the view becomes a link.
    pub uses_udisks: bool,
}

impl Message for DaemonConfig {
    const LIMIT: usize = 128 << 10;
}

impl DaemonArgs {
    /// The options with which the view is mounted.
    pub fn settings(&self) -> wrapfs::MountOptions {
        mounts::labelled(self.options.settings(), mounts::VIEW_SUBTYPE, &self.dir)
    }
}

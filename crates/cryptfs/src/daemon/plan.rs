//! What a daemon is to do. None of it is secret.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::claim::Mark;
use crate::control::packet::Message;
use crate::control::{Bearings, Purpose};
use crate::mount_options::{OptionList, Scope};
use crate::output::Console;

/// The daemon's command line, which shows in process lists.
pub struct Plan {
    /// The resolved path of the lower folder, for messages only.
    pub dir: PathBuf,
    /// The resolved path of the view.
    pub view: PathBuf,
    pub options: OptionList,
    pub foreground: bool,
    pub console: Console,
}

/// The rest, which comes with the key. Without a key the view starts locked.
#[derive(Serialize, Deserialize)]
pub struct Terms {
    pub scope: Scope,
    pub purpose: Purpose,
    /// The process of the command that has the key.
    pub caller: i32,
    pub idle: Option<Duration>,
    pub expire: Option<Duration>,
    pub on_timeout: Option<OsString>,
    /// Where the ciphertext is to show.
    pub ciphertext: Option<OsString>,
    /// The absolute path of an outside header.
    pub header: Option<OsString>,
    pub name: Option<String>,
    /// The mark of the header's file, if there is one.
    pub header_mark: Option<Mark>,
    /// The logins of the view that this one replaces.
    pub logins: Vec<i32>,
    /// `None` without a key.
    pub bearings: Option<Bearings>,
    /// Whether the volume is one of gocryptfs, which could not mount on a write-protected folder.
    pub is_gocryptfs: bool,
    /// The device of a view that the command has mounted itself. Its connection and its namespaces come along.
    pub private_device: Option<u64>,
}

impl Message for Terms {
    const LIMIT: usize = 128 << 10;
}

impl Plan {
    /// How the view is mounted.
    pub fn settings(&self) -> wrapfs::MountOptions {
        let mut settings = self.options.settings();
        settings.kind = crate::os::mounts::KIND.into();
        settings.source = self.dir.to_string_lossy().into_owned();
        settings
    }
}

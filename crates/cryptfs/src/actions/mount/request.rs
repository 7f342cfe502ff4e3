//! What a mount is asked to do. The comment on each field is its line in `--help`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgGroup, Args};

use crate::actions::init::NewVolume;
use crate::mount_options::{OptionList, Scope};
use crate::open::VolumeSpec;
use crate::values;

const TIMEOUTS: &str = "Locking by the clock";

/// Which volume to mount, and how. The defaults are those of `cryptfs mount`.
#[derive(Default, Args)]
#[command(group = ArgGroup::new("creation").multiple(true).requires("init")
    .args(["cipher", "name_limit", "kdf_cost", "allow_short_passphrase"]))]
#[command(group = ArgGroup::new("timeout").multiple(true).args(["idle", "expire"]))]
pub struct MountRequest {
    #[command(flatten)]
    pub volume: VolumeSpec,
    /// The empty folder that will show the clear text, made if missing [default: the last one, else DIR itself]
    pub view: Option<PathBuf>,
    /// Create the volume first, if DIR is absent or empty
    #[arg(long, conflicts_with = "recovery_key")]
    pub init: bool,
    /// Who may use the view
    #[arg(long, default_value = "user")]
    pub scope: Scope,
    #[command(flatten)]
    pub options: OptionList,
    /// Show the encrypted files read-only at PATH too, for backups
    #[arg(long, value_name = "PATH")]
    pub ciphertext: Option<PathBuf>,
    /// Stay in the foreground and log to standard error
    #[arg(long)]
    pub foreground: bool,
    /// Mount even inside a synced folder, or over a folder that programs work in
    #[arg(long)]
    pub force: bool,
    /// Lock after this long without use and without an open file, such as 15m
    #[arg(long, help_heading = TIMEOUTS, value_name = "TIME", value_parser = values::duration)]
    pub idle: Option<Duration>,
    /// Lock this long after the key was last shown, such as 8h
    #[arg(long, help_heading = TIMEOUTS, value_name = "TIME", value_parser = values::duration)]
    pub expire: Option<Duration>,
    /// Run this shell command after a timeout, and unlock with the passphrase that it prints
    #[arg(long, help_heading = TIMEOUTS, value_name = "COMMAND", requires = "timeout")]
    pub on_timeout: Option<OsString>,
    #[command(flatten)]
    pub new: NewVolume,
}

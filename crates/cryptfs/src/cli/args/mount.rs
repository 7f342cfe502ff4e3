//! The flags of `cryptfs mount` and `cryptfs run`.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{EnumValueParser, PossibleValue, TypedValueParser};
use clap::{Arg, ArgGroup, Args, Command, ValueEnum};

use super::volume::{NewVolumeArgs, VolumeArgs};
use crate::actions::mount::MountRequest;
use crate::mount_options::{MountOption, OptionList, Scope};
use crate::values;

#[derive(Args)]
#[command(group = ArgGroup::new("creation").multiple(true).requires("init")
    .args(["cipher", "name_limit", "kdf_cost", "allow_short_passphrase"]))]
pub struct MountArgs {
    #[command(flatten)]
    pub volume: VolumeArgs,
    /// The empty folder that will show the clear text, made if missing [default: the last one, else DIR itself]
    pub view: Option<PathBuf>,
    /// Create the volume first, if DIR is absent or empty
    #[arg(long, conflicts_with = "recovery_key")]
    pub init: bool,
    /// Who may use the view
    #[arg(long, default_value = "user")]
    pub scope: Scope,
    #[command(flatten)]
    pub options: OptionArgs,
    /// Show the encrypted files read-only at PATH too, for backups
    #[arg(long, value_name = "PATH")]
    pub ciphertext: Option<PathBuf>,
    /// Stay in the foreground and log to standard error
    #[arg(long)]
    pub foreground: bool,
    /// Mount even inside a synced folder, or over a folder that programs work in
    #[arg(long)]
    pub force: bool,
    #[command(flatten)]
    pub timeouts: TimeoutArgs,
    #[command(flatten)]
    pub new: NewVolumeArgs,
}

impl From<MountArgs> for MountRequest {
    fn from(args: MountArgs) -> Self {
        Self {
            volume: args.volume.into(),
            init: args.init.then(|| args.new.into()),
            scope: args.scope,
            options: args.options.into(),
            ciphertext: args.ciphertext,
            foreground: args.foreground,
            force: args.force,
            idle: args.timeouts.idle,
            expire: args.timeouts.expire,
            on_timeout: args.timeouts.on_timeout,
        }
    }
}

#[derive(Args)]
#[command(next_help_heading = "Locking by the clock")]
#[command(group = ArgGroup::new("timeout").multiple(true).args(["idle", "expire"]))]
pub struct TimeoutArgs {
    /// Lock after this long without use and without an open file, such as 15m
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    pub idle: Option<Duration>,
    /// Lock this long after the key was last shown, such as 8h
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    pub expire: Option<Duration>,
    /// Run this shell command after a timeout, and unlock with the passphrase that it prints
    #[arg(long, value_name = "COMMAND", requires = "timeout")]
    pub on_timeout: Option<OsString>,
}

#[derive(Args)]
pub struct RunArgs {
    #[command(flatten)]
    pub volume: VolumeArgs,
    #[command(flatten)]
    pub options: OptionArgs,
    /// The program and its arguments
    #[arg(last = true, required = true)]
    pub command: Vec<OsString>,
}

#[derive(Args)]
pub struct OptionArgs {
    /// Mount options, separated by commas; of two opposites the later counts
    #[arg(short = 'o', value_name = "OPTIONS", value_delimiter = ',', value_parser = OptionParser)]
    options: Vec<MountOption>,
}

impl From<OptionArgs> for OptionList {
    fn from(args: OptionArgs) -> Self {
        Self(args.options)
    }
}

/// clap's parser for an enum, except that `fsname=` may have any value.
#[derive(Clone)]
struct OptionParser;

impl TypedValueParser for OptionParser {
    type Value = MountOption;

    fn parse_ref(
        &self,
        line: &Command,
        flag: Option<&Arg>,
        text: &OsStr,
    ) -> Result<MountOption, clap::Error> {
        MountOption::parse(&text.to_string_lossy())
            .map_or_else(|| EnumValueParser::new().parse_ref(line, flag, text), Ok)
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue>>> {
        Some(Box::new(MountOption::value_variants().iter().filter_map(MountOption::to_possible_value)))
    }
}

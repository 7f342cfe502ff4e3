//! The command line. Every visible flag here is a lasting promise.

mod access;
mod gocryptfs;
pub mod key;
mod offline;
pub mod options;
mod parse;
mod secrets;

use std::ffi::OsString;
use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{ArgGroup, Args, Parser, Subcommand, ValueEnum};
use cryptfs_volume::{Cipher, KeyName, Location, NameLimit};

pub use self::access::{Grant, Lock, Revoke, Run, Scope, Timeouts, Unlock};
pub use self::gocryptfs::Flag;
pub use self::key::KeyCommand;
pub use self::offline::{Adopt, Cat, Decrypt, Encrypt, Export, Import, List, Locate, Move};
use self::options::Options;
pub use self::parse::{definition, is_command, parse};
pub use self::secrets::{SecretArgs, hide_ways_in};
use crate::daemon::Plan;
use crate::system::paths;
use crate::trust::Fingerprint;
use crate::{PROGRAM, error, login};

const EXIT_CODES: &str = "Exit codes: 0 done, 1 failed, 2 usage, 12 wrong key, 26 damage found.";
const LONE_FILE: &str = "DIR may also be one stored file, as from a backup, with --header or --recovery-key.";

/// Encrypts a folder where it lies, and shows the clear text to those who hold the key
#[derive(Parser)]
#[command(name = PROGRAM, version, after_help = EXIT_CODES)]
struct CommandLine {
    #[command(subcommand)]
    command: Command,
    /// Print only errors, warnings and what was asked for
    #[arg(short, long, global = true, overrides_with = "quiet", display_order = 900)]
    quiet: bool,
}

#[derive(Subcommand)]
pub enum Command {
    /// Create a volume
    Init(Init),
    /// Show a volume's clear text in a folder
    Mount(Mount),
    /// Take a view away, once everything in it is on disk
    Unmount {
        /// The folder that shows the clear text
        view: PathBuf,
    },
    /// Take the key out of a view, which stays mounted
    Lock(Lock),
    /// Show the key to a locked view, or let this session into one
    Unlock(Unlock),
    /// Let a user, group or session into a view without the passphrase
    Grant(Grant),
    /// Take back what `grant` gave, or what another session has unlocked
    Revoke(Revoke),
    /// Run a command that alone sees a volume's clear text
    Run(Run),
    /// Put all that has been written to a view on disk
    Sync {
        /// The folder that shows the clear text
        view: PathBuf,
    },
    /// List the mounted views, and who has access
    Status {
        /// Show only this view, and fail if it is not one
        view: Option<PathBuf>,
        /// Also show how many requests of each kind were served, and how long they took
        #[arg(long)]
        requests: bool,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// List, add, remove and change the ways to unlock a volume
    #[command(subcommand)]
    Key(KeyCommand),
    /// Look for damage in a volume, and repair it if asked
    #[command(after_help = EXIT_CODES)]
    Check(Check),
    /// Move every file to a new master key, and shut out whoever has no slot now
    Rekey(Move),
    /// Turn a folder of clear files, or a gocryptfs volume, into a volume where it lies
    Encrypt(Encrypt),
    /// Remove a volume's encryption for good, and leave clear files where it lay
    Decrypt(Decrypt),
    /// Copy clear files into a volume, without a mount
    Import(Import),
    /// Take in the unencrypted files that were saved into DIR, or into VIEW while it was not mounted
    Adopt(Adopt),
    /// Copy clear files out of a volume, without a mount
    #[command(after_help = LONE_FILE)]
    Export(Export),
    /// List a volume's files, without a mount
    #[command(after_help = LONE_FILE)]
    Ls(List),
    /// Print files of a volume, without a mount
    #[command(after_help = LONE_FILE)]
    Cat(Cat),
    /// Give the stored path of a clear one, or the clear path of a stored one
    Locate(Locate),
    #[command(hide = true, subcommand)]
    Login(login::Step),
    #[command(hide = true)]
    Daemon(Plan),
    #[command(hide = true)]
    Guard { device: u64 },
    #[command(hide = true)]
    Prompt { device: u64, command: OsString },
    #[command(hide = true)]
    UnlockForRun(Run),
    /// Writes the man pages and completions into a folder, for packages.
    #[command(hide = true)]
    Generate { folder: PathBuf },
}

#[derive(Args)]
#[command(mut_args = hide_ways_in)]
pub struct Init {
    #[command(flatten)]
    pub volume: VolumeArgs,
    #[command(flatten)]
    pub new: NewVolume,
}

#[derive(Args)]
#[command(group = ArgGroup::new("creation").multiple(true).requires("init")
    .args(["cipher", "name_limit", "kdf_cost", "allow_short_passphrase"]))]
pub struct Mount {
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
    pub options: Options,
    /// Show the encrypted files read-only at PATH too, for backups
    #[arg(long, value_name = "PATH")]
    pub ciphertext: Option<PathBuf>,
    /// Stay in the foreground and log to standard error
    #[arg(long)]
    pub foreground: bool,
    /// Mount even inside a synced folder, or over a folder that programs work in
    #[arg(long)]
    pub force: bool,
    /// For the login that this process manages. Joins a daemon that is there.
    #[arg(long, hide = true, conflicts_with = "foreground")]
    pub login: Option<i32>,
    /// Only sees to it that the login has a view, even a locked one. Reads no secret.
    #[arg(long, hide = true, requires = "login")]
    pub keyless: bool,
    #[command(flatten)]
    pub timeouts: Timeouts,
    #[command(flatten)]
    pub new: NewVolume,
}

#[derive(Args)]
pub struct Check {
    #[command(flatten)]
    pub volume: VolumeArgs,
    /// Mend what is found, and keep the damaged originals; the volume must not be mounted
    #[arg(long)]
    pub repair: bool,
    /// Count every hole and page of zeros as a fault, as `mount -o strict` does
    #[arg(long)]
    pub strict: bool,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

/// Which volume, and where its secret comes from.
#[derive(Args)]
pub struct VolumeArgs {
    /// The folder that holds the encrypted files
    pub dir: PathBuf,
    #[command(flatten)]
    pub secrets: SecretArgs,
    /// Keep the volume's header (gocryptfs: its config) in FILE, not in DIR
    #[arg(long, value_name = "FILE")]
    pub header: Option<PathBuf>,
    /// Use the further key NAME in DIR, which has files of its own
    #[arg(long, value_parser = key_name, conflicts_with = "header")]
    pub name: Option<KeyName>,
    /// Trust the master key or slot with this fingerprint, though it is new to you or old
    #[arg(long, value_name = "FINGERPRINT", value_parser = secrets::fingerprint)]
    pub accept_key: Vec<Fingerprint>,
}

impl VolumeArgs {
    /// The volume, by its resolved path.
    pub fn location(&self) -> error::Result<Location> {
        Ok(Location { dir: paths::resolve(&self.dir)?, header: self.header.clone(), name: self.name.clone() })
    }
}

#[derive(Args, Default)]
#[command(next_help_heading = "For a new volume")]
pub struct NewVolume {
    /// The cipher for file contents [default: the faster one on this processor]
    #[arg(long, value_parser = cipher())]
    pub cipher: Option<Cipher>,
    /// The longest stored name [default: 204, or less if the storage needs it]
    #[arg(long, value_name = "BYTES", value_parser = name_limit)]
    pub name_limit: Option<NameLimit>,
    /// Make the passphrase cheap to try, and so to guess: for tests
    #[arg(long, value_name = "COST")]
    pub kdf_cost: Option<Cost>,
    /// Accept a passphrase of under 16 characters
    #[arg(long)]
    pub allow_short_passphrase: bool,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Cost {
    Low,
}

fn cipher() -> impl TypedValueParser<Value = Cipher> {
    PossibleValuesParser::new(Cipher::ALL.map(Cipher::name))
        .map(|name| Cipher::from_name(&name).expect("the name is a cipher's"))
}

fn key_name(text: &str) -> Result<KeyName, String> {
    KeyName::new(text).ok_or_else(|| {
        format!("give up to {} small letters, digits, hyphens and underscores", KeyName::MAX_LEN)
    })
}

fn name_limit(text: &str) -> Result<NameLimit, String> {
    let limit = text.parse().ok().and_then(NameLimit::new);
    limit.ok_or_else(|| format!("give a number from {} to {}", NameLimit::MIN.get(), NameLimit::MAX.get()))
}

//! The commands and flags as clap defines them. The flags that an action takes as one struct are defined on that struct:
//! `VolumeSpec`, `NamedSecrets`, `NewVolume`, `MountRequest`, `OptionList` and `SlotRequest`.
//!
//! Every visible flag is a lasting promise. Comments on flags and commands are the text of `--help`.

mod access;
mod files;
mod key;

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Arg, Args, Parser, Subcommand};

use self::access::{GrantArgs, RevokeArgs};
pub use self::access::{LockArgs, UnlockArgs};
pub use self::files::ImportArgs;
use self::files::{
    AdoptArgs, CatArgs, ConvertArgs, DecryptArgs, EncryptArgs, ExportArgs, LocateArgs, LsArgs,
};
pub use self::key::KeyCommand;
use crate::actions::check::CheckOptions;
use crate::actions::init::NewVolume;
use crate::actions::mount::MountRequest;
use crate::mount_options::OptionList;
use crate::open::VolumeSpec;
use crate::{PROGRAM, login};

const EXIT_CODES: &str = "Exit codes: 0 done, 1 failed, 2 usage, 12 wrong key, 26 damage found.";
const LONE_FILE: &str = "DIR may also be one stored file, as from a backup, with --header or --recovery-key.";

/// Encrypts a folder where it lies, and shows the clear text to those who hold the key
#[derive(Parser)]
#[command(name = PROGRAM, version, after_help = EXIT_CODES)]
pub struct CommandLine {
    #[command(subcommand)]
    pub command: Command,
    /// Print only errors, warnings and what was asked for
    #[arg(short, long, global = true, overrides_with = "quiet", display_order = 900)]
    pub quiet: bool,
}

#[derive(Subcommand)]
pub enum Command {
    /// Create a volume
    #[command(mut_args = hide_unlock_flags)]
    Init {
        #[command(flatten)]
        volume: VolumeSpec,
        #[command(flatten)]
        new: NewVolume,
    },
    /// Show a volume's clear text in a folder
    Mount(MountRequest),
    /// Take a view away, once everything in it is on disk
    Unmount {
        /// The folder that shows the clear text
        view: PathBuf,
    },
    /// Take the key out of a view, which stays mounted
    Lock(LockArgs),
    /// Show the key to a locked view, or let this session into one
    Unlock(UnlockArgs),
    /// Let a user, group or session into a view without the passphrase
    Grant(GrantArgs),
    /// Take back what `grant` gave, or what another session has unlocked
    Revoke(RevokeArgs),
    /// Run a command that alone sees a volume's clear text
    Run(RunArgs),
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
    Check(CheckOptions),
    /// Move every file to a new master key, and shut out whoever has no slot now
    Rekey(ConvertArgs),
    /// Turn a folder of clear files, or a gocryptfs volume, into a volume where it lies
    Encrypt(EncryptArgs),
    /// Remove a volume's encryption for good, and leave clear files where it lay
    Decrypt(DecryptArgs),
    /// Copy clear files into a volume, without a mount
    Import(ImportArgs),
    /// Take in the unencrypted files that were saved into DIR, or into VIEW while it was not mounted
    Adopt(AdoptArgs),
    /// Copy clear files out of a volume, without a mount
    #[command(after_help = LONE_FILE)]
    Export(ExportArgs),
    /// List a volume's files, without a mount
    #[command(after_help = LONE_FILE)]
    Ls(LsArgs),
    /// Print files of a volume, without a mount
    #[command(after_help = LONE_FILE)]
    Cat(CatArgs),
    /// Give the stored path of a clear one, or the clear path of a stored one
    Locate(LocateArgs),
    #[command(hide = true)]
    Login(login::PamCall),
    #[command(hide = true)]
    Daemon {
        dir: PathBuf,
        view: PathBuf,
        #[command(flatten)]
        options: OptionList,
        #[arg(long)]
        foreground: bool,
    },
    #[command(hide = true)]
    Guard { device: u64 },
    #[command(hide = true)]
    Prompt { device: u64, command: OsString },
    #[command(hide = true)]
    UnlockForRun(RunArgs),
    /// Writes the man pages and completions into a folder, for packages.
    #[command(hide = true)]
    Generate { folder: PathBuf },
}

#[derive(Args)]
pub struct RunArgs {
    #[command(flatten)]
    pub volume: VolumeSpec,
    #[command(flatten)]
    pub options: OptionList,
    /// The program and its arguments
    #[arg(last = true, required = true)]
    pub command: Vec<OsString>,
}

/// Hides the flags that unlock an existing volume, in a command that only makes one.
fn hide_unlock_flags(flag: Arg) -> Arg {
    let unlocks = ["identity", "recovery_key", "accept_key"].contains(&flag.get_id().as_str());
    if unlocks { flag.hide(true) } else { flag }
}

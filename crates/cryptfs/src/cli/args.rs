//! The commands as clap defines them. The flags that an action takes as one struct are defined on that struct.
//!
//! Every visible flag is a lasting promise. Comments on flags and commands are the text of `--help`.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Arg, Args, Parser, Subcommand};
use cryptfs_volume::keys::SlotLabel;

use super::ls::LsArgs;
use crate::actions::adopt::AdoptArgs;
use crate::actions::check::CheckOptions;
use crate::actions::convert::{DecryptArgs, EncryptArgs, RekeyArgs};
use crate::actions::files::copy::{ExportArgs, ImportArgs};
use crate::actions::grant::{GrantArgs, RevokeArgs};
use crate::actions::image::{GrowArgs, NewContainer};
use crate::actions::init::NewVolume;
use crate::actions::key::{NewSecrets, PasswdArgs, PutSlotArgs, RemoveSlotArgs};
use crate::actions::known::{CloseArgs, ForgetArgs, OpenArgs};
use crate::actions::lock::LockArgs;
use crate::actions::mount::MountRequest;
use crate::actions::unlock::UnlockArgs;
use crate::daemon::DaemonArgs;
use crate::mount_options::OptionList;
use crate::open::VolumeSpec;
use crate::secret::keyring::KeyringCall;
use crate::{PROGRAM, login, values};

const EXIT_CODES: &str = "Exit codes: 0 done, 1 failed, 2 usage, 12 wrong key, 26 damage found.";
const FIRST_STEPS: &str = "To begin: `cryptfs open --init DIR VIEW` creates a volume in DIR, and shows its clear text in VIEW.\n\
                           `cryptfs help COMMAND` has the flags of a command.";
const LONE_FILE: &str = "DIR may also be one stored file, as from a backup, with --header or --recovery-key.";

/// Encrypts a folder where it lies, and shows the clear text to those who hold the key
#[derive(Parser)]
#[command(name = PROGRAM, version, after_help = format!("{FIRST_STEPS}\n\n{EXIT_CODES}"))]
pub struct CommandLine {
    #[command(subcommand)]
    pub command: Command,
    /// Print only errors, warnings and what was asked for
    #[arg(short, long, global = true, overrides_with = "quiet", display_order = 900)]
    pub quiet: bool,
}

#[derive(Subcommand)]
pub enum Command {
    /// Mount or unlock a volume, and remember it by name
    Open(OpenArgs),
    /// Unmount a volume, or all of them
    Close(CloseArgs),
    /// Show the known volumes, and which are open
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Drop a volume's name, saved passphrase and trust records; its files stay
    Forget(ForgetArgs),
    /// Create a volume
    #[command(mut_args = hide_unlock_flags)]
    Init {
        #[command(flatten)]
        volume: VolumeSpec,
        #[command(flatten)]
        new: NewVolume,
        #[command(flatten)]
        container: NewContainer,
    },
    /// Make a container larger
    Grow(GrowArgs),
    /// Show a volume's clear text in a folder, and give it no name
    Mount(MountRequest),
    /// Take a view away, once everything in it is on disk
    Unmount {
        /// The folder that shows the clear text, or the volume's name or folder
        view: PathBuf,
        /// Unmount even while programs use it; what they have written is stored, and their next call fails
        #[arg(long)]
        force: bool,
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
        /// The folder that shows the clear text, or the volume's name or folder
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
    /// Change a volume's passphrase, or set a forgotten one anew with --recovery-key
    Passwd(PasswdArgs),
    /// List, add, remove and change the ways to unlock a volume
    #[command(subcommand)]
    Key(KeyCommand),
    /// Look for damage in a volume, and repair it if asked
    #[command(after_help = EXIT_CODES)]
    Check(CheckOptions),
    /// Move every file to a new master key, and shut out whoever has no slot now
    Rekey(RekeyArgs),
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
    Cat {
        #[command(flatten)]
        volume: VolumeSpec,
        /// Files of the volume; none if DIR is itself one stored file
        paths: Vec<PathBuf>,
    },
    /// Give the stored path of a clear one or the reverse, also for a deleted file
    Locate {
        #[command(flatten)]
        volume: VolumeSpec,
        /// Clear paths, or stored ones
        #[arg(required = true)]
        paths: Vec<PathBuf>,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    #[command(hide = true)]
    Login(login::PamCall),
    #[command(hide = true)]
    Daemon(DaemonArgs),
    #[command(hide = true)]
    Guard { device: u64 },
    #[command(hide = true)]
    Mounter { user: Option<String> },
    #[command(hide = true)]
    Prompt { device: u64, command: OsString },
    #[command(hide = true)]
    UnlockForRun(RunArgs),
    #[command(hide = true)]
    Keyring(KeyringCall),
    /// Prints the names of the known volumes, for the shells' completions.
    #[command(hide = true)]
    Names,
    /// Writes the man pages and completions into a folder, for packages.
    #[command(hide = true)]
    Generate { folder: PathBuf },
}

#[derive(Subcommand)]
pub enum KeyCommand {
    /// Show the slots
    List {
        #[command(flatten)]
        volume: VolumeSpec,
        /// Unlock the volume, to authenticate the list and show public keys and fingerprints
        #[arg(long)]
        verify: bool,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Add a slot: a passphrase, a key file, a public key, or several members together
    Add(PutSlotArgs),
    /// Take a slot away
    Remove(RemoveSlotArgs),
    /// Give a slot a new passphrase or key
    Change(PutSlotArgs),
    /// Make one header of a sync tool's conflict copies
    Merge(VolumeSpec),
    /// Print the recovery key, which opens the volume without passphrase or header
    ShowRecovery(VolumeSpec),
    /// Get back in with the recovery key, and rebuild the header if it is lost
    #[command(mut_args = hide_others_than_recovery_key)]
    Recover {
        #[command(flatten)]
        volume: VolumeSpec,
        /// The new slot's label [default: its kind]
        #[arg(long, value_parser = values::label)]
        label: Option<SlotLabel>,
        #[command(flatten)]
        new: NewSecrets,
    },
}

fn hide_others_than_recovery_key(flag: Arg) -> Arg {
    match flag.get_id().as_str() {
        "key_file" | "identity" | "recovery_key" => flag.hide(true),
        "passphrase_command" => flag.help("Read the recovery key from what this shell command prints"),
        "passphrase_file" => flag.help("Read the recovery key from FILE [default: a pipe, else a prompt]"),
        _ => flag,
    }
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
    match flag.get_id().as_str() {
        "dir" => flag.help("The folder that will hold the encrypted files"),
        _ => flag.hide(unlocks),
    }
}

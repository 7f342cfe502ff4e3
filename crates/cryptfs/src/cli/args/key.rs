//! The flags of `cryptfs key`.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{ArgAction, Args, Subcommand};
use cryptfs_volume::keys::{MAX_SLOTS, SlotLabel};

use super::volume::{Cost, VolumeArgs};
use crate::actions::key::NewSlot;

#[derive(Subcommand)]
pub enum KeyCommand {
    /// Show the slots
    List(KeyListArgs),
    /// Add a slot: a passphrase, a key file, a public key, or several members together
    Add(PutSlotArgs),
    /// Take a slot away
    Remove(RemoveSlotArgs),
    /// Give a slot a new passphrase or key
    Change(PutSlotArgs),
    /// Make one header of a sync tool's conflict copies
    Merge(VolumeArgs),
    /// Print the recovery key, which opens the volume without passphrase or header
    ShowRecovery(VolumeArgs),
    /// Get back in with the recovery key, and rebuild the header if it is lost
    #[command(mut_args = hide_others_than_recovery_key)]
    Recover(RecoverArgs),
}

#[derive(Args)]
pub struct KeyListArgs {
    #[command(flatten)]
    pub volume: VolumeArgs,
    /// Unlock the volume, to authenticate the list and show public keys and fingerprints
    #[arg(long)]
    pub verify: bool,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct PutSlotArgs {
    #[command(flatten)]
    pub volume: VolumeArgs,
    /// The slot's label [default: for add, its kind; for change, the slot that opens]
    #[arg(long, value_parser = label)]
    pub label: Option<SlotLabel>,
    #[command(flatten)]
    pub new: NewSlotArgs,
}

#[derive(Args)]
pub struct RemoveSlotArgs {
    #[command(flatten)]
    pub volume: VolumeArgs,
    /// The slot's label
    #[arg(long, value_parser = label)]
    pub label: SlotLabel,
}

#[derive(Args)]
pub struct RecoverArgs {
    #[command(flatten)]
    pub volume: VolumeArgs,
    /// The new slot's label [default: its kind]
    #[arg(long, value_parser = label)]
    pub label: Option<SlotLabel>,
    #[command(flatten)]
    pub new: NewSecretArgs,
}

#[derive(Args)]
#[command(next_help_heading = "For the new slot")]
pub struct NewSlotArgs {
    /// An age recipient or SSH public key, or a file that holds one
    #[arg(long, value_name = "KEY", value_hint = clap::ValueHint::AnyPath)]
    pub recipient: Vec<OsString>,
    /// Split the slot, so that it takes K of the recipients, key files and passphrases that are named
    #[arg(long, value_name = "K", value_parser = clap::value_parser!(u8).range(2..=MAX_SLOTS as i64))]
    pub threshold: Option<u8>,
    #[command(flatten)]
    pub secrets: NewSecretArgs,
}

#[derive(Args)]
#[command(next_help_heading = "For the new slot")]
pub struct NewSecretArgs {
    /// Read a new passphrase from the pipe's next line, else a prompt [default, if nothing else is named]
    #[arg(long, action = ArgAction::Count)]
    pub new_passphrase: u8,
    /// Read a new passphrase from the first line of FILE
    #[arg(long, value_name = "FILE")]
    pub new_passphrase_file: Vec<PathBuf>,
    /// Use all of FILE as the new secret; with a new passphrase, the slot takes both
    #[arg(long, value_name = "FILE")]
    pub new_key_file: Vec<PathBuf>,
    /// Make the new secret cheap to try, and so to guess: for tests
    #[arg(long, value_name = "COST")]
    pub kdf_cost: Option<Cost>,
    /// Accept a passphrase of under 16 characters, or a key file of under 16 bytes
    #[arg(long)]
    pub allow_short_passphrase: bool,
}

impl From<NewSlotArgs> for NewSlot {
    fn from(args: NewSlotArgs) -> Self {
        Self { recipients: args.recipient, threshold: args.threshold, ..args.secrets.into() }
    }
}

impl From<NewSecretArgs> for NewSlot {
    fn from(args: NewSecretArgs) -> Self {
        let from_input = (0..args.new_passphrase).map(|_| None);
        Self {
            recipients: Vec::new(),
            key_files: args.new_key_file,
            passphrases: args.new_passphrase_file.into_iter().map(Some).chain(from_input).collect(),
            threshold: None,
            kdf_cost: Cost::or_calibrated(args.kdf_cost),
            allow_short_passphrase: args.allow_short_passphrase,
        }
    }
}

fn hide_others_than_recovery_key(flag: clap::Arg) -> clap::Arg {
    match flag.get_id().as_str() {
        "key_file" | "identity" | "recovery_key" => flag.hide(true),
        "passphrase_file" => flag.help("Read the recovery key from FILE [default: a pipe, else a prompt]"),
        _ => flag,
    }
}

fn label(text: &str) -> Result<SlotLabel, String> {
    SlotLabel::new(text)
        .ok_or_else(|| format!("give 1 to {} bytes without control characters", SlotLabel::MAX_LEN))
}

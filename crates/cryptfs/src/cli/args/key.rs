//! The flags of `cryptfs key`.

use clap::{Args, Subcommand};
use cryptfs_volume::keys::SlotLabel;

use crate::actions::key::{NewSecrets, SlotRequest};
use crate::open::VolumeSpec;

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
    Remove {
        #[command(flatten)]
        volume: VolumeSpec,
        /// The slot's label
        #[arg(long, value_parser = label)]
        label: SlotLabel,
    },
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
        #[arg(long, value_parser = label)]
        label: Option<SlotLabel>,
        #[command(flatten)]
        new: NewSecrets,
    },
}

#[derive(Args)]
pub struct PutSlotArgs {
    #[command(flatten)]
    pub volume: VolumeSpec,
    /// The slot's label [default: for add, its kind; for change, the slot that opens]
    #[arg(long, value_parser = label)]
    pub label: Option<SlotLabel>,
    #[command(flatten)]
    pub new: SlotRequest,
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

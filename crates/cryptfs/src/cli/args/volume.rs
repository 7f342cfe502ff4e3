//! The flags that name a volume, its secrets, and the settings of a new one.

use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Arg, Args, ValueEnum};
use cryptfs_volume::keys::KdfCost;
use cryptfs_volume::{Cipher, KeyName, NameLimit};

use crate::actions::init::NewVolume;
use crate::open::VolumeSpec;
use crate::secret::NamedSecrets;
use crate::trust::Fingerprint;
use crate::values;

#[derive(Args)]
#[command(mut_args = hide_unlock_flags)]
pub struct InitArgs {
    #[command(flatten)]
    pub volume: VolumeArgs,
    #[command(flatten)]
    pub new: NewVolumeArgs,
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
    #[arg(long, value_parser = values::key_name, conflicts_with = "header")]
    pub name: Option<KeyName>,
    /// Trust the master key or slot with this fingerprint, though it is new to you or old
    #[arg(long, value_name = "FINGERPRINT", value_parser = values::fingerprint)]
    pub accept_key: Vec<Fingerprint>,
}

impl From<VolumeArgs> for VolumeSpec {
    fn from(VolumeArgs { dir, secrets, header, name, accept_key }: VolumeArgs) -> Self {
        Self { dir, header, name, secrets: secrets.into(), accept_key }
    }
}

/// Where the secrets come from. A split slot can take several of each.
#[derive(Args)]
pub struct SecretArgs {
    /// Read the passphrase from the first line of FILE [default: a pipe, else a prompt]
    #[arg(long, value_name = "FILE")]
    pub passphrase_file: Vec<PathBuf>,
    /// Use all of FILE as the secret, alone or with a passphrase
    #[arg(long, value_name = "FILE")]
    pub key_file: Vec<PathBuf>,
    /// Unlock with the age identity or SSH private key in FILE
    #[arg(long, value_name = "FILE")]
    pub identity: Vec<PathBuf>,
    /// Read the recovery key (gocryptfs: the master key) in place of the passphrase; needs no header
    #[arg(long, conflicts_with_all = ["key_file", "identity"])]
    pub recovery_key: bool,
}

impl From<SecretArgs> for NamedSecrets {
    fn from(SecretArgs { passphrase_file, key_file, identity, recovery_key }: SecretArgs) -> Self {
        Self { passphrase_file, key_file, identity, recovery_key }
    }
}

#[derive(Args)]
#[command(next_help_heading = "For a new volume")]
pub struct NewVolumeArgs {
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

impl From<NewVolumeArgs> for NewVolume {
    fn from(NewVolumeArgs { cipher, name_limit, kdf_cost, allow_short_passphrase }: NewVolumeArgs) -> Self {
        Self { cipher, name_limit, kdf_cost: Cost::or_calibrated(kdf_cost), allow_short_passphrase }
    }
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Cost {
    Low,
}

impl Cost {
    pub fn or_calibrated(flag: Option<Self>) -> KdfCost {
        flag.map_or(KdfCost::Calibrated, |Self::Low| KdfCost::Low)
    }
}

fn cipher() -> impl TypedValueParser<Value = Cipher> {
    PossibleValuesParser::new(Cipher::ALL.map(Cipher::name))
        .map(|name| Cipher::from_name(&name).expect("the name is a cipher's"))
}

fn name_limit(text: &str) -> Result<NameLimit, String> {
    let limit = text.parse().ok().and_then(NameLimit::new);
    limit.ok_or_else(|| format!("give a number from {} to {}", NameLimit::MIN.get(), NameLimit::MAX.get()))
}

/// Hides the flags that unlock an existing volume, in a command that only makes one.
fn hide_unlock_flags(flag: Arg) -> Arg {
    let unlocks = ["identity", "recovery_key", "accept_key"].contains(&flag.get_id().as_str());
    if unlocks { flag.hide(true) } else { flag }
}

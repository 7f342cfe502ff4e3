//! The flags of the commands that work without a mount.

use std::path::PathBuf;

use clap::Args;

use crate::actions::convert::ConvertOptions;
use crate::actions::files::copy::ExportOptions;
use crate::actions::init::NewVolume;
use crate::open::VolumeSpec;

#[derive(Args)]
pub struct ImportArgs {
    #[command(flatten)]
    pub volume: VolumeSpec,
    /// A folder whose contents to copy, or a single file
    #[arg(required_unless_present = "retired")]
    pub from: Option<PathBuf>,
    /// Copy into this folder of the volume, made if missing [default: its root]
    #[arg(long, value_name = "PATH")]
    pub into: Option<PathBuf>,
    /// Replace files of the same name that differ
    #[arg(long)]
    pub replace: bool,
    /// Take in the files in DIR that arrived under an earlier key, after a rekey
    #[arg(long, conflicts_with_all = ["from", "into", "replace"])]
    pub retired: bool,
    /// With --retired: go ahead despite what a refusal has named, where its hint offers this
    #[arg(long, requires = "retired", conflicts_with = "from")]
    pub force: bool,
    /// With --retired: move a file even if its owner or attributes cannot be kept
    #[arg(long, requires = "retired", conflicts_with = "from")]
    pub allow_metadata_loss: bool,
}

#[derive(Args)]
pub struct AdoptArgs {
    #[command(flatten)]
    pub volume: VolumeSpec,
    /// Take all that lies in this folder, on which no view is mounted, and not the unencrypted files of DIR
    pub view: Option<PathBuf>,
    /// Do not ask
    #[arg(long)]
    pub yes: bool,
}

#[derive(Args)]
pub struct ExportArgs {
    #[command(flatten)]
    pub volume: VolumeSpec,
    #[command(flatten)]
    pub options: ExportOptions,
}

#[derive(Args)]
pub struct LsArgs {
    #[command(flatten)]
    pub volume: VolumeSpec,
    /// A file or folder of the volume [default: its root]
    pub path: Option<PathBuf>,
    /// Show modes, owners, sizes, times and link targets
    #[arg(short, long)]
    pub long: bool,
    /// List the folders within too
    #[arg(short = 'R', long)]
    pub recursive: bool,
    /// Print JSON
    #[arg(long, conflicts_with = "long")]
    pub json: bool,
}

#[derive(Args)]
pub struct CatArgs {
    #[command(flatten)]
    pub volume: VolumeSpec,
    /// Files of the volume; none if DIR is itself one stored file
    pub paths: Vec<PathBuf>,
}

#[derive(Args)]
pub struct LocateArgs {
    #[command(flatten)]
    pub volume: VolumeSpec,
    /// Clear paths, or stored ones
    #[arg(required = true)]
    pub paths: Vec<PathBuf>,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

/// What `encrypt`, `decrypt` and `rekey` have in common.
#[derive(Args)]
pub struct ConvertArgs {
    #[command(flatten)]
    pub volume: VolumeSpec,
    /// Go ahead despite what a refusal has named, where its hint offers this
    #[arg(long)]
    pub force: bool,
    /// Move a file even if its owner or attributes cannot be kept
    #[arg(long)]
    pub allow_metadata_loss: bool,
}

impl ConvertArgs {
    pub fn split(self) -> (VolumeSpec, ConvertOptions) {
        (self.volume, ConvertOptions { force: self.force, allow_metadata_loss: self.allow_metadata_loss })
    }
}

#[derive(Args)]
pub struct DecryptArgs {
    #[command(flatten)]
    pub common: ConvertArgs,
    /// Do not ask
    #[arg(long)]
    pub yes: bool,
}

#[derive(Args)]
pub struct EncryptArgs {
    #[command(flatten)]
    pub common: ConvertArgs,
    /// For a gocryptfs volume, read the new passphrase from FILE [default: keep the old one]
    #[arg(long, value_name = "FILE")]
    pub new_passphrase_file: Option<PathBuf>,
    #[command(flatten)]
    pub new: NewVolume,
}

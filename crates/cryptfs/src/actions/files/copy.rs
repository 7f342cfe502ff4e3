//! `cryptfs import` and `cryptfs export`.

use std::path::{Path, PathBuf};

use clap::Args;
use cryptfs_tools::copy;
use cryptfs_tools::read::VolumeReader;

use super::progress::CopyProgress;
use super::readable::ReadableVolume;
use super::writable::{self, ClaimedVolume};
use crate::checks::clear_files::{how_to_import, retired_files, warn_of_clear_files, warn_of_strays};
use crate::checks::{lies_within, sync_tools};
use crate::container::refusals;
use crate::context::Context;
use crate::diagnostic::{Diagnostic, IoResultExt, Result};
use crate::open::{Unlocker, VolumeSpec};
use crate::os::{mounts, paths};
use crate::output::escape;

const LEFT_OUT_HINT: &str = "all else was copied; mend the causes named above and run the same command again, \
    with --replace to overwrite files that differ";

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
    #[command(flatten)]
    pub mirroring: MirrorArgs,
    /// Take in the files in DIR that arrived under an earlier key, after a rekey
    #[arg(long, conflicts_with_all = ["from", "into", "replace", "mirror"], group = "guarded")]
    pub retired: bool,
    /// With --mirror or --retired: go ahead despite what a refusal has named, where its hint offers this
    #[arg(long, requires = "guarded")]
    pub force: bool,
    /// With --retired: move a file even if its owner or attributes cannot be kept
    #[arg(long, requires = "retired", conflicts_with = "from")]
    pub allow_metadata_loss: bool,
}

/// The flags of `import --mirror`.
#[derive(Args)]
pub struct MirrorArgs {
    /// Make the volume, or the folder of --into, equal to FROM: replace what differs, and delete what FROM lacks
    #[arg(long, group = "guarded")]
    pub mirror: bool,
    /// With --mirror: neither copy nor delete what matches, in the syntax of .gitignore; can be repeated
    #[arg(long, value_name = "PATTERN", requires = "mirror", conflicts_with = "retired")]
    pub exclude: Vec<String>,
    /// With --mirror: read such patterns from a file, one on each line; can be repeated
    #[arg(long, value_name = "FILE", requires = "mirror", conflicts_with = "retired")]
    pub exclude_from: Vec<PathBuf>,
    /// With --mirror: list what would be added, changed and deleted, and write nothing
    #[arg(long, requires = "mirror", conflicts_with = "retired")]
    pub dry_run: bool,
}

/// What to copy out of a volume, and where to.
#[derive(Args)]
pub struct ExportArgs {
    #[command(flatten)]
    pub volume: VolumeSpec,
    /// The folder for the clear files, made if missing
    pub to: PathBuf,
    /// Copy only these files and folders of the volume
    pub paths: Vec<PathBuf>,
    /// Replace files of the same name that differ
    #[arg(long)]
    pub replace: bool,
    /// Write even into a folder that a sync tool watches, or that is a volume
    #[arg(long)]
    pub force: bool,
}

/// Copies the clear file `given`, or that folder's contents, into the folder `into` of a volume.
pub fn import(context: &Context, spec: &VolumeSpec, given: &Path, into: &Path, replace: bool) -> Result<()> {
    let location = spec.location()?;
    refusals::check_takes_files(&location, "`cryptfs import`")?;
    let dir = location.dir();
    let from = if given.is_dir() { paths::resolve(given)? } else { given.to_owned() };
    std::fs::symlink_metadata(&from).or_cannot("read", given)?;
    if from.is_dir() {
        check_apart(dir, &from)?;
    }
    let key = writable::unlock(&Unlocker::new(context, spec)?)?;
    let claimed = ClaimedVolume::take(context.console, key.location(), [&key])?;
    let key = claimed.write_key(&key)?;
    let progress = CopyProgress::new(context.console, "importing", None);
    copy::import(&key, &from, into, replace, &progress)?;
    progress.end("Imported").result(dir, LEFT_OUT_HINT)
}

/// Copies clear files out of a volume.
pub fn export(context: &Context, options: &ExportArgs) -> Result<()> {
    let (dir, to) = (paths::resolve(&options.volume.dir)?, paths::resolve(&options.to)?);
    if lies_within(&to, &dir) {
        return Err(Diagnostic::new(
            format!("{} lies inside the encrypted folder {}", escape(&to), escape(&dir)),
            "choose a folder outside it; `cryptfs decrypt` turns a volume into clear files where it lies",
        ));
    }
    if dir.is_dir() {
        check_apart(&dir, &to)?;
    }
    if !paths::is_absent(&to) {
        paths::open_folder(&to).or_cannot("export into", &to)?;
    }
    sync_tools::check_unsynced(&to, options.force)?;
    if !options.force {
        check_in_no_volume(&to)?;
    }
    let readable = ReadableVolume::open(context, &options.volume)?;
    let found =
        options.paths.iter().map(|path| Ok((path, readable.find(path)?))).collect::<Result<Vec<_>>>()?;
    let progress = CopyProgress::new(context.console, "exporting", Some(&readable.dir));
    for reader in &readable.readers {
        let is_here = |places: &[(&VolumeReader, _)]| places.iter().any(|(it, _)| std::ptr::eq(*it, reader));
        let paths =
            Vec::from_iter(found.iter().filter(|(_, places)| is_here(places)).map(|&(path, _)| path.clone()));
        if options.paths.is_empty() || !paths.is_empty() {
            copy::export(reader, &paths, &to, options.replace, &progress)?;
        }
    }
    let result = progress.end("Exported").result(&dir, LEFT_OUT_HINT);
    let Some((scan, key)) = readable.rescan() else { return result };
    let layout = scan.layout(key);
    if result.is_err() || !options.paths.is_empty() {
        warn_of_strays(&scan, key, &layout);
        return result;
    }
    // Whoever has exported everything may go on to delete the volume.
    warn_of_clear_files(&scan, &layout);
    retired_files(&scan, key).map_or(Ok(()), |line| {
        Err(Diagnostic::new(
            line,
            format!("they were not exported: {}; then export again", how_to_import(scan.location())),
        ))
    })
}

/// Refuses a folder of `clear` files that overlaps the encrypted folder `dir`.
pub fn check_apart(dir: &Path, clear: &Path) -> Result<()> {
    if lies_within(dir, clear) || lies_within(clear, dir) {
        return Err(Diagnostic::new(
            format!("the encrypted folder {} overlaps {}", escape(dir), escape(clear)),
            "choose folders of which neither lies inside the other",
        ));
    }
    Ok(())
}

/// A covering volume that is not mounted lies at the very path that its owner would restore to.
fn check_in_no_volume(to: &Path) -> Result<()> {
    let views = mounts::views()?;
    for folder in to.ancestors() {
        if cryptfs_volume::is_volume(folder) {
            return Err(Diagnostic::new(
                format!(
                    "{} holds a volume, and clear files would lie among its encrypted ones",
                    escape(folder)
                ),
                "mount it and export into its view, or pass --force",
            ));
        }
        if views.iter().any(|view| view.point == folder) {
            break;
        }
    }
    Ok(())
}

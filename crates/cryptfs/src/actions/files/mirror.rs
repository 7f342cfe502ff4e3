//! `cryptfs import --mirror`.

use std::path::Path;
use std::sync::OnceLock;

use cryptfs_tools::copy::{Change, Deletions, Exclusions, Mirror, MirrorAction};
use cryptfs_tools::read::VolumeReader;
use cryptfs_volume::RootScan;

use super::copy::{MirrorArgs, check_apart};
use super::progress::CopyProgress;
use super::writable::{self, ClaimedVolume};
use crate::container::refusals;
use crate::context::Context;
use crate::diagnostic::{Diagnostic, IoResultExt, Result, unless_reader_left, warn};
use crate::open::{Unlocker, VolumeSpec};
use crate::os::paths;
use crate::output::{self, escape};

const HINT: &str =
    "mend the causes named above, or pass --exclude for those entries, and run the same command again";

/// Makes the folder `into` of a volume equal to the folder `given`.
pub fn mirror(
    context: &Context,
    spec: &VolumeSpec,
    given: &Path,
    into: &Path,
    args: &MirrorArgs,
    is_forced: bool,
) -> Result<()> {
    let (location, from) = (spec.location()?, &paths::resolve(given)?);
    refusals::check_takes_files(&location, "`cryptfs import`")?;
    if !from.metadata().or_cannot("read", given)?.is_dir() {
        let hint = "mirror the folder that holds it, or copy it with --replace in place of --mirror";
        return Err(Diagnostic::new(format!("{} is not a folder", escape(given)), hint));
    }
    check_apart(location.dir(), from)?;
    let (exclusions, unlocker) = (read_exclusions(args, from)?, Unlocker::new(context, spec)?);
    let run = |reader, action: MirrorAction<'_>, progress: &CopyProgress| {
        Mirror { reader: &reader, from, into, exclusions, is_forced }.run(action, progress)
    };
    let (totals, Deletions { withheld, .. }) = if args.dry_run {
        let key = unlocker.unlock()?;
        let reader = VolumeReader::open(&RootScan::new(key.location())?, key.key())?;
        let (progress, failure) = (CopyProgress::new(context.console, "comparing", None), OnceLock::new());
        let list = |change: Change, path: &Path, is_dir: bool| {
            let path = if path.as_os_str().is_empty() { Path::new(".") } else { path };
            let line = format!("{change:6} {}{}\n", escape(path), if is_dir { "/" } else { "" });
            let _ = progress.suspend(|| output::print(&line)).map_err(|error| failure.set(error));
        };
        let deletions = run(reader, MirrorAction::List(&list), &progress)?;
        failure.into_inner().map_or(Ok(()), unless_reader_left)?;
        (progress.end_with(|_| "This was a dry run, and nothing was written.".into()), deletions)
    } else {
        let key = writable::unlock(&unlocker)?;
        let claimed = ClaimedVolume::take(context.console, key.location(), [&key])?;
        let (key, progress) =
            (claimed.write_key(&key)?, CopyProgress::new(context.console, "mirroring", None));
        let deletions =
            run(VolumeReader::open(&claimed.scan, key.key())?, MirrorAction::Write(&key), &progress)?;
        (
            progress.end_with(|totals| format!("{} Deleted {}.", totals.summary("Copied"), deletions.done)),
            deletions,
        )
    };
    if withheld > 0 {
        let line =
            format!("nothing is deleted after an error; entries that stay in the volume for now: {withheld}");
        output::tell("warning", &line);
    }
    totals.result(location.dir(), HINT)
}

/// The patterns of the files come first, so that those of the command line can overrule them.
fn read_exclusions(args: &MirrorArgs, from: &Path) -> Result<Exclusions> {
    let read = |path: &std::path::PathBuf| std::fs::read_to_string(path).or_cannot("read", path);
    let files = args.exclude_from.iter().map(read).collect::<Result<Vec<_>>>()?;
    let lines = files.iter().flat_map(|text| text.trim_start_matches('\u{feff}').lines());
    let patterns = Vec::from_iter(lines.chain(args.exclude.iter().map(String::as_str)));
    for pattern in &patterns {
        let is_full_path = from.parent().is_some() && Path::new(pattern).starts_with(from);
        if is_full_path || pattern.starts_with("./") || pattern.starts_with("~/") {
            warn(
                format!("the pattern {} will most likely match nothing", escape(pattern)),
                "a pattern starts at FROM: write /cache for the entry cache in it",
            );
        }
    }
    Exclusions::new(patterns)
}

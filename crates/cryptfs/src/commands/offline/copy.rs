//! `cryptfs import` and `cryptfs export`.

use std::path::Path;

use cryptfs_tools::copy::{self as offline, Reader, Tally};

use super::progress::Progress;
use super::readable::Readable;
use super::words;
use super::writable;
use crate::args::{Export, Import};
use crate::checks::clear_files::{retired_files, warn_of_clear_files, warn_of_strays};
use crate::checks::lies_within;
use crate::checks::sync_tools;
use crate::commands::moving;
use crate::error::{Context, Result, failure};
use crate::open::{self, Opening};
use crate::output::escape;
use crate::system::{mounts, paths};
use crate::words::strays::how_to_import;

const LEFT_OUT: &str = "all else was copied; mend the causes named above and run the same command again, \
    with --replace to overwrite files that differ";

/// Copies clear files into a volume.
pub fn import(args: &Import) -> Result<()> {
    let Some(given) = &args.from else { return moving::rekey::import_retired(args) };
    let location = args.volume.location()?;
    let dir = &location.dir;
    let from = if given.is_dir() { paths::resolve(given)? } else { given.clone() };
    std::fs::symlink_metadata(&from).context("read", given)?;
    if from.is_dir() {
        check_apart(dir, &from)?;
    }
    let opened = writable::unlock(&Opening::new(&args.volume)?, &args.volume)?;
    let (key, _claim) = (&opened.key, writable::claim(&opened.location, [&opened.key])?);
    open::confirm(&opened.location, key, &args.volume)?;
    let progress = Progress::new("importing", None);
    let into = args.into.as_deref().unwrap_or(Path::new(""));
    let tally = offline::import((dir, key), &from, into, args.replace, &progress)?;
    progress.end(&words::summary("Imported", &tally));
    words::verdict(dir, &tally, LEFT_OUT)
}

/// Copies clear files out of a volume.
pub fn export(args: &Export) -> Result<()> {
    let (dir, to) = (paths::resolve(&args.volume.dir)?, paths::resolve(&args.to)?);
    if lies_within(&to, &dir) {
        return Err(failure(
            format!("{} lies inside the encrypted folder {}", escape(&to), escape(&dir)),
            "choose a folder outside it; `cryptfs decrypt` turns a volume into clear files where it lies",
        ));
    }
    if dir.is_dir() {
        check_apart(&dir, &to)?;
    }
    if !paths::is_absent(&to) {
        paths::open_folder(&to).context("export into", &to)?;
    }
    sync_tools::check_unsynced(&to, args.force)?;
    if !args.force {
        check_in_no_volume(&to)?;
    }
    let readable = Readable::open(&args.volume)?;
    let found = args.paths.iter().map(|path| Ok((path, readable.find(path)?))).collect::<Result<Vec<_>>>()?;
    let (progress, mut tally) = (Progress::new("exporting", Some(&readable.dir)), Tally::default());
    for reader in &readable.readers {
        let is_here = |places: &[(&Reader, _)]| places.iter().any(|(it, _)| std::ptr::eq(*it, reader));
        let paths =
            Vec::from_iter(found.iter().filter(|(_, places)| is_here(places)).map(|&(path, _)| path.clone()));
        if args.paths.is_empty() || !paths.is_empty() {
            tally.add(offline::export(reader, &paths, &to, args.replace, &progress)?);
        }
    }
    progress.end(&words::summary("Exported", &tally));
    let verdict = words::verdict(&dir, &tally, LEFT_OUT);
    let Some((location, key)) = &readable.volume else { return verdict };
    if verdict.is_err() || !args.paths.is_empty() {
        warn_of_strays(location, key);
        return verdict;
    }
    // Whoever has exported everything may go on to delete the volume.
    warn_of_clear_files(location, key);
    retired_files(location, key).map_or(Ok(()), |line| {
        Err(failure(line, format!("they were not exported: {}; then export again", how_to_import(location))))
    })
}

pub fn check_apart(dir: &Path, clear: &Path) -> Result<()> {
    if lies_within(dir, clear) || lies_within(clear, dir) {
        return Err(failure(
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
            return Err(failure(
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

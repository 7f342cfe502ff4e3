//! `cryptfs cat` and `cryptfs locate`.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use cryptfs_tools::copy::{VolumeEntry, VolumeReader};

use super::readable::ReadableVolume;
use super::totals::{CopyTotals, warn_of};
use crate::context::Context;
use crate::diagnostic::{Cause, Diagnostic, Result, unless_reader_left};
use crate::open::VolumeSpec;
use crate::os::paths;
use crate::output::escape;

/// Writes files to standard output, with zeros for what is damaged.
pub fn cat(context: &Context, spec: &VolumeSpec, paths: &[PathBuf]) -> Result<()> {
    if paths.is_empty() && spec.dir.is_dir() {
        return Err(Diagnostic::usage("no file was named", "give its path from the volume's root after DIR"));
    }
    let readable = ReadableVolume::open(context, spec)?;
    let dir = &readable.dir;
    let (whole, mut totals) = ([PathBuf::new()], CopyTotals::default());
    let stdout = rustix::io::dup(io::stdout()).map_err(Diagnostic::cannot("write to standard output"))?;
    let mut stdout = File::from(stdout);
    for path in if paths.is_empty() { &whole[..] } else { paths } {
        let (_, entry) = readable.find(path)?.remove(0);
        match entry.open()?.write_to(&mut stdout) {
            Ok(Ok(())) => {}
            Ok(Err(error)) => {
                warn_of(Some(dir), &entry.paths, &error);
                totals.count(&error);
            }
            Err(error) => return unless_reader_left(error),
        }
    }
    sync_if_regular(&stdout).or_else(unless_reader_left)?;
    totals.result(dir, "mend the cause named above, and try again")
}

/// Network storage can accept a write, and report ENOSPC only at `fsync`.
fn sync_if_regular(file: &File) -> io::Result<()> {
    if !file.metadata()?.is_file() {
        return Ok(());
    }
    match file.sync_all() {
        Err(error) if error.kind() == io::ErrorKind::InvalidInput => Ok(()),
        synced => synced,
    }
}

/// The entry with this clear path, or else with this stored one. Also says whether it was the clear one.
pub fn locate(readable: &ReadableVolume, path: &Path) -> Result<(VolumeEntry, bool)> {
    match readable.find(path) {
        Err(Diagnostic { cause: Some(Cause::NoSuchPath), .. }) => {}
        found => return Ok((found?.remove(0).1, true)),
    }
    let all = readable.readers.iter().map(|reader| find_stored(reader, &readable.dir, path));
    let entry = all.collect::<Result<Vec<_>>>()?.into_iter().find(|entry| entry.paths.clear.is_some());
    entry.map(|entry| (entry, false)).ok_or_else(|| {
        Diagnostic::new(
            format!("{} has no clear path, as a name in it does not decrypt", escape(path)),
            "it is damaged, another key's, or no part of the volume; `cryptfs check` tells which",
        )
    })
}

/// `path` is relative to `dir`, or leads through it, as in a sync tool's message. Its last component is not followed.
fn find_stored(reader: &VolumeReader, dir: &Path, path: &Path) -> Result<VolumeEntry> {
    let whole = path.parent().zip(path.file_name()).and_then(|(parent, name)| {
        let parent = paths::resolve(&Path::new(".").join(parent)).ok()?;
        Some(parent.strip_prefix(dir).ok()?.join(name))
    });
    match whole.map(|inner| reader.find_stored(&inner)) {
        Some(Ok(entry)) => Ok(entry),
        _ => Ok(reader.find_stored(path)?),
    }
}

//! `cryptfs ls`. Entries are handed over as they come, so a large volume costs no memory.

use std::ffi::OsString;
use std::io;
use std::path::Path;

use cryptfs_tools::Paths;
use cryptfs_tools::copy::{DamagedPart, EntryError, EntryWalk, VolumeEntry};

use super::readable::ReadableVolume;
use super::report::{self, CopyTotals};
use crate::checks::clear_files::warn_of_strays;
use crate::context::Context;
use crate::diagnostic::{Result, unless_reader_left};
use crate::open::VolumeSpec;

/// Shows the entries of a listing.
pub trait ListReport {
    /// Whether the targets of symbolic links are to be read.
    fn wants_targets(&self) -> bool;
    /// `top` is the entry that was named.
    fn entry(&mut self, top: &VolumeEntry, entry: &VolumeEntry, target: Option<OsString>) -> io::Result<()>;
    fn end(&mut self) -> io::Result<()>;
}

/// Lists the folder at the clear `path`, or shows the one entry there.
pub fn list(
    context: &Context,
    spec: &VolumeSpec,
    path: &Path,
    recursive: bool,
    out: &mut impl ListReport,
) -> Result<()> {
    let readable = ReadableVolume::open(context, spec)?;
    if let Some((scan, key)) = readable.rescan() {
        warn_of_strays(&scan, key, &scan.layout(key));
    }
    // During a move, each side can have an entry at the path that was named.
    let walks = readable.find(path)?.into_iter().map(|(reader, top)| Ok((reader.walk(&top)?, top)));
    let (walks, mut totals) = (walks.collect::<Result<Vec<_>>>()?, CopyTotals::default());
    let mut warn = |paths: &Paths, error| {
        report::warn_of(Some(&readable.dir), paths, &error);
        totals.count(&error);
    };
    let printed = walks.into_iter().try_for_each(|(walk, top)| print(&top, walk, recursive, out, &mut warn));
    printed.and_then(|()| out.end()).or_else(unless_reader_left)?;
    totals.result(&readable.dir, "mend the causes named above, and try again")
}

fn print(
    top: &VolumeEntry,
    mut walk: EntryWalk<'_>,
    recursive: bool,
    out: &mut impl ListReport,
    warn: &mut dyn FnMut(&Paths, EntryError),
) -> io::Result<()> {
    let mut print_entry = |entry: &VolumeEntry, warn: &mut dyn FnMut(&Paths, EntryError)| {
        let target = if out.wants_targets() { entry.link_target() } else { Ok(None) };
        out.entry(top, entry, target.map_err(|error| warn(&entry.paths, error)).unwrap_or_default())
    };
    if !top.status.kind.is_dir() {
        return print_entry(top, warn);
    }
    while let Some(listed) = walk.next() {
        let Ok(entry) = listed.map_err(|(paths, error)| warn(&paths, error)) else { continue };
        if entry.has_made_up_name() {
            warn(&entry.paths, EntryError::Damaged(DamagedPart::MadeUpName));
        }
        print_entry(&entry, warn)?;
        if recursive && let Err(error) = walk.enter(&entry) {
            warn(&entry.paths, error.into_io_error().into());
        }
    }
    Ok(())
}

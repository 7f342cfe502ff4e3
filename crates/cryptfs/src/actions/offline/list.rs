//! `cryptfs ls`. Entries are handed over as they come, so a large volume costs no memory.

use std::ffi::OsString;
use std::io;
use std::path::Path;

use cryptfs_tools::Paths;
use cryptfs_tools::copy::{CopyError, CopyTotals, DamagedPart, EntryError, EntryWalk, VolumeEntry};

use super::readable::ReadableVolume;
use super::report;
use crate::checks::clear_files::warn_of_strays;
use crate::context::Context;
use crate::diagnostic::{Diagnostic, Result, unless_reader_left};
use crate::open::VolumeSpec;

/// Shows the entries of a listing.
pub trait ListReport {
    /// Whether the targets of symbolic links are to be read.
    fn wants_targets(&self) -> bool;
    /// Called once the listing is sure to start.
    fn begin(&mut self) -> io::Result<()>;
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
    let mut tops = Vec::new();
    for (reader, top) in readable.find(path)? {
        let mut walk = reader.walk();
        if top.status.kind.is_dir() {
            walk.enter(&top)?;
        }
        tops.push((top, walk));
    }
    let mut lister = Lister { dir: &readable.dir, recursive, out, totals: CopyTotals::default() };
    lister.print(tops).or_else(unless_reader_left)?;
    report::final_result(&readable.dir, &lister.totals, "mend the causes named above, and try again")
}

struct Lister<'a> {
    dir: &'a Path,
    recursive: bool,
    out: &'a mut dyn ListReport,
    totals: CopyTotals,
}

impl Lister<'_> {
    /// During a move, each side can have an entry at the path that was named.
    fn print(&mut self, tops: Vec<(VolumeEntry, EntryWalk<'_>)>) -> io::Result<()> {
        self.out.begin()?;
        for (top, mut walk) in tops {
            if !top.status.kind.is_dir() {
                self.print_entry(&top, &top)?;
            }
            while let Some(listed) = walk.next() {
                let Ok(entry) = listed.map_err(|(paths, error)| self.warn(&paths, error)) else { continue };
                if entry.has_made_up_name() {
                    self.warn(&entry.paths, EntryError::Damaged(DamagedPart::MadeUpName));
                }
                self.print_entry(&top, &entry)?;
                if self.recursive
                    && entry.status.kind.is_dir()
                    && let Err(error) = walk.enter(&entry)
                {
                    self.warn(&entry.paths, as_io_error(error).into());
                }
            }
        }
        self.out.end()
    }

    fn print_entry(&mut self, top: &VolumeEntry, entry: &VolumeEntry) -> io::Result<()> {
        let target = if self.out.wants_targets() { entry.link_target() } else { Ok(None) };
        let target = target.map_err(|error| self.warn(&entry.paths, error)).unwrap_or_default();
        self.out.entry(top, entry, target)
    }

    fn warn(&mut self, paths: &Paths, error: EntryError) {
        report::warn_of(Some(self.dir), paths, &error);
        self.totals.count(&error);
    }
}

fn as_io_error(error: CopyError) -> io::Error {
    match error {
        CopyError::Volume(cryptfs_volume::Error::Io { source, .. }) => source,
        other => io::Error::other(Diagnostic::from(other).message),
    }
}

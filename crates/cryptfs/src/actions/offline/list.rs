//! `cryptfs ls`. Entries are handed over as they come, so a large volume costs no memory.

use std::ffi::OsString;
use std::io;
use std::path::Path;

use cryptfs_tools::check::Paths;
use cryptfs_tools::copy::{self as offline, Found, Listed, Reader, Tally, Trouble};
use rustix::fs::FileType;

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
    fn entry(&mut self, top: &Found, found: &Found, target: Option<OsString>) -> io::Result<()>;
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
    let mut parts = Vec::new();
    for (reader, top) in readable.find(path)? {
        let first: Items = match top.status.kind {
            FileType::Directory => Box::new(reader.list(&top)?),
            _ => Box::new([Listed::Entry(top.clone())].into_iter()),
        };
        parts.push((reader, top, first));
    }
    let mut lister = Lister { dir: &readable.dir, recursive, tally: Tally::default() };
    out.begin()
        .and_then(|()| {
            parts.into_iter().try_for_each(|(reader, top, first)| lister.walk(out, reader, &top, first))
        })
        .and_then(|()| out.end())
        .or_else(unless_reader_left)?;
    report::final_result(&readable.dir, &lister.tally, "mend the causes named above, and try again")
}

type Items = Box<dyn Iterator<Item = Listed>>;

struct Lister<'a> {
    dir: &'a Path,
    recursive: bool,
    tally: Tally,
}

impl Lister<'_> {
    fn walk(
        &mut self,
        out: &mut impl ListReport,
        reader: &Reader,
        top: &Found,
        first: Items,
    ) -> io::Result<()> {
        let mut open = vec![first];
        while let Some(folder) = open.last_mut() {
            match folder.next() {
                None => drop(open.pop()),
                Some(Listed::Trouble(paths, trouble)) => self.warn(&paths, &trouble),
                Some(Listed::Entry(found)) => {
                    let target = if out.wants_targets() { found.target() } else { None };
                    let target =
                        target.and_then(|it| it.map_err(|trouble| self.warn(&found.paths, &trouble)).ok());
                    out.entry(top, &found, target)?;
                    if self.recursive && found.status.kind == FileType::Directory {
                        match reader.list(&found) {
                            Ok(inner) => open.push(Box::new(inner)),
                            Err(error) => self.warn(&found.paths, &as_trouble(error)),
                        }
                    }
                }
            }
        }
        Ok(())
    }

    fn warn(&mut self, paths: &Paths, trouble: &Trouble) {
        report::warn_of(Some(self.dir), paths, trouble);
        self.tally.count(trouble);
    }
}

fn as_trouble(error: offline::Error) -> Trouble {
    match error {
        offline::Error::Volume(cryptfs_volume::Error::Io { source, .. }) => source.into(),
        other => io::Error::other(Diagnostic::from(other).message).into(),
    }
}

//! `cryptfs cat`.

use std::fs::File;
use std::io;
use std::path::PathBuf;

use super::readable::ReadableVolume;
use super::totals::{CopyTotals, warn_of};
use crate::context::Context;
use crate::diagnostic::{Diagnostic, Result, unless_reader_left};
use crate::open::VolumeSpec;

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

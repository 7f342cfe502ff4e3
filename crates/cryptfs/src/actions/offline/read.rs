//! `cryptfs cat` and `cryptfs locate`.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use cryptfs_tools::copy::{self as offline, Found, OpenFile, Reader, Refusal, Tally, Trouble};

use super::readable::ReadableVolume;
use super::report;
use crate::context::Context;
use crate::diagnostic::{Diagnostic, Result, unless_reader_left};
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
    let (whole, mut tally) = ([PathBuf::new()], Tally::default());
    let stdout = rustix::io::dup(io::stdout()).map_err(Diagnostic::cannot("write to standard output"))?;
    let mut stdout = File::from(stdout);
    for path in if paths.is_empty() { &whole[..] } else { paths } {
        let (reader, found) = readable.find(path)?.remove(0);
        match print_file(reader.read(&found)?, &mut stdout) {
            Ok(Ok(())) => {}
            Ok(Err(trouble)) => {
                report::warn_of(Some(dir), &found.paths, &trouble);
                tally.count(&trouble);
            }
            Err(error) => return unless_reader_left(error),
        }
    }
    sync_if_regular(&stdout).or_else(unless_reader_left)?;
    report::final_result(dir, &tally, "mend the cause named above, and try again")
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

fn print_file(mut file: OpenFile, stdout: &mut File) -> io::Result<Result<(), Trouble>> {
    loop {
        match file.next_bytes() {
            Ok([]) => return Ok(file.check()),
            Ok(bytes) => stdout.write_all(bytes)?,
            Err(trouble) => return Ok(Err(trouble)),
        }
    }
}

/// Both paths of one entry.
pub struct Located {
    pub clear: PathBuf,
    pub stored: PathBuf,
    /// Whether the clear path is the one that was given.
    pub was_clear: bool,
}

/// Finds the stored path for each clear one, and the clear path for each stored one.
pub fn locate(context: &Context, spec: &VolumeSpec, paths: &[PathBuf]) -> Result<Vec<Located>> {
    let readable = ReadableVolume::open(context, spec)?;
    let dir = &readable.dir;
    let mut located = Vec::new();
    for path in paths {
        let (found, was_clear) = match readable.find(path) {
            Err(offline::Error::Refused { refusal: Refusal::NoSuchPath | Refusal::PathLeadsUp, .. }) => {
                let mut all = readable
                    .readers
                    .iter()
                    .map(|reader| find_stored(reader, dir, path))
                    .collect::<Result<Vec<_>>>()?;
                all.sort_by_key(|found| found.paths.clear.is_none());
                (all.remove(0), false)
            }
            found => (found?.remove(0).1, true),
        };
        if found.paths.clear.is_none() {
            return Err(Diagnostic::new(
                format!("{} has no clear path, as a name in it does not decrypt", escape(path)),
                "it is damaged, another key's, or no part of the volume; `cryptfs check` tells which",
            ));
        }
        let stored = Some(found.paths.stored.as_path()).filter(|it| !it.as_os_str().is_empty());
        located.push(Located {
            clear: found.path().into(),
            stored: stored.unwrap_or(Path::new(".")).into(),
            was_clear,
        });
    }
    Ok(located)
}

/// `path` starts at `dir`, or leads there as another program has printed it. It may be a link itself.
fn find_stored(reader: &Reader, dir: &Path, path: &Path) -> Result<Found> {
    let whole = path.parent().zip(path.file_name()).and_then(|(parent, name)| {
        let parent = paths::resolve(&Path::new(".").join(parent)).ok()?;
        Some(parent.strip_prefix(dir).ok()?.join(name))
    });
    match whole.map(|inner| reader.find_stored(&inner)) {
        Some(Ok(found)) => Ok(found),
        _ => Ok(reader.find_stored(path)?),
    }
}

//! Prints the results of `cryptfs ls` and `cryptfs locate`. Every field of the JSON is a lasting promise.

use std::ffi::OsString;
use std::io::{self, BufWriter, Stdout, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use clap::Args;
use cryptfs_tools::Paths;
use cryptfs_tools::read::{DamagedPart, EntryError, EntryWalk, VolumeEntry};
use lowerfs::{FileType, Status};
use serde_json::json;

use crate::actions::files::locate::{self, Located};
use crate::actions::files::readable::ReadableVolume;
use crate::actions::files::totals::{CopyTotals, warn_of};
use crate::checks::clear_files::warn_of_strays;
use crate::context::Context;
use crate::diagnostic::{Result, print_error, unless_reader_left};
use crate::open::VolumeSpec;
use crate::output::json::{ascii_json, ascii_json_line, set_name};
use crate::output::{self, escape};

const JSON_START: &str = "{\n  \"entries\": [";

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

/// Lists the folder at a clear path, or shows the one entry there. Entries are printed as they come, so a large volume
/// costs no memory.
pub(super) fn list(context: &Context, args: &LsArgs) -> Result<()> {
    let readable = ReadableVolume::open(context, &args.volume)?;
    if let Some((scan, key)) = readable.rescan() {
        warn_of_strays(&scan, key, &scan.layout(key));
    }
    // During a move, each side can have an entry at the path that was named.
    let tops = readable.find(&args.path.clone().unwrap_or_default())?;
    let walks =
        tops.into_iter().map(|(reader, top)| Ok((reader.walk(&top)?, top))).collect::<Result<Vec<_>>>()?;
    let (dir, out) = (&readable.dir, BufWriter::new(io::stdout()));
    let mut printer = ListPrinter { args, dir, out, is_first: true, totals: CopyTotals::default() };
    let printed = walks.into_iter().try_for_each(|(walk, top)| printer.walk(&top, walk));
    printed.and_then(|()| printer.end()).or_else(unless_reader_left)?;
    printer.totals.result(dir, "mend the causes named above, and try again")
}

/// Prints a listing, with one line for each entry.
struct ListPrinter<'a> {
    args: &'a LsArgs,
    /// Where stored paths start.
    dir: &'a Path,
    out: BufWriter<Stdout>,
    is_first: bool,
    totals: CopyTotals,
}

impl ListPrinter<'_> {
    /// `top` is the entry that was named.
    fn walk(&mut self, top: &VolumeEntry, mut walk: EntryWalk<'_>) -> io::Result<()> {
        if !top.status.kind.is_dir() {
            return self.entry(top, top);
        }
        while let Some(listed) = walk.next() {
            let Ok(entry) = listed.map_err(|(paths, error)| self.warn(&paths, error)) else { continue };
            if entry.has_made_up_name() {
                self.warn(&entry.paths, EntryError::Damaged(DamagedPart::MadeUpName));
            }
            self.entry(top, &entry)?;
            if self.args.recursive
                && let Err(error) = walk.enter(&entry)
            {
                self.warn(&entry.paths, error.into_io_error().into());
            }
        }
        Ok(())
    }

    fn warn(&mut self, paths: &Paths, error: EntryError) {
        warn_of(Some(self.dir), paths, &error);
        self.totals.count(&error);
    }

    fn entry(&mut self, top: &VolumeEntry, entry: &VolumeEntry) -> io::Result<()> {
        let target = if self.args.json || self.args.long { entry.link_target() } else { Ok(None) };
        let target = target.map_err(|error| self.warn(&entry.paths, error)).unwrap_or_default();
        if self.args.json {
            let lead = if std::mem::take(&mut self.is_first) { JSON_START } else { "," };
            return write!(self.out, "{lead}\n    {}", ascii_json_line(&item(entry, target)));
        }
        let inner = entry.path().strip_prefix(top.path()).ok().filter(|it| !it.as_os_str().is_empty());
        let name = escape(inner.unwrap_or(entry.path()));
        if !self.args.long {
            return writeln!(self.out, "{name}");
        }
        let Status { kind, mode, uid, gid, size, modified, .. } = entry.status;
        let target = target.map(|target| format!(" -> {}", escape(target))).unwrap_or_default();
        let (mode, time) = (mode_text(kind, mode), time_text(modified.tv_sec));
        writeln!(self.out, "{mode} {uid:>5} {gid:>5} {size:>12} {time} {name}{target}")
    }

    fn end(&mut self) -> io::Result<()> {
        if self.args.json {
            write!(self.out, "{}\n  ]\n}}\n", if self.is_first { JSON_START } else { "" })?;
        }
        self.out.flush()
    }
}

/// Finds both paths of each entry. As text, prints the one that was not given. It does so for an entry that is not there
/// too, and then fails.
pub(super) fn locate(context: &Context, spec: &VolumeSpec, paths: &[PathBuf], as_json: bool) -> Result<()> {
    let (readable, mut lines, mut items) = (ReadableVolume::open(context, spec)?, String::new(), Vec::new());
    let mut absences = Vec::new();
    for path in paths {
        let Located { clear, stored, side_files, was_clear, absence } = locate::locate(&readable, path)?;
        let side_files = Vec::from_iter(side_files.iter().map(|path| path.to_string_lossy()));
        let mut item = json!({ "exists": absence.is_none(), "side_files": side_files });
        set_name(&mut item, "path", &clear);
        set_name(&mut item, "stored", &stored);
        items.push(item);
        lines += &(escape(if was_clear { stored } else { clear }) + "\n");
        absences.extend(absence);
    }
    output::print(&if as_json { ascii_json(&json!({ "entries": items })) } else { lines })
        .or_else(unless_reader_left)?;
    let last = absences.pop();
    absences.into_iter().for_each(|absence| _ = print_error(absence));
    last.map_or(Ok(()), Err)
}

fn item(entry: &VolumeEntry, target: Option<OsString>) -> serde_json::Value {
    let status = &entry.status;
    let mut item = json!({
        "kind": kind_names(status.kind).1,
        "size": status.size,
        "mode": status.mode,
        "uid": status.uid,
        "gid": status.gid,
        "links": status.links,
        "modified_seconds": status.modified.tv_sec,
    });
    set_name(&mut item, "path", entry.path());
    set_name(&mut item, "stored", &entry.paths.stored);
    if let Some(target) = target {
        set_name(&mut item, "target", target);
    }
    item
}

/// The letter that `ls -l` has for a type of file, and its name in JSON.
fn kind_names(kind: FileType) -> (char, &'static str) {
    match kind {
        FileType::RegularFile => ('-', "file"),
        FileType::Directory => ('d', "folder"),
        FileType::Symlink => ('l', "symlink"),
        FileType::Fifo => ('p', "fifo"),
        FileType::Socket => ('s', "socket"),
        FileType::CharacterDevice => ('c', "character-device"),
        FileType::BlockDevice => ('b', "block-device"),
        FileType::Unknown => ('?', "unknown"),
    }
}

fn mode_text(kind: FileType, mode: u32) -> String {
    let mut text = String::from(kind_names(kind).0);
    for (shift, special, letters) in [(6, 0o4000, "-xSs"), (3, 0o2000, "-xSs"), (0, 0o1000, "-xTt")] {
        let bits = mode >> shift;
        text.push(if bits & 4 != 0 { 'r' } else { '-' });
        text.push(if bits & 2 != 0 { 'w' } else { '-' });
        text.extend(letters.chars().nth((bits & 1) as usize + 2 * usize::from(mode & special != 0)));
    }
    text
}

/// An mtime in UTC, or as seconds if it lies before 1970 or after 9999.
fn time_text(seconds: i64) -> String {
    const YEAR_10000: u64 = 253_402_300_800;
    match u64::try_from(seconds) {
        Ok(seconds @ 0..YEAR_10000) => {
            humantime::format_rfc3339_seconds(SystemTime::UNIX_EPOCH + Duration::from_secs(seconds))
                .to_string()
        }
        _ => format!("{:>20}", format!("@{seconds}")),
    }
}

//! Prints the results of `cryptfs ls` and `cryptfs locate`. Every field of the JSON is a lasting promise.

use std::ffi::OsString;
use std::io::{self, BufWriter, Stdout, Write};
use std::time::{Duration, SystemTime};

use cryptfs_tools::copy::VolumeEntry;
use lowerfs::{FileType, Status};
use serde_json::json;

use crate::actions::files::list::ListReport;
use crate::actions::files::read::Located;
use crate::diagnostic::{Result, unless_reader_left};
use crate::output::json::{ascii_json, ascii_json_line, set_name};
use crate::output::{self, escape};

const JSON_START: &str = "{\n  \"entries\": [";

/// Prints a listing, with one line for each entry.
pub(super) struct ListPrinter {
    out: BufWriter<Stdout>,
    long: bool,
    json: bool,
    is_first: bool,
}

impl ListPrinter {
    pub(super) fn new(long: bool, json: bool) -> Self {
        Self { out: BufWriter::new(io::stdout()), long, json, is_first: true }
    }
}

impl ListReport for ListPrinter {
    fn wants_targets(&self) -> bool {
        self.json || self.long
    }

    fn entry(&mut self, top: &VolumeEntry, entry: &VolumeEntry, target: Option<OsString>) -> io::Result<()> {
        if self.json {
            let lead = if std::mem::take(&mut self.is_first) { JSON_START } else { "," };
            return write!(self.out, "{lead}\n    {}", ascii_json_line(&item(entry, target)));
        }
        let inner = entry.path().strip_prefix(top.path()).ok().filter(|it| !it.as_os_str().is_empty());
        let name = escape(inner.unwrap_or(entry.path()));
        if !self.long {
            return writeln!(self.out, "{name}");
        }
        let Status { kind, mode, uid, gid, size, modified, .. } = entry.status;
        let target = target.map(|target| format!(" -> {}", escape(target))).unwrap_or_default();
        let (mode, time) = (mode_text(kind, mode), time_text(modified.tv_sec));
        writeln!(self.out, "{mode} {uid:>5} {gid:>5} {size:>12} {time} {name}{target}")
    }

    fn end(&mut self) -> io::Result<()> {
        if self.json {
            write!(self.out, "{}\n  ]\n}}\n", if self.is_first { JSON_START } else { "" })?;
        }
        self.out.flush()
    }
}

/// As text, prints for each entry the path that was not given.
pub(super) fn print_located(entries: &[Located], as_json: bool) -> Result<()> {
    let item = |entry: &Located| {
        let mut item = json!({});
        set_name(&mut item, "path", &entry.clear);
        set_name(&mut item, "stored", &entry.stored);
        item
    };
    let text = if as_json {
        ascii_json(&json!({ "entries": Vec::from_iter(entries.iter().map(item)) }))
    } else {
        entries.iter().map(|it| escape(if it.was_clear { &it.stored } else { &it.clear }) + "\n").collect()
    };
    output::print(&text).or_else(unless_reader_left)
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

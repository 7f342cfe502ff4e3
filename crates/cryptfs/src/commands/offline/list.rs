//! `cryptfs ls`. Lines are printed as they come, so a large volume costs no memory.

use std::ffi::OsString;
use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::time::{Duration, SystemTime};

use cryptfs_tools::copy::{self as offline, Found, Listed, Reader, Tally, Trouble};
use rustix::fs::FileType;
use serde_json::json;

use super::readable::Readable;
use super::words;
use crate::args::List;
use crate::checks::clear_files::warn_of_strays;
use crate::error::{Result, unless_reader_left};
use crate::output::{self, escape};

/// Lists a folder, or shows one entry.
pub fn run(args: &List) -> Result<()> {
    let readable = Readable::open(&args.volume)?;
    if let Some((location, key)) = &readable.volume {
        warn_of_strays(location, key);
    }
    let mut parts = Vec::new();
    for (reader, top) in readable.find(args.path.as_deref().unwrap_or(Path::new("")))? {
        let first: Items = match top.status.kind {
            FileType::Directory => Box::new(reader.list(&top)?),
            _ => Box::new([Listed::Entry(top.clone())].into_iter()),
        };
        parts.push((reader, top, first));
    }
    let mut listing = Listing { args, dir: &readable.dir, tally: Tally::default(), is_first: true };
    let mut out = BufWriter::new(io::stdout().lock());
    let [opening, closing] = if args.json { ["{\n  \"entries\": [", "\n  ]\n}\n"] } else { ["", ""] };
    let printed = write!(out, "{opening}")
        .and_then(|()| {
            parts
                .into_iter()
                .try_for_each(|(reader, top, first)| listing.print(&mut out, reader, &top, first))
        })
        .and_then(|()| write!(out, "{closing}"))
        .and_then(|()| out.flush());
    printed.or_else(unless_reader_left)?;
    words::verdict(&readable.dir, &listing.tally, "mend the causes named above, and try again")
}

type Items = Box<dyn Iterator<Item = Listed>>;

struct Listing<'a> {
    args: &'a List,
    dir: &'a Path,
    tally: Tally,
    is_first: bool,
}

impl Listing<'_> {
    fn print(&mut self, out: &mut impl Write, reader: &Reader, top: &Found, first: Items) -> io::Result<()> {
        let mut open = vec![first];
        while let Some(folder) = open.last_mut() {
            match folder.next() {
                None => drop(open.pop()),
                Some(Listed::Trouble(paths, trouble)) => self.tell(&paths, &trouble),
                Some(Listed::Entry(found)) => {
                    out.write_all(self.text(top, &found).as_bytes())?;
                    if self.args.recursive && found.status.kind == FileType::Directory {
                        match reader.list(&found) {
                            Ok(inner) => open.push(Box::new(inner)),
                            Err(error) => self.tell(&found.paths, &as_trouble(error)),
                        }
                    }
                }
            }
        }
        Ok(())
    }

    fn tell(&mut self, paths: &cryptfs_tools::check::Paths, trouble: &Trouble) {
        words::tell(Some(self.dir), paths, trouble);
        self.tally.count(trouble);
    }

    fn text(&mut self, top: &Found, found: &Found) -> String {
        let target = if self.args.json || self.args.long { found.target() } else { None };
        let target =
            target.and_then(|target| target.map_err(|trouble| self.tell(&found.paths, &trouble)).ok());
        if self.args.json {
            let comma = if std::mem::take(&mut self.is_first) { "" } else { "," };
            return format!("{comma}\n    {}", output::ascii_json_line(&item(found, target)));
        }
        let inner = found.path().strip_prefix(top.path()).ok().filter(|it| !it.as_os_str().is_empty());
        let name = escape(inner.unwrap_or(found.path()));
        if !self.args.long {
            return name + "\n";
        }
        let status = &found.status;
        let target = target.map(|target| format!(" -> {}", escape(target))).unwrap_or_default();
        let (mode, time) = (mode_text(status.kind, status.mode), time_text(status.modified.tv_sec));
        format!("{mode} {:>5} {:>5} {:>12} {time} {name}{target}\n", status.uid, status.gid, status.size)
    }
}

fn as_trouble(error: offline::Error) -> Trouble {
    match error {
        offline::Error::Volume(cryptfs_volume::Error::Io { source, .. }) => source.into(),
        other => io::Error::other(crate::error::Error::from(other).to_string()).into(),
    }
}

fn item(found: &Found, target: Option<OsString>) -> serde_json::Value {
    let status = &found.status;
    let mut item = json!({
        "kind": kind_words(status.kind).1,
        "size": status.size,
        "mode": status.mode,
        "uid": status.uid,
        "gid": status.gid,
        "links": status.links,
        "modified_seconds": status.modified.tv_sec,
    });
    output::set_name(&mut item, "path", found.path());
    output::set_name(&mut item, "stored", &found.paths.stored);
    if let Some(target) = target {
        output::set_name(&mut item, "target", target);
    }
    item
}

fn kind_words(kind: FileType) -> (char, &'static str) {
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
    let mut text = String::from(kind_words(kind).0);
    for (shift, special, letters) in [(6, 0o4000, "-xSs"), (3, 0o2000, "-xSs"), (0, 0o1000, "-xTt")] {
        let bits = mode >> shift;
        text.push(if bits & 4 != 0 { 'r' } else { '-' });
        text.push(if bits & 2 != 0 { 'w' } else { '-' });
        text.extend(letters.chars().nth((bits & 1) as usize + 2 * usize::from(mode & special != 0)));
    }
    text
}

/// In UTC, or as seconds where that notation ends.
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

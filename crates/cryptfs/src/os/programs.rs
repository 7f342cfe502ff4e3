//! Finds the programs that use a folder or a view, as `fuser` does. Without root, only the caller's own are seen.

use std::ffi::{CStr, OsStr};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use lowerfs::device_of;
use rustix::fs::makedev;

use super::process::{Process, all_pids, descriptors_of, name_of, own_pid};
use crate::output::some_of;

/// The `comm` of a daemon's watchdog. It lacks "cryptfs", so that killing daemons by name spares their watchdogs.
pub const WATCHDOG_NAME: &CStr = c"wrapfs-guard";
/// The same for the mounter of containers.
pub const MOUNTER_NAME: &CStr = c"wrapfs-mounter";

/// Where to look for programs.
#[derive(Clone, Copy)]
pub enum SearchArea<'a> {
    /// At or under this resolved path.
    Dir(&'a Path),
    /// On the file system with this device number, through any mount in any namespace.
    Device(u64),
}

/// A process that was found there.
#[derive(Debug, derive_more::Display)]
#[display("{name} (pid {pid})")]
pub struct Program {
    pid: i32,
    /// The process's name, escaped.
    pub name: String,
    /// False if it has only its working folder there.
    pub holds_files: bool,
    /// Whether it has a file open for writing there, or a shared mapping that it can write to.
    pub writes: bool,
}

impl Program {
    /// Whether it started this process, directly or not, or is next to it in a pipeline.
    pub fn is_caller(&self) -> bool {
        let ancestry = Process::of(own_pid()).map(|own| own.ancestry()).unwrap_or_default();
        ancestry.iter().any(|ancestor| ancestor.pid == self.pid) || self.is_in_pipeline()
    }

    /// Whether it is next to this process in a pipeline.
    pub fn is_in_pipeline(&self) -> bool {
        let pipe = |process: &str, descriptor: u8| {
            let target = fs::read_link(format!("/proc/{process}/fd/{descriptor}")).ok();
            target.filter(|target| target.as_os_str().as_bytes().starts_with(b"pipe:"))
        };
        let joins = |ours, theirs| {
            pipe("self", ours).is_some_and(|end| pipe(&self.pid.to_string(), theirs) == Some(end))
        };
        joins(0, 1) || joins(1, 0)
    }
}

/// The first few programs that keep something busy, for a message.
pub fn describe(programs: &[Program]) -> String {
    if programs.is_empty() { "a program that this user cannot see".into() } else { some_of(programs) }
}

/// Every process that `/proc` shows, but for those of Cryptfs and those that have exited.
pub fn running() -> impl Iterator<Item = Process> {
    let is_ours = |name: &str| {
        name == crate::PROGRAM
            || [WATCHDOG_NAME, MOUNTER_NAME].iter().any(|it| name.as_bytes() == it.to_bytes())
    };
    let others = all_pids().into_iter().filter(move |&pid| name_of(pid).is_some_and(|name| !is_ours(&name)));
    others.filter_map(Process::of).filter(|process| !process.is_exiting)
}

/// The mode of a descriptor's link in `/proc` tells how it was opened.
fn is_open_for_writing(link: &Path) -> bool {
    link.symlink_metadata().is_ok_and(|link| link.mode() & 0o200 != 0)
}

/// Whether this process has the descriptor `number` open for writing, on a file under the resolved path `dir`.
pub fn writes_inside(dir: &Path, number: i32) -> bool {
    let link = PathBuf::from(format!("/proc/self/fd/{number}"));
    is_open_for_writing(&link) && SearchArea::Dir(dir).holds_target_of(&link)
}

impl SearchArea<'_> {
    /// Every other process with its working folder, an open file or a mapping here.
    pub fn programs(self) -> Vec<Program> {
        let others = all_pids().into_iter().filter(|&pid| pid != own_pid());
        others.filter_map(|pid| self.program(pid)).collect()
    }

    fn program(self, pid: i32) -> Option<Program> {
        let maps = fs::read(format!("/proc/{pid}/maps")).unwrap_or_default();
        let mappings = Vec::from_iter(
            maps.split(|&byte| byte == b'\n').filter(|line| self.holds_mapping(line) == Some(true)),
        );
        let links = descriptors_of(pid).into_iter().map(|fd| PathBuf::from(format!("/proc/{pid}/fd/{fd}")));
        let files = Vec::from_iter(links.filter(|link| self.holds_target_of(link)));
        let holds_files = !mappings.is_empty() || !files.is_empty();
        if !holds_files && !self.holds_cwd_of(pid) {
            return None;
        }
        let name = name_of(pid)?;
        let is_shared =
            |line: &[u8]| matches!(line.split(|&byte| byte == b' ').nth(1), Some([_, b'w', _, b's']));
        let writes =
            files.iter().any(|link| is_open_for_writing(link)) || mappings.into_iter().any(is_shared);
        Some(Program { pid, name, holds_files, writes })
    }

    /// Whether a process has its working folder here.
    pub fn holds_cwd_of(self, pid: i32) -> bool {
        self.holds_target_of(Path::new(&format!("/proc/{pid}/cwd")))
    }

    /// Whether one of the links in `/proc` leads here.
    pub fn holds_target_of(self, link: &Path) -> bool {
        match self {
            Self::Dir(folder) => fs::read_link(link).is_ok_and(|target| target.starts_with(folder)),
            Self::Device(device) => {
                device_of(link).is_ok_and(|(major, minor)| makedev(major, minor) == device)
            }
        }
    }

    /// A line of `maps` holds: addresses, permissions, offset, device, inode, path. The parser of `procfs` would refuse
    /// the whole file if one path were not UTF-8.
    fn holds_mapping(self, line: &[u8]) -> Option<bool> {
        let mut fields = line.splitn(6, |&byte| byte == b' ');
        Some(match self {
            Self::Dir(folder) => {
                Path::new(OsStr::from_bytes(fields.nth(5)?.trim_ascii_start())).starts_with(folder)
            }
            Self::Device(device) => {
                let (major, minor) = std::str::from_utf8(fields.nth(3)?).ok()?.split_once(':')?;
                makedev(u32::from_str_radix(major, 16).ok()?, u32::from_str_radix(minor, 16).ok()?) == device
            }
        })
    }
}

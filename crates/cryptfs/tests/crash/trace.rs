//! Records the system calls that a piece of work makes, by running the test again under strace.

use std::collections::HashMap;
use std::ffi::OsString;
use std::ops::Range;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::process::{self, Command};
use std::{env, fs, thread};

use test_support::Run;

use crate::replay;

const TRACED_RUN_VAR: &str = "CRYPTFS_TEST_TRACED_RUN";
const STEP_DONE: &str = "step done";
const TRACED: &str = "openat,mkdirat,?mkdir,linkat,?renameat,renameat2,?rename,unlinkat,?unlink,write,pwrite64,\
    ftruncate,fallocate,sync_file_range,fsync,fdatasync,syncfs,faccessat,faccessat2,?access";

/// Inodes are numbered as they are made. The scenario's own folder is 0.
pub type Inode = usize;
pub type Dentry = (Inode, OsString);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Call {
    /// A dentry is removed, added, or both at once.
    Name {
        inode: Inode,
        is_folder: bool,
        from: Option<Dentry>,
        to: Option<Dentry>,
    },
    Write {
        inode: Inode,
        offset: usize,
        bytes: Vec<u8>,
    },
    SetSize {
        inode: Inode,
        size: usize,
    },
    Punch {
        inode: Inode,
        range: Range<usize>,
    },
    /// `sync_file_range` that writes and waits.
    Flush {
        inode: Inode,
        range: Range<usize>,
    },
    Sync {
        inode: Inode,
    },
    /// `syncfs`.
    SyncAll,
    StepDone,
}

/// Marks the end of a step in the record.
pub fn step_done(folder: &Path) {
    let _ = rustix::fs::access(folder.join(STEP_DONE), rustix::fs::Access::EXISTS);
}

/// Runs `work` for each of the `scenarios` in an empty folder of its own, and gives the calls of each.
/// Whatever the test does before this, it does twice.
pub fn record<T>(scenarios: &[T], work: impl Fn(&T, &Path)) -> Vec<Vec<Call>> {
    if let Some(scratch) = env::var_os(TRACED_RUN_VAR) {
        for (number, scenario) in scenarios.iter().enumerate() {
            work(scenario, &Path::new(&scratch).join(number.to_string()));
        }
        process::exit(0);
    }
    // The temporary folder may be in memory, where no page is ever clean.
    let scratch = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let root = scratch.path().canonicalize().unwrap();
    let folders: Vec<_> = (0..scenarios.len()).map(|number| root.join(number.to_string())).collect();
    folders.iter().for_each(|folder| fs::create_dir(folder).unwrap());
    let mut strace = Command::new("strace");
    strace.args(["-fqq", "-yxx", "-s", "2000000", "-e", "status=successful,failed", "--trace", TRACED]);
    strace.arg("-o").arg(root.join("trace")).arg(env::current_exe().unwrap());
    strace
        .args(["--exact", thread::current().name().unwrap(), "--nocapture"])
        .env(TRACED_RUN_VAR, &root)
        .succeeds();

    let trace = fs::read_to_string(root.join("trace")).unwrap();
    let lines: Vec<_> = trace.lines().filter_map(Line::parse).collect();
    let calls_in = |folder: &PathBuf| {
        let mut state = TraceState::default();
        state.inodes.insert(folder.clone(), 0);
        state.states.push(InodeState { is_folder: true, written: 0 });
        let calls: Vec<_> = lines.iter().filter_map(|line| state.call(line)).collect();
        replay::assert_complete(&calls, folder);
        calls
    };
    folders.iter().map(calls_in).collect()
}

struct Line<'a> {
    name: &'a str,
    arguments: Vec<&'a str>,
    /// The path that each argument is or is open on, if any.
    paths: Vec<PathBuf>,
    result: &'a str,
}

/// strace spells every byte of a string or a descriptor's path as `\xNN`.
fn bytes_of(argument: &str) -> Vec<u8> {
    argument.split("\\x").skip(1).map(|hex| u8::from_str_radix(&hex[..2], 16).unwrap()).collect()
}

impl<'a> Line<'a> {
    fn parse(line: &'a str) -> Option<Self> {
        let (call, result) = line.rsplit_once(" = ")?;
        let (name, arguments) = call.trim_end().strip_suffix(')')?.split_once('(')?;
        let (name, arguments): (_, Vec<_>) = (name.rsplit(' ').next()?, arguments.split(", ").collect());
        let count = if name.contains("write") { 1 } else { 4 };
        let paths = arguments.iter().take(count).map(|it| OsString::from_vec(bytes_of(it)).into()).collect();
        Some(Self { name, arguments, paths, result })
    }

    /// The call's first or second path.
    fn path(&self, n: usize) -> PathBuf {
        if self.name.trim_end_matches('2').ends_with("at") {
            self.paths[2 * n].join(&self.paths[2 * n + 1])
        } else {
            self.paths[n].clone()
        }
    }

    fn number(&self, n: usize) -> usize {
        self.arguments[n].parse().unwrap()
    }

    fn range(&self, n: usize) -> Range<usize> {
        self.number(n)..self.number(n) + self.number(n + 1)
    }
}

#[derive(Default)]
struct TraceState {
    inodes: HashMap<PathBuf, Inode>,
    states: Vec<InodeState>,
}

struct InodeState {
    is_folder: bool,
    /// How far plain `write` has come.
    written: usize,
}

impl TraceState {
    fn call(&mut self, line: &Line) -> Option<Call> {
        let path = line.path(0);
        if line.name.contains("access") {
            return (self.dentry(&path)? == (0, STEP_DONE.into())).then_some(Call::StepDone);
        }
        if line.result.starts_with('-') {
            return None;
        }
        let creates = line.name == "openat" && line.arguments[2].contains("O_CREAT");
        if line.name.starts_with("mkdir") || creates && !self.inodes.contains_key(&path) {
            self.dentry(&path)?;
            self.states.push(InodeState { is_folder: !creates, written: 0 });
            return Some(self.name(self.states.len() - 1, None, Some(path)));
        }
        let inode = *self.inodes.get(&path)?;
        Some(match line.name {
            "linkat" => self.name(inode, None, Some(line.path(1))),
            "rename" | "renameat" | "renameat2" => self.name(inode, Some(path), Some(line.path(1))),
            "unlink" | "unlinkat" => self.name(inode, Some(path), None),
            "pwrite64" => Call::Write { inode, offset: line.number(3), bytes: bytes_of(line.arguments[1]) },
            "write" => {
                let offset = self.states[inode].written;
                self.states[inode].written += line.number(2);
                Call::Write { inode, offset, bytes: bytes_of(line.arguments[1]) }
            }
            "ftruncate" => Call::SetSize { inode, size: line.number(1) },
            "fallocate" if line.arguments[1].contains("PUNCH") => Call::Punch { inode, range: line.range(2) },
            "sync_file_range" if line.arguments[3].contains("WAIT_AFTER") => {
                Call::Flush { inode, range: line.range(1) }
            }
            "fsync" | "fdatasync" => Call::Sync { inode },
            "syncfs" => Call::SyncAll,
            _ => return None,
        })
    }

    fn dentry(&self, path: &Path) -> Option<Dentry> {
        Some((*self.inodes.get(path.parent()?)?, path.file_name()?.into()))
    }

    fn name(&mut self, inode: Inode, from: Option<PathBuf>, to: Option<PathBuf>) -> Call {
        let dentry = |path: &Option<PathBuf>| self.dentry(path.as_ref()?);
        let call = Call::Name {
            inode,
            is_folder: self.states[inode].is_folder,
            from: dentry(&from),
            to: dentry(&to),
        };
        if let Some(from) = from {
            let moved: Vec<_> = self.inodes.extract_if(|path, _| path.starts_with(&from)).collect();
            for (path, inode) in moved {
                self.inodes.extend(to.as_ref().map(|to| (to.join(path.strip_prefix(&from).unwrap()), inode)));
            }
        }
        self.inodes.extend(to.map(|to| (to, inode)));
        call
    }
}

//! The inode table of the file system with quirks, and its lookups.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File, Permissions};
use std::io::{ErrorKind, Result};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt, lchown};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, UNIX_EPOCH};

use fuser::{FileAttr, FileType, INodeNo, Request};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::{Case, LongNames, Quirks};

pub(super) const ONLY_MODE: u32 = 0o755;

pub(super) struct QuirkyFs {
    pub(super) quirks: Quirks,
    inode_offset: Arc<AtomicU64>,
    nodes: Mutex<InodeTable>,
    /// Each open folder's entries.
    pub(super) listings: Mutex<Vec<Vec<(OsString, FileType)>>>,
}

/// Nothing is ever forgotten, so no ID or backing inode number is used twice.
struct InodeTable {
    /// By ID, from 1.
    handles: Vec<File>,
    ids: HashMap<(u64, Option<PathBuf>), INodeNo>,
}

fn handle(path: &Path) -> Result<File> {
    Ok(rustix::fs::open(path, OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())?.into())
}

impl QuirkyFs {
    pub(super) fn new(quirks: Quirks, backing: &Path, inode_offset: Arc<AtomicU64>) -> Self {
        let limit = getrlimit(Resource::Nofile);
        setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }).unwrap();
        let nodes = InodeTable { handles: vec![handle(backing).unwrap()], ids: HashMap::new() };
        Self { quirks, inode_offset, nodes: nodes.into(), listings: Mutex::default() }
    }

    pub(super) fn with_handle<T>(&self, node: INodeNo, call: impl FnOnce(&File) -> T) -> T {
        call(&self.nodes.lock().unwrap().handles[node.0 as usize - 1])
    }

    pub(super) fn path(&self, node: INodeNo) -> PathBuf {
        format!("/proc/self/fd/{}", self.with_handle(node, File::as_raw_fd)).into()
    }

    /// Where the entry `name` is, or would be made.
    pub(super) fn child(&self, parent: INodeNo, name: &OsStr) -> Result<PathBuf> {
        let (folder, mut name) = (self.path(parent), name.as_bytes());
        match self.quirks.long_names {
            LongNames::Reported(max) | LongNames::Unreported(max) if name.len() > max => {
                return Err(Errno::NAMETOOLONG.into());
            }
            LongNames::Cut(max) => name = &name[..name.len().min(max)],
            _ => {}
        }
        if self.quirks.forbids_signs && name.iter().any(|byte| b":?*".contains(byte)) {
            return Err(Errno::INVAL.into());
        }
        let name = OsStr::from_bytes(name);
        Ok(folder.join(match self.quirks.case {
            Case::Exact => name.into(),
            Case::Folded => name.to_ascii_lowercase(),
            Case::Ignored => {
                let mut names = fs::read_dir(&folder)?.flatten().map(|entry| entry.file_name());
                names.find(|other| other.eq_ignore_ascii_case(name)).unwrap_or(name.into())
            }
        }))
    }

    pub(super) fn look_up(&self, parent: INodeNo, name: &OsStr) -> Result<FileAttr> {
        if matches!(self.quirks.long_names, LongNames::Reported(max) if name.len() > max) {
            return Err(Errno::NOENT.into());
        }
        self.adopt(&self.child(parent, name)?)
    }

    /// fuser sends the node's ID in place of its number. The attributes expire at once, and `getattr` corrects that.
    pub(super) fn adopt(&self, path: &Path) -> Result<FileAttr> {
        let handle = handle(path)?;
        let status = handle.metadata()?;
        let by_name = (self.quirks.node_per_name && !status.is_dir()).then(|| path.into());
        let inode_offset =
            if self.quirks.node_per_number { self.inode_offset.load(Ordering::Relaxed) } else { 0 };
        let mut nodes = self.nodes.lock().unwrap();
        let InodeTable { handles, ids } = &mut *nodes;
        let id = *ids.entry((status.ino() + inode_offset, by_name)).or_insert_with(|| {
            handles.push(handle);
            INodeNo(handles.len() as u64)
        });
        drop(nodes);
        Ok(FileAttr { ino: id, ..self.attributes(id)? })
    }

    /// Makes an entry with `make`, and gives it to the caller.
    pub(super) fn make(
        &self,
        request: &Request,
        (parent, name): (INodeNo, &OsStr),
        mode: Option<u32>,
        make: impl FnOnce(&Path) -> Result<()>,
    ) -> Result<FileAttr> {
        let path = self.child(parent, name)?;
        make(&path)?;
        lchown(&path, request.uid(), request.gid())?;
        mode.map_or(Ok(()), |mode| fs::set_permissions(&path, Permissions::from_mode(mode & 0o7777)))?;
        self.adopt(&path)
    }

    pub(super) fn attributes(&self, node: INodeNo) -> Result<FileAttr> {
        let status = self.with_handle(node, File::metadata)?;
        let number = status.ino() + self.inode_offset.load(Ordering::Relaxed);
        Ok(FileAttr {
            ino: INodeNo(self.quirks.one_number.unwrap_or(number)),
            size: status.len(),
            blocks: status.blocks(),
            atime: status.accessed()?,
            mtime: status.modified()?,
            ctime: UNIX_EPOCH + Duration::new(status.ctime() as u64, status.ctime_nsec() as u32),
            crtime: UNIX_EPOCH,
            kind: FileType::from_std(status.file_type()).ok_or(ErrorKind::InvalidData)?,
            perm: if self.quirks.no_modes { ONLY_MODE } else { status.mode() & 0o7777 } as u16,
            nlink: status.nlink() as u32,
            uid: status.uid(),
            gid: status.gid(),
            rdev: 0,
            blksize: 4096,
            flags: 0,
        })
    }

    /// The file, for one request that needs this bit of its mode.
    pub(super) fn contents(&self, node: INodeNo, bit: Mode) -> Result<File> {
        if self.quirks.checks_modes && u32::from(self.attributes(node)?.perm) & bit.bits() == 0 {
            return Err(Errno::ACCESS.into());
        }
        File::options().read(true).write(true).open(self.path(node))
    }

    pub(super) fn unless_bare(&self, errno: Errno) -> Result<()> {
        if self.quirks.bare { Err(errno.into()) } else { Ok(()) }
    }
}

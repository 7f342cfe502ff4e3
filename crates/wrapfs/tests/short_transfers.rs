//! A lower file system that reads and writes less than it is asked to.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Mutex};
use std::time::{Duration, UNIX_EPOCH};

use fuser::*;

const LEN: usize = 100_000;
const AT_ONCE: usize = 1001;
const FILE: INodeNo = INodeNo(2);

/// Has one file, under every name.
struct ShortIoFs(Arc<Mutex<Vec<u8>>>);

#[rustfmt::skip]
fn attributes(ino: INodeNo) -> FileAttr {
    let kind = if ino == FILE { FileType::RegularFile } else { FileType::Directory };
    FileAttr {
        ino, kind, size: LEN as u64, blocks: 1, perm: 0o700, nlink: 1, uid: 0, gid: 0, rdev: 0, blksize: 4096,
        flags: 0, atime: UNIX_EPOCH, mtime: UNIX_EPOCH, ctime: UNIX_EPOCH, crtime: UNIX_EPOCH,
    }
}

#[rustfmt::skip]
impl Filesystem for ShortIoFs {
    fn lookup(&self, _: &Request, _: INodeNo, _: &OsStr, reply: ReplyEntry) {
        reply.entry(&Duration::ZERO, &attributes(FILE), Generation(0));
    }

    fn getattr(&self, _: &Request, ino: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        reply.attr(&Duration::ZERO, &attributes(ino));
    }

    fn open(&self, _: &Request, _: INodeNo, _: OpenFlags, _: bool, reply: ReplyOpen) {
        reply.opened(FileHandle(0), FopenFlags::FOPEN_DIRECT_IO);
    }

    fn read(
        &self, _: &Request, _: INodeNo, _: FileHandle, offset: u64, size: u32, _: OpenFlags,
        _: Option<LockOwner>, reply: ReplyData,
    ) {
        let start = LEN.min(offset as usize);
        reply.data(&self.0.lock().unwrap()[start..LEN.min(start + AT_ONCE.min(size as usize))]);
    }

    fn write(
        &self, _: &Request, _: INodeNo, _: FileHandle, offset: u64, data: &[u8], _: WriteFlags, _: OpenFlags,
        _: Option<LockOwner>, reply: ReplyWrite,
    ) {
        let taken = &data[..data.len().min(AT_ONCE)];
        self.0.lock().unwrap()[offset as usize..][..taken.len()].copy_from_slice(taken);
        reply.written(taken.len() as u32);
    }
}

struct Passthrough;

impl wrapfs::Layer for Passthrough {
    type Folder = ();
    type File = ();
}

#[test]
fn short_reads_and_writes_are_carried_on() {
    test_support::sandbox(std::env::current_exe().unwrap(), |sandbox| {
        let (lower, view) = (sandbox.folder("lower"), sandbox.folder("view"));
        let stored = Arc::new(Mutex::new(vec![0; LEN]));
        let _lower = spawn_mount(ShortIoFs(Arc::clone(&stored)), &lower, &Config::default()).unwrap();
        let lower_file = File::options().write(true).open(lower.join("file")).unwrap();
        assert_eq!(lower_file.write_at(&[1; LEN], 0).unwrap(), AT_ONCE);
        let _view =
            wrapfs::mount(Passthrough, File::open(&lower).unwrap().into(), &view, &Default::default());

        let bytes: Vec<u8> = (0..LEN).map(|at| (at % 251) as u8).collect();
        let file = File::options().write(true).open(view.join("file")).unwrap();
        assert_eq!(file.write_at(&bytes, 0).unwrap(), LEN);
        file.sync_all().unwrap();
        assert!(*stored.lock().unwrap() == bytes);
        rustix::fs::fadvise(&file, 0, None, rustix::fs::Advice::DontNeed).unwrap();
        assert!(fs::read(view.join("file")).unwrap() == bytes);
    });
}

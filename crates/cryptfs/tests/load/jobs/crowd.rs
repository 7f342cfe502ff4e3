//! Everybody does everything to the same few names, with no locks.
//!
//! Nobody can know who won a race. But a file gets an identity before its first byte, and every
//! write puts the same byte in the same place of that file. So each byte is that one, or a zero.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use fastrand::Rng;
use rustix::fs::{CWD, OFlags, RenameFlags, XattrFlags};
use rustix::io::Errno;
use test_support::{MIB, open, walk};

use super::{Job, long};
use crate::files;
use crate::shared_state::NOISE_LEN;
use crate::worker::{WorkResult, Worker, WorkerError, ensure};

/// The daemon treats files of over 1 MiB differently when they are deleted.
const LARGE: usize = MIB + MIB / 4;
const SMALL: usize = 64 << 10;
const IDENTITY: &str = "user.identity";

#[derive(Clone, Copy, Debug)]
enum Step {
    Use,
    Truncate,
    Rename,
    Link,
    Unlink,
    Stat,
    List,
    MakeFolder,
    MoveFolder,
    RemoveFolder,
}

#[derive(Clone, Copy, Debug)]
enum Use {
    Write,
    WriteMapped,
    WriteDirect,
    Read,
    ReadDirect,
    Resize,
    Punch,
    Seek,
    Sync,
}

pub struct Crowd;

impl Job for Crowd {
    fn step(&mut self, worker: &mut Worker) -> WorkResult {
        use Step::*;
        #[rustfmt::skip]
        let step = worker.choose(&[
            (10, Use), (1, Truncate), (5, Rename), (4, Link), (4, Unlink), (2, Stat), (2, List),
            (3, MakeFolder), (1, MoveFolder), (1, RemoveFolder),
        ]);
        let rng = &mut worker.rng;
        let (path, other, folder, other_folder) = (file(rng), file(rng), folder(rng), folder(rng));
        let flags = [RenameFlags::empty(), RenameFlags::NOREPLACE, RenameFlags::EXCHANGE][rng.usize(..3)];
        let rename = |from, to| Ok(rustix::fs::renameat_with(CWD, from, CWD, to, flags)?);
        match step {
            Use => {
                match unless(&[Errno::NOENT], open(&path, OFlags::RDWR | OFlags::CREATE).map_err(Into::into))?
                {
                    Some(file) => (0..3).try_for_each(|_| use_file(&file, worker)),
                    None => Ok(()),
                }
            }
            Truncate => race(&[Errno::NOENT], File::create(path)),
            Rename => race(&[Errno::NOENT, Errno::EXIST], rename(&path, &other)),
            Link => race(&[Errno::NOENT, Errno::EXIST], fs::hard_link(path, other)),
            Unlink => race(&[Errno::NOENT], fs::remove_file(path)),
            Stat => race(&[Errno::NOENT], fs::metadata(path)),
            List => list(if rng.bool() { &folder } else { Path::new(".") }),
            MakeFolder => race(&[Errno::NOENT, Errno::EXIST], fs::create_dir(folder)),
            // Across levels the tree could grow deeper without end.
            MoveFolder if folder.iter().count() != other_folder.iter().count() => Ok(()),
            MoveFolder => {
                race(&[Errno::NOENT, Errno::EXIST, Errno::NOTEMPTY], rename(&folder, &other_folder))
            }
            RemoveFolder => race(&[Errno::NOENT, Errno::NOTEMPTY], fs::remove_dir_all(folder)),
        }
    }

    fn check(&mut self, worker: &mut Worker) -> WorkResult {
        for path in walk(Path::new(".")) {
            if fs::metadata(&path)?.is_dir() {
                list(&path)?;
            } else {
                let file = File::open(&path)?;
                compare(&files::read_stored(&file)?, 0, identity(&file, worker)?, worker)?;
            }
        }
        list(Path::new("."))
    }
}

fn use_file(file: &File, worker: &mut Worker) -> WorkResult {
    use Use::*;
    #[rustfmt::skip]
    let step = worker.choose(&[
        (8, Write), (3, WriteMapped), (1, WriteDirect), (6, Read), (1, ReadDirect), (3, Resize), (2, Punch),
        (1, Seek), (1, Sync),
    ]);
    let identity = identity(file, worker)?;
    let limit = if worker.rng.u8(..16) == 0 { LARGE } else { SMALL };
    let range = files::range(&mut worker.rng, limit);
    let blocks = files::whole_blocks(&range);
    let contents = &worker.shared.noise[identity..];
    match step {
        Write => file.write_all_at(&contents[range.clone()], range.start as u64)?,
        WriteMapped => {
            let source = identity + range.start;
            // The file may be shorter, or be cut meanwhile.
            race(&[Errno::FAULT], files::write_mapped(file, range, &worker.shared, source))?;
        }
        WriteDirect => files::write_direct(file, &contents[blocks.clone()], blocks.start)?,
        Read => {
            files::evict(file)?;
            compare(&files::read(file, range.clone())?, range.start, identity, worker)?;
        }
        ReadDirect => compare(&files::read_direct(file, blocks.clone())?, blocks.start, identity, worker)?,
        Resize => file.set_len(range.start as u64)?,
        Punch => files::punch(file, &range)?,
        Seek => drop(files::seek_data(file, range.start)?),
        Sync => file.sync_all()?,
    }
    Ok(())
}

/// Where in the noise the file's contents begin. The first to ask decides.
fn identity(file: &File, worker: &mut Worker) -> WorkResult<usize> {
    let mut value = worker.rng.usize(..NOISE_LEN - LARGE).to_ne_bytes();
    if let Err(Errno::NODATA) = rustix::fs::fgetxattr(file, IDENTITY, &mut [0; 8]) {
        let set = rustix::fs::fsetxattr(file, IDENTITY, &value, XattrFlags::CREATE);
        race(&[Errno::EXIST], set.map_err(Into::into))?;
    }
    rustix::fs::fgetxattr(file, IDENTITY, &mut value)?;
    Ok(usize::from_ne_bytes(value))
}

fn compare(found: &[u8], offset: usize, identity: usize, worker: &Worker) -> WorkResult {
    let stray = files::first_stray(found, &[&worker.shared.noise[identity + offset..]], 0);
    stray
        .map_or(Ok(()), |at| Err(WorkerError::Wrong(format!("wrong byte at {}: {}", offset + at, found[at]))))
}

fn list(folder: &Path) -> WorkResult {
    let listed = fs::read_dir(folder).and_then(Iterator::collect::<io::Result<Vec<_>>>);
    for entry in unless(&[Errno::NOENT], listed)?.unwrap_or_default() {
        let name = entry.file_name();
        let is_among = |names: &[String]| names.iter().any(|known| name == **known);
        let is_known = is_among(&if entry.file_type()?.is_dir() { folder_names() } else { file_names() });
        ensure(is_known, || format!("nobody made {name:?}"))?;
    }
    Ok(())
}

fn file_names() -> Vec<String> {
    vec!["a".into(), "b".into(), long("c"), long("d")]
}

fn folder_names() -> Vec<String> {
    vec!["X".into(), long("Y")]
}

fn folder(rng: &mut Rng) -> PathBuf {
    (0..[1, 1, 2][rng.usize(..3)]).map(|_| rng.choice(folder_names()).unwrap()).collect()
}

fn file(rng: &mut Rng) -> PathBuf {
    let folder = if rng.bool() { folder(rng) } else { PathBuf::new() };
    folder.join(rng.choice(file_names()).unwrap())
}

/// The result, or `None` for one of the errors that losing a race gives on any file system.
fn unless<T>(lost: &[Errno], result: io::Result<T>) -> WorkResult<Option<T>> {
    match result {
        Err(error) if Errno::from_io_error(&error).is_some_and(|errno| lost.contains(&errno)) => Ok(None),
        result => Ok(Some(result?)),
    }
}

fn race<T>(lost: &[Errno], result: io::Result<T>) -> WorkResult {
    unless(lost, result).map(drop)
}

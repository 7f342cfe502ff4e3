//! Whichever method of a layer fails or panics, only that request fails.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{Error, ErrorKind, Result};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use rustix::fs::{FallocateFlags, SeekFrom, XattrFlags};
use rustix::io::Errno;
use test_support::{Run, Sandbox, eventually_eq};
use wrapfs::{Durability, Layer, LowerFile, LowerFolder, Mount, Region, StoredName};

type Fault = fn() -> Error;

/// The method that fails, and how. Each test is a process of its own.
static ARMED: Mutex<Option<(&str, Fault)>> = Mutex::new(None);

fn call(method: &str) -> Result<()> {
    let armed = *ARMED.lock().unwrap();
    armed.filter(|(armed, _)| *armed == method).map_or(Ok(()), |(_, fault)| Err(fault()))
}

/// A panic poisons it, so the layer goes on working only if its state is replaced.
#[derive(Default)]
struct State(Mutex<()>);

impl State {
    fn call(&self, method: &str) -> Result<()> {
        let _held = self.0.lock().unwrap();
        call(method)
    }
}

impl Drop for State {
    fn drop(&mut self) {
        let _ = call("drop");
    }
}

/// It also reads three bytes at a time, and calls everything litter.
struct FailingLayer;

#[rustfmt::skip]
impl Layer for FailingLayer {
    type Folder = State;
    type File = State;

    fn stored_name(&self, state: &State, _: &dyn LowerFolder, name: &OsStr) -> Result<StoredName> {
        state.call("stored_name").and(StoredName::new(name.as_bytes()))
    }
    fn clear_name(&self, state: &State, _: &dyn LowerFolder, stored: &StoredName) -> Result<Option<OsString>> {
        state.call("clear_name")?;
        Ok((!stored.as_bytes().starts_with(b"side")).then(|| OsStr::from_bytes(stored.as_bytes()).into()))
    }
    fn before_create(&self, state: &State, _: &dyn LowerFolder, _: &OsStr, _: &StoredName) -> Result<()> {
        state.call("before_create")
    }
    fn after_remove(&self, state: &State, _: &dyn LowerFolder, _: &StoredName) -> Result<Vec<OsString>> {
        state.call("after_remove").map(|()| Vec::new())
    }
    fn changed_outside(&self, state: &State, below: &dyn LowerFolder, stored: &StoredName) -> Result<Vec<OsString>> {
        state.call("changed_outside").and_then(|()| self.clear_name(state, below, stored)).map(Vec::from_iter)
    }
    fn furnish_folder(&self, state: &State, below: &dyn LowerFolder) -> Result<()> {
        below.write_side_file(&StoredName::new("side")?, b"needed", Durability::Unsynced)?;
        state.call("furnish_folder")
    }
    fn is_litter(&self, state: &State, _: &dyn LowerFolder, _: &StoredName) -> Result<bool> {
        state.call("is_litter").map(|()| true)
    }
    fn stored_target(&self, target: &[u8]) -> Result<Vec<u8>> {
        call("stored_target").map(|()| target.into())
    }
    fn clear_target(&self, stored: &[u8]) -> Result<Vec<u8>> {
        call("clear_target").map(|()| stored.into())
    }
    fn clear_target_len(&self, len: u64) -> u64 {
        call("clear_target_len").map(|()| len).unwrap()
    }
    fn stored_attribute_name(&self, name: &[u8]) -> Result<Vec<u8>> {
        call("stored_attribute_name").map(|()| name.into())
    }
    fn clear_attribute_name(&self, stored: &[u8], _: &dyn Fn() -> Result<Vec<u8>>) -> Result<Option<Vec<u8>>> {
        call("clear_attribute_name").map(|()| Some(stored.into()))
    }
    fn stored_attribute_value(&self, _: &[u8], value: &[u8]) -> Result<Vec<u8>> {
        call("stored_attribute_value").map(|()| value.into())
    }
    fn clear_attribute_value(&self, _: &[u8], stored: &[u8]) -> Result<Vec<u8>> {
        call("clear_attribute_value").map(|()| stored.into())
    }
    fn clear_size(&self, size: u64) -> u64 {
        call("clear_size").map(|()| size).unwrap()
    }
    fn read(&self, state: &State, below: &dyn LowerFile, buffer: &mut [u8], offset: u64) -> Result<usize> {
        let len = buffer.len().min(3);
        state.call("read").and_then(|()| below.read_at(&mut buffer[..len], offset))
    }
    fn write(&self, state: &State, below: &dyn LowerFile, data: &[u8], offset: u64) -> Result<()> {
        state.call("write").and_then(|()| below.write_at(data, offset))
    }
    fn set_size(&self, state: &State, below: &dyn LowerFile, size: u64) -> Result<()> {
        state.call("set_size").and_then(|()| below.set_size(size))
    }
    fn reserve(&self, state: &State, _: &dyn LowerFile, _: Range<u64>) -> Result<()> {
        state.call("reserve")
    }
    fn punch_hole(&self, state: &State, _: &dyn LowerFile, _: Range<u64>) -> Result<()> {
        state.call("punch_hole")
    }
    fn find_region(&self, state: &State, below: &dyn LowerFile, region: Region, offset: u64) -> Result<Option<u64>> {
        state.call("find_region").and_then(|()| below.find_region(region, offset))
    }
    fn sync(&self, state: &State, _: &dyn LowerFile, _: bool) -> Result<()> {
        state.call("sync")
    }
}

fn with_mount(body: impl FnOnce(&Sandbox, &Path)) {
    test_support::sandbox(std::env::current_exe().unwrap(), |sandbox| {
        let (lower, view) = (File::open(sandbox.folder("lower")).unwrap(), sandbox.folder("view"));
        let _mount: Mount = wrapfs::mount(FailingLayer, lower.into(), &view, &Default::default()).unwrap();
        body(sandbox, &view);
    });
}

/// Runs `action` while `method` fails.
fn failing<T>(method: &'static str, fault: Fault, action: impl FnOnce() -> T) -> T {
    *ARMED.lock().unwrap() = Some((method, fault));
    let result = action();
    *ARMED.lock().unwrap() = None;
    result
}

fn errno<T>(result: Result<T>) -> Option<Errno> {
    Errno::from_io_error(&result.err()?)
}

/// A new folder with `file`, which is open, and `link`.
fn furnished(folder: PathBuf) -> (PathBuf, File) {
    fs::create_dir(&folder).unwrap();
    fs::write(folder.join("file"), "text").unwrap();
    symlink("file", folder.join("link")).unwrap();
    let file = File::options().read(true).write(true).open(folder.join("file")).unwrap();
    rustix::fs::fsetxattr(&file, "user.a", b"value", XattrFlags::empty()).unwrap();
    rustix::fs::fadvise(&file, 0, None, rustix::fs::Advice::DontNeed).unwrap();
    (folder, file)
}

type Action = fn(&Path, &File) -> Result<()>;

/// Each succeeds once its method works again.
#[rustfmt::skip]
const ACTIONS: [(&str, Action); 19] = [
    ("stored_name", |at, _| fs::write(at.join("new"), "")),
    ("clear_name", |at, _| fs::read_dir(at)?.try_for_each(|entry| entry.map(drop))),
    ("before_create", |at, _| fs::rename(at.join("link"), at.join("new"))),
    ("furnish_folder", |at, _| fs::create_dir(at.join("new"))),
    ("stored_target", |at, _| symlink("file", at.join("new"))),
    ("clear_target", |at, _| fs::read_link(at.join("link")).map(drop)),
    ("clear_target_len", |at, _| symlink("file", at.join("new"))),
    ("stored_attribute_name", |_, file| Ok(rustix::fs::fremovexattr(file, "user.a")?)),
    ("clear_attribute_name", |_, file| Ok(rustix::fs::flistxattr(file, &mut [0; 99]).map(drop)?)),
    ("stored_attribute_value", |_, file| Ok(rustix::fs::fsetxattr(file, "user.b", b"", XattrFlags::CREATE)?)),
    ("clear_attribute_value", |_, file| Ok(rustix::fs::fgetxattr(file, "user.a", &mut [0; 9]).map(drop)?)),
    ("clear_size", |at, _| fs::write(at.join("new"), "")),
    ("read", |_, file| file.read_exact_at(&mut [0; 4], 0)),
    ("write", |_, file| file.write_all_at(b"text", 0).and_then(|()| file.sync_all())),
    ("set_size", |_, file| file.set_len(4)),
    ("reserve", |_, file| Ok(rustix::fs::fallocate(file, FallocateFlags::empty(), 0, 4)?)),
    ("punch_hole", |_, file| Ok(rustix::fs::fallocate(file, FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE, 9, 4)?)),
    ("find_region", |_, file| Ok(rustix::fs::seek(file, SeekFrom::Hole(0)).map(drop)?)),
    ("sync", |_, file| file.sync_all()),
];

fn each_method_fails_alone(fault: Fault) {
    with_mount(|_, view| {
        let descriptors = || fs::read_dir("/proc/self/fd").unwrap().count();
        let before = descriptors();
        for (method, action) in ACTIONS {
            let (folder, file) = furnished(view.join(method));
            assert_eq!(errno(failing(method, fault, || action(&folder, &file))), Some(Errno::IO), "{method}");
            action(&folder, &file).unwrap_or_else(|error| panic!("{method}, afterwards: {error}"));
            drop(file);
            eventually_eq(|| fs::read(folder.join("file")).ok(), Some(b"text".to_vec()));
            fs::remove_dir_all(folder).unwrap();
        }
        // A lookup or handle that was not given back would keep one.
        eventually_eq(descriptors, before);
    });
}

#[test]
fn an_error_fails_its_request_alone() {
    each_method_fails_alone(|| Error::other("broken"));
}

#[test]
fn a_panic_fails_its_request_alone() {
    each_method_fails_alone(|| panic!("broken"));
}

#[test]
fn a_panic_while_tidying_up_fails_nothing() {
    with_mount(|_, view| {
        for method in ["after_remove", "drop"] {
            // More often than there are threads.
            for _ in 0..20 {
                fs::create_dir(view.join("folder")).unwrap();
                failing(
                    method,
                    || panic!("broken"),
                    || {
                        fs::remove_dir(view.join("folder")).unwrap();
                        // The kernel's FORGET for the folder comes before this request.
                        rustix::fs::statvfs(view).unwrap();
                    },
                );
            }
        }
    });
}

#[test]
fn every_error_reaches_the_program_as_an_errno() {
    with_mount(|_, view| {
        let faults: [(Fault, Errno); 7] = [
            (|| Errno::NOKEY.into(), Errno::NOKEY),
            (|| ErrorKind::PermissionDenied.into(), Errno::ACCESS),
            (|| Error::new(ErrorKind::InvalidFilename, "too long"), Errno::NAMETOOLONG),
            (|| ErrorKind::InvalidData.into(), Errno::IO),
            (|| Error::from_raw_os_error(0), Errno::IO),
            (|| Error::from_raw_os_error(-1), Errno::IO),
            (|| Error::from_raw_os_error(512), Errno::IO),
        ];
        for (fault, expected) in faults {
            assert_eq!(errno(failing("stored_name", fault, || view.join("any").metadata())), Some(expected));
        }
    });
}

#[test]
fn a_folder_that_stays_keeps_its_side_files() {
    with_mount(|sandbox, view| {
        let (folder, stored) = (view.join("folder"), sandbox.join("lower/folder"));
        fs::create_dir(&folder).unwrap();
        let refused = failing("is_litter", || panic!("broken"), || fs::remove_dir(&folder));
        assert_eq!(errno(refused), Some(Errno::NOTEMPTY));
        fs::write(folder.join("visible"), "").unwrap();
        assert_eq!(errno(fs::remove_dir(&folder)), Some(Errno::NOTEMPTY));
        fs::remove_file(folder.join("visible")).unwrap();
        // These pass for litter, and cannot be deleted as files.
        for n in 0..20 {
            let obstacle = stored.join(format!("side {n}"));
            fs::create_dir(&obstacle).unwrap();
            assert_eq!(errno(fs::remove_dir(&folder)), Some(Errno::NOTEMPTY));
            assert_eq!(fs::read(stored.join("side")).unwrap(), b"needed");
            fs::remove_dir(obstacle).unwrap();
        }
        fs::remove_dir(&folder).unwrap();
    });
}

#[test]
fn a_change_from_outside_shows_though_the_layer_cannot_name_it() {
    with_mount(|sandbox, view| {
        let (old, new) = (view.join("old"), view.join("new"));
        fs::write(&old, "").unwrap();
        assert_eq!((old.exists(), new.exists()), (true, false));
        failing(
            "changed_outside",
            || panic!("broken"),
            || {
                sandbox.command("mv").args(["lower/old", "lower/new"]).succeeds();
                eventually_eq(|| new.exists(), true);
                sandbox.command("rm").arg("lower/new").succeeds();
                eventually_eq(|| (old.exists(), new.exists()), (false, false));
            },
        );
    });
}

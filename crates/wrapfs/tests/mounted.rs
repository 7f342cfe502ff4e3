//! What only a layer that misbehaves can show, through real mounts.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{Result, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::Barrier;
use std::sync::atomic::{AtomicUsize, Ordering};

use rustix::io::Errno;
use test_support::{Sandbox, eventually};
use wrapfs::{Layer, LowerFile, LowerFolder, Mount, MountOptions, StoredName};

/// Passes everything through, after asking a function about each call.
struct Hooked<F>(F);

impl<F: Fn(&str) -> Result<()> + Send + Sync + 'static> Layer for Hooked<F> {
    type Folder = ();
    type File = ();

    fn stored_name(&self, _: &(), _: &dyn LowerFolder, name: &OsStr) -> Result<StoredName> {
        self.0(name.to_str().unwrap())?;
        StoredName::new(name.as_bytes())
    }

    fn read(&self, _: &(), below: &dyn LowerFile, buffer: &mut [u8], offset: u64) -> Result<usize> {
        self.0("read")?;
        below.read_at(buffer, offset)
    }

    fn write(&self, _: &(), below: &dyn LowerFile, data: &[u8], offset: u64) -> Result<()> {
        self.0("write")?;
        below.write_at(data, offset)
    }

    fn sync(&self, _: &(), below: &dyn LowerFile, data_only: bool) -> Result<()> {
        self.0("sync")?;
        below.sync(data_only)
    }
}

fn sandbox(body: impl FnOnce(&Sandbox)) {
    test_support::sandbox(std::env::current_exe().unwrap(), body);
}

fn mount(
    lower: &Path,
    shared: bool,
    hook: impl Fn(&str) -> Result<()> + Send + Sync + 'static,
) -> (Mount, PathBuf) {
    let view = lower.with_added_extension("view");
    fs::create_dir(&view).unwrap();
    let mut options = MountOptions::default();
    options.shared = shared;
    (wrapfs::mount(Hooked(hook), File::open(lower).unwrap().into(), &view, &options).unwrap(), view)
}

fn errno<T: std::fmt::Debug>(result: Result<T>) -> Errno {
    Errno::from_io_error(&result.unwrap_err()).unwrap()
}

#[test]
fn eintr_from_the_lower_file_system_never_reaches_a_program() {
    sandbox(|sandbox| {
        let lower = sandbox.folder("lower");
        fs::write(lower.join("old"), "old text").unwrap();
        let calls = Arc::new(AtomicUsize::new(0));
        let counted = Arc::clone(&calls);
        // A system call can take several requests, so some must succeed in a row.
        let (_flaky, middle) = mount(&lower, true, move |_| {
            if counted.fetch_add(1, Ordering::Relaxed) % 7 < 3 { Err(Errno::INTR.into()) } else { Ok(()) }
        });
        let (_top, view) = mount(&middle, false, |_| Ok(()));
        // The workspace's build has this feature, which the examples must do without.
        #[cfg(feature = "internal")]
        assert!(wrapfs::internal::is_shared(&_top));

        // These calls, unlike the standard library's, do not retry by themselves.
        use rustix::fs::{Mode, OFlags, fsync, mkdir, open, rename, unlink};
        for round in 0..20 {
            let folder = view.join(round.to_string());
            mkdir(&folder, Mode::RWXU).unwrap();
            let file = open(folder.join("new"), OFlags::CREATE | OFlags::WRONLY, Mode::RWXU).unwrap();
            assert_eq!(rustix::io::write(&file, b"new text"), Ok(8));
            fsync(&file).unwrap();
            rename(folder.join("new"), folder.join("moved")).unwrap();
            assert_eq!(fs::read(lower.join(format!("{round}/moved"))).unwrap(), b"new text");
            unlink(folder.join("moved")).unwrap();
        }
        let mut text = [0; 8];
        rustix::io::read(open(view.join("old"), OFlags::RDONLY, Mode::empty()).unwrap(), &mut text).unwrap();
        assert_eq!(&text, b"old text");
        assert!(calls.load(Ordering::Relaxed) > 100);
    });
}

#[test]
fn a_lower_file_system_that_only_answers_eintr_gives_eio() {
    sandbox(|sandbox| {
        let (_stuck, middle) = mount(&sandbox.folder("lower"), true, |_| Err(Errno::INTR.into()));
        let (_top, view) = mount(&middle, false, |_| Ok(()));
        assert_eq!(errno(fs::metadata(view.join("any"))), Errno::IO);
    });
}

#[test]
fn enosys_from_a_layer_does_not_turn_fsync_into_a_success() {
    sandbox(|sandbox| {
        let hook = |call: &str| if call == "sync" { Err(Errno::NOSYS.into()) } else { Ok(()) };
        let (_mount, view) = mount(&sandbox.folder("lower"), false, hook);
        assert_eq!(errno(File::create(view.join("file")).unwrap().sync_all()), Errno::NOTSUP);
    });
}

#[test]
fn a_failed_write_is_reported_and_not_left_in_the_cache() {
    sandbox(|sandbox| {
        let lower = sandbox.folder("lower");
        fs::write(lower.join("file"), "old").unwrap();
        let hook = |call: &str| if call == "write" { Err(Errno::DQUOT.into()) } else { Ok(()) };
        let (_mount, view) = mount(&lower, false, hook);
        let mut file = File::options().write(true).open(view.join("file")).unwrap();
        assert_eq!(fs::read(view.join("file")).unwrap(), b"old");
        assert_eq!(errno(file.write_all(b"new and longer")), Errno::DQUOT);
        assert_eq!(fs::read(view.join("file")).unwrap(), b"old");
    });
}

#[test]
fn requests_that_wait_do_not_hold_up_others() {
    const WAITING: usize = 4;
    sandbox(|sandbox| {
        let all_inside = Barrier::new(WAITING);
        let (_mount, view) = mount(&sandbox.folder("lower"), false, move |call| {
            if call.starts_with("waits") {
                all_inside.wait();
            }
            Ok(())
        });
        // The first requests make all threads but one go to sleep.
        for round in 0..30 {
            std::thread::scope(|scope| {
                for n in 0..WAITING {
                    let path = view.join(format!("waits {round} {n}"));
                    scope.spawn(move || assert_eq!(errno(fs::metadata(path)), Errno::NOENT));
                }
            });
            std::thread::sleep(std::time::Duration::from_millis(round % 4));
        }
    });
}

#[test]
fn a_mount_that_is_dropped_leaves_no_thread_behind() {
    sandbox(|sandbox| {
        let has_threads = || {
            let name = |task: fs::DirEntry| fs::read_to_string(task.path().join("comm")).unwrap_or_default();
            fs::read_dir("/proc/self/task").unwrap().flatten().any(|task| name(task).starts_with("wrapfs-"))
        };
        for shared in [false, true] {
            let (mount, view) = mount(&sandbox.folder(format!("lower-{shared}")), shared, |_| Ok(()));
            let mut file = File::create_new(view.join("file")).unwrap();
            file.write_all(b"text").unwrap();
            assert!(has_threads());
            drop((mount, file));
            eventually("the mount's threads have ended", || !has_threads());
        }
    });
}

//! `import --mirror`, as an ordinary user. The source is the folder `clear`, and the volume `disk/dir`.

mod changes;
mod guards;
mod interrupted;
mod random;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::mem::MaybeUninit;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use test_support::{Outcome, Run, Shell, as_root, as_root_within, short_or_full};

use super::moves::traced;
use super::sample::*;

const MIRROR: &str = "import disk/dir clear --mirror";

/// Runs `test` with an empty volume on a small tmpfs, where a `syncfs` waits for no other test.
fn with_volume(test: impl FnOnce(&Shell) + Send) {
    as_root_within(Duration::from_secs(short_or_full(120, 1200)), |root| {
        let folder = root.as_user(|shell| shell.path(""));
        mount_tmpfs(root, &folder.join("disk"), "size=32m");
        root.as_user(|shell| {
            shell.ok(&format!("init disk/dir {NEW}"));
            test(shell);
        });
    });
}

/// The same with a volume that gocryptfs has made with these options.
fn with_gocryptfs_volume(options: &str, test: impl FnOnce(&Shell) + Send) {
    with_volume(|shell| {
        shell.sandbox.gocryptfs_volume(shell.path("disk/other"), options);
        sh(shell, "rm -r disk/dir; mv disk/other disk/dir");
        test(shell);
    });
}

fn mount_tmpfs(root: &Shell, point: &Path, options: &str) {
    root.as_user(|_| fs::create_dir_all(point).unwrap());
    let owner = fs::metadata(point).unwrap().uid();
    root.program(&format!("mount -t tmpfs -o mode=755,uid={owner},{options} tmpfs")).arg(point).succeeds();
}

/// Runs a script in the working folder.
#[track_caller]
fn sh(shell: &Shell, script: &str) {
    shell.program("sh -ec").arg(script).succeeds();
}

fn listed(shell: &Shell) -> Vec<String> {
    shell.run("ls -R disk/dir").stdout.lines().map(Into::into).collect()
}

#[track_caller]
fn assert_mirrored(shell: &Shell) {
    sh(shell, "if test -e out; then chmod -R u+rwx out; rm -r out; fi");
    shell.ok("export disk/dir out");
    assert_same(&without_root(snapshot(shell.path("out"))), &without_root(snapshot(shell.path("clear"))));
}

/// What moves if anything stored is touched.
fn stamps(shell: &Shell) -> BTreeMap<PathBuf, (u64, [i64; 4])> {
    let stamp = |path: PathBuf| {
        let it = fs::symlink_metadata(&path).unwrap();
        (path, (it.ino(), [it.mtime(), it.mtime_nsec(), it.ctime(), it.ctime_nsec()]))
    };
    everything_in(&shell.path("disk/dir")).into_iter().map(stamp).collect()
}

#[track_caller]
fn untouched_by<T>(shell: &Shell, work: impl FnOnce() -> T) -> T {
    let before = stamps(shell);
    let result = work();
    assert_eq!(stamps(shell), before);
    result
}

/// Runs the mirror, and gives the names of the source's files that it has read.
#[track_caller]
fn read_by_mirror(shell: &Shell) -> BTreeSet<String> {
    let watcher = inotify::init(CreateFlags::NONBLOCK | CreateFlags::CLOEXEC).unwrap();
    for folder in everything_in(&shell.path("clear")).iter().filter(|path| path.is_dir()) {
        inotify::add_watch(&watcher, folder, WatchFlags::ACCESS).unwrap();
    }
    shell.ok(MIRROR);
    let (mut buffer, mut names) = ([MaybeUninit::uninit(); 4096], BTreeSet::new());
    let mut events = inotify::Reader::new(&watcher, &mut buffer);
    while let Ok(event) = events.next() {
        if !event.events().contains(ReadFlags::ISDIR) {
            names.insert(event.file_name().unwrap().to_string_lossy().into_owned());
        }
    }
    names
}

//! The times that programs do not set: access, birth and change times.

use std::fs::{self, File, FileTimes};
use std::io::{Read, Write};
use std::os::unix::fs::{FileExt, MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use rustix::fs::{Dir, FallocateFlags, OFlags, fallocate, fcntl_setfl};
use test_support::*;

const LONG_AGO: i64 = 1_000_000_000;
/// One file that the daemon hands over when it is opened, and one that the kernel must read.
const SIZES: [usize; 2] = [9000, MIB];

type Use<'a> = &'a dyn Fn(&Path);

fn age(path: &Path) {
    let accessed = FileTimes::new().set_accessed(UNIX_EPOCH + Duration::from_secs(LONG_AGO as u64));
    File::open(path).unwrap().set_times(accessed).unwrap();
}

/// Makes a file that was last read long ago, and gives its stored path.
fn old_file(view: &View, name: &str, size: usize) -> PathBuf {
    let stored = stored_by(view, || fs::write(view.join(name), noise(1, size)).unwrap());
    age(&view.join(name));
    stored
}

fn read_all(mut file: &File) {
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes).unwrap();
    assert_same(&bytes, &noise(1, bytes.len().max(SIZES[0])), "what was read");
}

fn o_noatime_leaves_the_access_time_alone(sandbox: &Sandbox) {
    let quietly = |path: &Path, flags| open(path, flags | OFlags::NOATIME).unwrap();
    let ways: [(&str, Use); 6] = [
        ("read", &|path| read_all(&quietly(path, OFlags::RDONLY))),
        ("fcntl", &|path| {
            let file = File::open(path).unwrap();
            fcntl_setfl(&file, OFlags::NOATIME).unwrap();
            read_all(&file);
        }),
        ("mapping", &|path| {
            let mapping = map_shared(&quietly(path, OFlags::RDWR));
            assert_same(&mapping, &noise(1, mapping.len()), "the mapping");
        }),
        ("beside-a-writer", &|path| {
            let _writer = open(path, OFlags::WRONLY).unwrap();
            read_all(&quietly(path, OFlags::RDONLY));
        }),
        ("write", &|path| quietly(path, OFlags::RDWR).write_all_at(b"part of a page", 5000).unwrap()),
        ("truncate", &|path| quietly(path, OFlags::RDWR).set_len(5000).unwrap()),
    ];
    for options in ["", "shared"] {
        let mut view = sandbox.volume(format!("lower-{options}")).mount(options);
        let cases =
            || ways.iter().flat_map(|(way, act)| SIZES.map(|size| (format!("{way}-{size}"), size, act)));
        cases().for_each(|(name, size, _)| drop(old_file(&view, &name, size)));
        age(&view);
        view.remount();
        cases().for_each(|(name, _, act)| act(&view.join(name)));
        view.remount();
        cases()
            .for_each(|(name, ..)| assert_eq!(stat(view.join(&name)).atime(), LONG_AGO, "{name} {options}"));

        let stored = stored_by(&view, || fs::create_dir(view.join("folder")).unwrap());
        age(&view.join("folder"));
        assert_eq!(Dir::new(quietly(&view.join("folder"), OFlags::RDONLY)).unwrap().count(), 2);
        assert_eq!(stat(stored).atime(), LONG_AGO, "the folder {options}");
    }
}

#[test]
fn a_plain_read_moves_the_access_time_also_beside_o_noatime_but_not_under_noatime() {
    run(|sandbox| {
        let disk = sandbox.tmpfs("disk", 32);
        for options in ["", "shared", "noatime"] {
            let mut view = sandbox.volume(disk.join(format!("lower-{options}"))).mount(options);
            let names = ["small", "large", "large-beside"];
            let stored = [0, 1, 2].map(|at| old_file(&view, names[at], SIZES[at.min(1)]));
            view.remount();
            let quiet = open(view.join(names[2]), OFlags::NOATIME).unwrap();
            quiet.read_exact_at(&mut [0], 0).unwrap();
            names.iter().for_each(|name| read_all(&File::open(view.join(name)).unwrap()));
            drop(quiet);
            if options == "noatime" {
                view.unmount();
            }
            eventually_eq(
                || stored.each_ref().map(|it| stat(it).atime() == LONG_AGO),
                [options == "noatime"; 3],
            );
        }
    });
}

/// The storage refuses `O_NOATIME` to this daemon.
#[test]
fn a_file_of_another_user_is_read_with_o_noatime() {
    run(|sandbox| {
        sandbox.permit_allow_other();
        let mut view = User::nobody().run(|| sandbox.volume("lower").mount("allow_other"));
        for size in SIZES {
            let stored = User::nobody().run(|| old_file(&view, &size.to_string(), size));
            std::os::unix::fs::chown(stored, Some(0), Some(0)).unwrap();
        }
        view.remount();
        SIZES.iter().for_each(|size| read_all(&open(view.join(size.to_string()), OFlags::NOATIME).unwrap()));
    });
}

fn the_birth_time_is_that_of_the_stored_entry(sandbox: &Sandbox) {
    let release = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
    let has_statx =
        Vec::from_iter(release.split(['.', '-']).take(2).map(|it| it.parse::<u32>().unwrap())) >= vec![6, 6];
    let mut view = sandbox.volume("lower").mount("");
    let stored = [
        ("file", stored_by(&view, || fs::write(view.join("file"), "text").unwrap())),
        ("folder", stored_by(&view, || fs::create_dir(view.join("folder")).unwrap())),
        ("link", stored_by(&view, || symlink("file", view.join("link")).unwrap())),
    ];
    let born = stored.map(|(name, stored)| (name, stat(stored).created().unwrap()));
    fs::write(view.join("file"), "other text").unwrap();
    now_and_after_remount(&mut view, |view| {
        assert!(fs::read_dir(view).unwrap().count() == 3);
        for (name, born) in born {
            assert_eq!(stat(view.join(name)).created().ok(), has_statx.then_some(born), "{name}");
        }
    });
}

/// restic and borg read a file again if any of these has changed.
fn a_backup_finds_nothing_changed_after_a_remount(sandbox: &Sandbox) {
    for options in ["", "shared"] {
        let mut view = sandbox.volume(format!("lower-{options}")).mount(options);
        let make = |name: &str, finish: &dyn Fn(&File, &Path)| {
            let mut file = open_rw(view.join(name));
            file.write_all(&noise(1, 200_000)).unwrap();
            finish(&file, &view.join(name));
            // The kernel now caches what the file was before its release.
            file.metadata().unwrap();
        };
        make("plain", &|_, _| ());
        make(&"long".repeat(60), &|file, _| file.sync_all().unwrap());
        make("sparse", &|file, _| file.set_len(9 * MIB as u64).unwrap());
        make("reserved", &|file, _| fallocate(file, FallocateFlags::KEEP_SIZE, 0, MIB as u64).unwrap());
        make("read-only", &|_, path| chmod(path, 0o400));
        make("write-only", &|_, path| chmod(path, 0o200));
        make("shut", &|_, path| chmod(path, 0));
        make("attribute", &|_, path| set_attribute(path, "user.note", b"text").unwrap());
        make("linked", &|_, path| fs::hard_link(path, path.with_file_name("link")).unwrap());
        make("moved", &|_, path| fs::rename(path, path.with_file_name("renamed")).unwrap());
        make("mapped", &|file, _| {
            let mut mapping = map_shared(file);
            mapping[5000] = 1;
            mapping.flush().unwrap();
        });
        fs::create_dir(view.join("folder")).unwrap();
        make("folder/file", &|_, path| chmod(path.parent().unwrap(), 0o500));
        symlink("plain", view.join("symlink")).unwrap();

        let back_up = |view: &View| {
            Vec::from_iter(walk(view).into_iter().map(|name| {
                let (path, found) = (view.join(&name), stat(view.join(&name)));
                let _ = (fs::read(&path), attribute_names(&path), attribute(&path, "user.note"));
                (name, found.ino(), found.len(), found.modified().unwrap(), found.ctime(), found.ctime_nsec())
            }))
        };
        let first = back_up(&view);
        sandbox.cryptfs().arg("sync").arg(&*view).succeeds();
        view.remount();
        assert_eq!(back_up(&view), first, "{options}");
        view.unmount();
        sandbox
            .cryptfs()
            .arg("check")
            .arg(view.lower())
            .arg("--passphrase-file")
            .arg(sandbox.passphrase_file())
            .output()
            .unwrap();
        view.mount();
        assert_eq!(back_up(&view), first, "{options}");
    }
}

test_as_root_and_user!(
    o_noatime_leaves_the_access_time_alone,
    the_birth_time_is_that_of_the_stored_entry,
    a_backup_finds_nothing_changed_after_a_remount,
);

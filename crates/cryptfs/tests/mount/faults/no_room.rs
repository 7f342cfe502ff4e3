//! Each kind of change, on storage that has no room left at all.

use std::fs::{self, File};
use std::io::{Result, Write};
use std::os::unix::fs::{FileExt, symlink};
use std::path::Path;

use rustix::fs::OFlags;
use rustix::io::Errno;
use rustix::process::{Pid, Resource, Rlimit, prlimit};
use test_support::*;

/// Takes what room there is, in ever smaller pieces.
fn fill(folder: &Path) {
    let file = open(folder.join("filler"), OFlags::WRONLY | OFlags::CREATE | OFlags::APPEND).unwrap();
    for len in [MIB, 64 << 10, 4096] {
        while (&file).write_all(&vec![1; len]).and_then(|()| file.sync_data()).is_ok() {}
    }
}

fn synced(path: &Path, change: impl FnOnce(&File) -> Result<()>) -> Result<()> {
    let file = open(path, OFlags::WRONLY | OFlags::CREATE)?;
    change(&file).and_then(|()| file.sync_all())
}

/// Whatever fails must fail with `full`, and whatever succeeds must be stored.
fn change_everything(sandbox: &Sandbox, disk: &Path, full: Errno, free: impl FnOnce()) {
    let mut view = sandbox.volume(disk.join("lower")).mount("");
    let (old, new) = (noise(1, 100 * PAGE + 100), noise(2, MIB));
    for name in ["appended", "overwritten", "renamed", "replaced"] {
        write_synced(view.join(name), &old);
    }
    synced(&view.join("sparse"), |file| file.set_len(8 * MIB as u64)).unwrap();
    fill(disk);

    let succeeds = |result: Result<()>| match errno(result) {
        None => true,
        Some(errno) => {
            assert_eq!(errno, full);
            false
        }
    };
    let write =
        |name, at: usize| succeeds(synced(&view.join(name), |file| file.write_all_at(&new, at as u64)));
    assert!(!write("appended", old.len()) && !write("created", 0) && !write("sparse", MIB + 5));
    let overwritten =
        succeeds(synced(&view.join("overwritten"), |file| file.write_all_at(&new[..90 * PAGE], 5)));
    // Some storage holds a few entries more. The side file of a long name needs a block.
    let root = view.to_path_buf();
    let long = |n: usize| root.join(format!("{n:200}"));
    let made: Vec<_> = (0..20).filter(|&n| succeeds(fs::create_dir(long(n)))).collect();
    let renamed =
        if succeeds(fs::rename(view.join("renamed"), long(99))) { long(99) } else { view.join("renamed") };
    let linked = succeeds(symlink("x".repeat(2000), view.join("link")));

    // This also shows that it mounts on the full disk.
    now_and_after_remount(&mut view, |view| {
        assert_holds(&renamed, &old);
        assert_holds(view.join("replaced"), &old);
        assert_same(&fs::read(view.join("appended")).unwrap()[..old.len()], &old, "appended");
        let found = fs::read(view.join("overwritten")).unwrap();
        let wanted = [&old[..5], &new[..90 * PAGE], &old[5 + 90 * PAGE..]].concat();
        assert_eq!(found.len(), old.len());
        assert!((0..old.len()).all(|at| found[at] == wanted[at] || !overwritten && found[at] == old[at]));
        assert_eq!(fs::read(view.join("sparse")).unwrap().len(), 8 * MIB);
        assert_eq!(view.join("link").is_symlink(), linked);
        assert_eq!((0..20).filter(|&n| long(n).is_dir()).collect::<Vec<_>>(), made);
    });

    free();
    delete_all(&view);
    assert_eq!(list(view.lower()), ["cryptfs.toml", "cryptfs.toml.spare"]);
}

fn delete_all(view: &View) {
    for path in list(view).into_iter().map(|name| view.join(name)) {
        if stat(&path).is_dir() { fs::remove_dir(path) } else { fs::remove_file(path) }.unwrap();
    }
}

#[test]
fn on_ext4() {
    run(|sandbox| change_everything(sandbox, &sandbox.ext4("disk", 16), Errno::NOSPC, || {}));
}

#[test]
fn on_tmpfs() {
    run(|sandbox| change_everything(sandbox, &sandbox.tmpfs("disk", 16), Errno::NOSPC, || {}));
}

/// Overwriting takes room there too, and so does deleting, with or without Cryptfs.
#[test]
fn under_a_btrfs_quota() {
    run(|sandbox| {
        let disk = sandbox.btrfs("disk", 256);
        let btrfs =
            |line: &str| sandbox.command(require_tool("btrfs")).args(line.split(' ')).arg(&disk).succeeds();
        btrfs("quota enable");
        btrfs("quota rescan -w");
        btrfs("qgroup limit 12M");
        change_everything(sandbox, &disk, Errno::DQUOT, || drop(btrfs("qgroup limit none")));
    });
}

#[test]
fn a_writer_that_never_syncs_or_closes_is_stopped() {
    run(|sandbox| {
        let view = sandbox.volume(sandbox.ext4("disk", 16).join("lower")).mount("");
        let (mut file, bytes) = (open_rw(view.join("file")), noise(1, MIB));
        let stopped = std::iter::repeat_with(|| file.write_all(&bytes)).find(Result::is_err).unwrap();
        assert_fails(stopped, Errno::NOSPC);
        // Nothing that it was told had worked is lost.
        file.sync_all().unwrap();

        // Once there is room, the same descriptor works again.
        file.set_len(0).unwrap();
        file.write_all_at(&bytes, 0).and_then(|()| file.sync_all()).unwrap();
        assert_holds(view.join("file"), &bytes);
    });
}

#[test]
fn a_volume_is_made_whole_or_not_at_all() {
    run(|sandbox| {
        let disk = sandbox.tmpfs("disk", 1);
        fill(&disk);
        // With room for no copy of the header, and for one.
        for pages in 0..2 {
            let filler = open_rw(disk.join("filler"));
            filler.set_len(filler.metadata().unwrap().len() - pages * 4096).unwrap();
            let mut init = sandbox.cryptfs();
            init.args(["init", "disk/lower", "--kdf-cost", "low", "--passphrase-file"]);
            let output = init.arg(sandbox.passphrase_file()).output().unwrap();
            assert!(String::from_utf8_lossy(&output.stderr).contains("No space left"), "{output:?}");
            assert_eq!(list(&disk), ["filler"]);
        }
    });
}

#[test]
fn a_limit_on_the_daemons_file_size_tears_no_page() {
    with_view(|view| {
        let (path, old) = (view.join("file"), noise(1, 10 * PAGE));
        write_synced(&path, &old);
        let limit = Rlimit { current: Some(5 * 4096 + 1024), maximum: None };
        prlimit(Pid::from_raw(view.daemon().pid()), Resource::Fsize, limit).unwrap();
        assert_fails(synced(&path, |file| file.write_all_at(&noise(2, 10 * PAGE), 0)), Errno::FBIG);
        assert_fails(open_rw(&path).set_len(MIB as u64), Errno::FBIG);
        write_synced(view.join("small"), "text");
        view.remount();
        assert_holds(&path, &old);
    });
}

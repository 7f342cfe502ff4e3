//! Seeded random changes over a few names, so that they collide. After each run an export must equal the source.

use std::fs::{File, FileTimes};
use std::os::unix::fs::symlink;
use std::time::UNIX_EPOCH;

use fastrand::Rng;
use rustix::fs::{XattrFlags, lremovexattr, lsetxattr};
use test_support::chmod;

use super::*;

/// Many of these fail, as when a path leads through a file. That is as good as any other change.
fn change(rng: &mut Rng, top: &Path) {
    let names = ["a", "b", "c", &long_name()];
    let existing = everything_in(top).split_off(1);
    let mut pick = || match rng.choice(&existing).filter(|_| rng.bool()) {
        Some(path) => path.clone(),
        None => (0..rng.usize(1..4)).fold(top.to_owned(), |path, _| path.join(names[rng.usize(..4)])),
    };
    let (path, other) = (pick(), pick());
    let _ = fs::create_dir_all(path.parent().unwrap());
    let remove = |path: &Path| drop(fs::remove_file(path).or_else(|_| fs::remove_dir_all(path)));
    let choice = rng.u8(..12);
    if choice < 5 && path != other {
        remove(&path);
    }
    match choice {
        0 => drop(fs::create_dir(&path)),
        1 => drop(symlink(format!("/nowhere/{}", rng.u8(..3)), &path)),
        2 | 3 => drop(fs::hard_link(&other, &path)),
        4 => {}
        // A folder that takes another's place may hold old files of equal size and mtime, which only a read would tell.
        5 if !other.is_dir() => drop(fs::rename(&other, &path)),
        5 => drop(fs::rename(&other, path.with_file_name(rng.u32(..).to_string()))),
        6 if path.exists() => chmod(&path, 0o700 | rng.u32(..0o100)),
        7 => drop(lsetxattr(&path, "user.a", &[rng.u8(..)], XattrFlags::empty())),
        8 => drop(lremovexattr(&path, "user.a")),
        // Files have few sizes and contents, and mostly one mtime.
        _ if fs::write(&path, vec![rng.u8(..2); [1, 1, 0, 5000][rng.usize(..4)]]).is_ok() && choice < 11 => {
            File::open(&path).unwrap().set_times(FileTimes::new().set_modified(UNIX_EPOCH)).unwrap()
        }
        _ => {}
    }
}

fn follows_random_changes(shell: &Shell, seed: u64) {
    let (mut rng, line) = (Rng::with_seed(seed), format!("{MIRROR} --force"));
    fs::create_dir(shell.path("clear")).unwrap();
    for round in 0..short_or_full(10, 500) {
        println!("round {round}");
        (0..if round == 0 { 60 } else { 15 }).for_each(|_| change(&mut rng, &shell.path("clear")));
        shell.ok(&line);
        assert_mirrored(shell);
        if short_or_full(round % 5 == 4, true) {
            assert_eq!(shell.ok(&format!("{line} --dry-run")), "");
        }
    }
    shell.ok("check disk/dir");
}

#[test]
fn a_native_volume_follows() {
    with_volume(|shell| follows_random_changes(shell, 1));
}

#[test]
fn a_gocryptfs_volume_follows() {
    with_gocryptfs_volume("", |shell| follows_random_changes(shell, 2));
}

//! The commands that need no mount.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use test_support::{Case, Quirks, Run, Sandbox, Volume, chmod, names_in, run};

use crate::workload::files_in;
use crate::{assert_has, cryptfs, said};

/// Writes files that differ in nothing but their bytes.
fn write_all(top: &Path, files: &[(&str, &str)]) {
    for (name, text) in files {
        let path = top.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, text).unwrap();
        File::open(&path).unwrap().set_modified(UNIX_EPOCH).unwrap();
    }
}

fn volume_of(sandbox: &Sandbox, lower: &Path, files: &[(&str, &str)]) -> Volume {
    let (volume, clear) = (sandbox.volume(lower), sandbox.folder(format!("clear-{}", fastrand::u64(..))));
    write_all(&clear, files);
    cryptfs(sandbox, "import", lower).arg(&clear).succeeds();
    volume
}

/// Takes a folder through every command, and has `verify` look at each clear form of it.
fn round_trip(sandbox: &Sandbox, storage: &Path, verify: impl Fn(&str)) {
    let (folder, second) = (storage.join("folder"), storage.join("second"));
    sandbox.volume(&second);
    cryptfs(sandbox, "import", &second).arg(&folder).succeeds();
    cryptfs(sandbox, "export", &second).arg(sandbox.folder(storage.join("exported"))).succeeds();
    verify("exported");
    for verb in ["encrypt", "rekey", "check", "decrypt"] {
        cryptfs(sandbox, verb, &folder).succeeds();
    }
    verify("folder");
}

#[test]
fn every_command_keeps_every_file_on_all_quirks_at_once() {
    run(|sandbox| {
        let storage = Quirks::ALL.mount(sandbox, "odd");
        let (folder, long) = (storage.join("folder"), "n".repeat(143));
        write_all(&folder, &[("a", "1"), ("b", "2"), ("inner/a", "3"), (&format!("{long}/{long}"), "4")]);
        chmod(folder.join("b"), 0o444);
        let expected = files_in(&folder);
        round_trip(sandbox, &storage, |name| {
            assert_eq!(files_in(&storage.join(name)), expected);
            assert_eq!(storage.join(name).join("b").metadata().unwrap().mode() & 0o777, 0o444);
        });
    });
}

#[test]
fn repeated_numbers_make_no_hard_links_and_break_none() {
    run(|sandbox| {
        for node_per_name in [false, true] {
            let quirks = Quirks { one_number: Some(7), node_per_name, ..Quirks::default() };
            let storage = quirks.mount(sandbox, &format!("odd-{node_per_name}"));
            let folder = storage.backing.join("folder");
            write_all(&folder, &[("a", "1"), ("b", "2"), ("inner/single", "3")]);
            // In one tick of the clock, so that their ctimes agree too.
            for _ in 0..100 {
                for name in ["a", "b"] {
                    let _ = fs::remove_file(folder.join("inner").join(name));
                    fs::hard_link(folder.join(name), folder.join("inner").join(name)).unwrap();
                }
                let [a, b] = ["a", "b"].map(|name| folder.join(name).metadata().unwrap().ctime_nsec());
                if a == b {
                    break;
                }
            }
            let expected = files_in(&folder);
            round_trip(sandbox, &storage, |name| {
                let top = storage.backing.join(name);
                assert_eq!(files_in(&top), expected);
                let [a, a2, b, b2] =
                    ["a", "inner/a", "b", "inner/b"].map(|it| top.join(it).metadata().unwrap().ino());
                assert!(a == a2 && b == b2);
            });
        }
    });
}

/// Damages the stored file of `name`.
fn damage(sandbox: &Sandbox, lower: &Path, name: &str) {
    let stored = cryptfs(sandbox, "locate", lower).arg(name).succeeds();
    File::options().write(true).open(lower.join(stored.trim())).unwrap().write_all_at(&[1; 16], 100).unwrap();
}

#[test]
fn a_damaged_file_does_not_stand_for_others_with_its_number() {
    run(|sandbox| {
        let storage = Quirks { one_number: Some(7), ..Quirks::default() }.mount(sandbox, "odd");
        let lower = storage.join("lower");
        let volume = volume_of(sandbox, &lower, &[("a", "1"), ("b", "2"), ("inner/c", "3"), ("single", "4")]);
        let view = volume.mount("");
        for name in ["a", "b"] {
            fs::hard_link(view.join(name), view.join(format!("{name}2"))).unwrap();
        }
        drop(view);
        // Whichever of them `check` reads first.
        for name in ["a", "b"] {
            Volume::at(sandbox, storage.backing.join("lower")).copy_to(storage.backing.join(name));
            let copy = storage.join(name);
            damage(sandbox, &copy, name);
            said(&mut cryptfs(sandbox, "check", &copy), 26);
        }
        // A name that does not open is met before the folder's files are.
        let stored = cryptfs(sandbox, "locate", &lower).arg("single").succeeds();
        let stored = lower.join(stored.trim());
        let spoilt = format!("{}{}", &stored.file_name().unwrap().to_str().unwrap()[..12], "A".repeat(43));
        fs::rename(&stored, lower.join(spoilt)).unwrap();
        said(cryptfs(sandbox, "decrypt", &lower).arg("--force"), 26);
        assert_eq!(fs::read(lower.join("inner/c")).unwrap(), b"3");
    });
}

#[test]
fn a_read_only_file_is_repaired_on_all_quirks_at_once() {
    run(|sandbox| {
        let storage = Quirks::ALL.mount(sandbox, "odd");
        let volume = volume_of(sandbox, &storage.join("lower"), &[("file", &"x".repeat(10_000))]);
        damage(sandbox, volume.lower(), "file");
        chmod(volume.mount("").join("file"), 0o444);
        cryptfs(sandbox, "check --repair", volume.lower()).output().unwrap();
        assert_eq!(
            fs::read(volume.mount("").join("file")).unwrap(),
            [&[0; 4048][..], &[b'x'; 5952]].concat()
        );
    });
}

#[test]
fn export_names_what_the_storage_cannot_hold_and_copies_the_rest() {
    run(|sandbox| {
        let storage = Quirks { no_modes: true, ..Quirks::ALL }.mount(sandbox, "odd");
        let volume = volume_of(sandbox, &sandbox.join("lower"), &[("file", "1"), ("linked", "2")]);
        let view = volume.mount("");
        fs::hard_link(view.join("linked"), view.join("linked too")).unwrap();
        std::os::unix::fs::symlink("file", view.join("symlink")).unwrap();
        rustix::fs::setxattr(view.join("file"), "user.note", b"1", rustix::fs::XattrFlags::empty()).unwrap();
        drop(view);
        let warnings = said(cryptfs(sandbox, "export", volume.lower()).arg(storage.join("out")), 1);
        for part in
            ["file: its attributes could not be kept", "file: its mode could not", "symlink", "linked too"]
        {
            assert_has(&warnings, part);
        }
        assert_eq!(Vec::from_iter(files_in(&storage.join("out")).into_values()), [b"1", b"2"]);
    });
}

const SPELLINGS: [(&str, &str); 8] = [
    ("note", "1"),
    ("Note", "2"),
    ("NOTE", "3"),
    ("nOTE", "4"),
    ("noTE", "4"),
    ("dir/file", "5"),
    ("Dir/file", "6"),
    ("DIR", "7"),
];

#[track_caller]
fn assert_all_spellings(files: &BTreeMap<PathBuf, Vec<u8>>) {
    let mut texts = Vec::from_iter(files.values().map(|bytes| str::from_utf8(bytes).unwrap()));
    texts.sort_unstable();
    assert_eq!(texts, SPELLINGS.map(|(_, text)| text), "{files:?}");
    let folders = BTreeSet::from_iter(files.keys().map(|path| path.parent()));
    assert_eq!(folders.len(), 3, "{files:?}");
}

#[test]
fn names_that_differ_in_case_only_all_arrive() {
    run(|sandbox| {
        for bare in [false, true] {
            let storage =
                Quirks { case: Case::Ignored, bare, ..Quirks::default() }.mount(sandbox, &bare.to_string());
            let (lower, exported) = (storage.join("lower"), storage.join("exported"));
            volume_of(sandbox, &lower, &SPELLINGS);
            for flags in [&[][..], &[], &["--replace"]] {
                assert_has(
                    &said(cryptfs(sandbox, "export", &lower).arg(&exported).args(flags), 0),
                    "it is now",
                );
                assert_all_spellings(&files_in(&exported));
            }
            assert_has(&said(&mut cryptfs(sandbox, "decrypt", &lower), 0), "it is now");
            assert_all_spellings(&files_in(&lower));
        }
    });
}

#[test]
fn a_name_that_the_storage_forbids_stops_decrypt_before_it_begins() {
    run(|sandbox| {
        let storage = Quirks::ALL.mount(sandbox, "odd");
        for (number, name) in ["inner/what?".into(), "n".repeat(144)].into_iter().enumerate() {
            let lower = storage.join(number.to_string());
            volume_of(sandbox, &lower, &[("fine (1)", "1"), (&name, "2")]);
            let before = names_in(&lower);
            let refusal = said(&mut cryptfs(sandbox, "decrypt", &lower), 1);
            assert_has(&refusal, &format!("does not take the name of {}", lower.join(&name).display()));
            assert_eq!(names_in(&lower), before);

            let exported = storage.join(format!("exported-{number}"));
            assert_has(&said(cryptfs(sandbox, "export", &lower).arg(&exported), 1), &name);
            assert_eq!(files_in(&exported), [("fine (1)".into(), b"1".to_vec())].into());
        }
    });
}

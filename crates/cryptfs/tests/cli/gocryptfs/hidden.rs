//! What `check` says of files that may be sound, and the manual's steps to get them back.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use test_support::{Outcome, Shell, as_root, descendants};

use super::{CONFIG, MOUNT, assert_writable, long_name, make, master_key, samples};
use crate::check::fixture::put;

#[track_caller]
fn assert_says(checked: Outcome, words: &[&str]) {
    checked.fails(26, &["backup", "keep"]);
    assert!(words.iter().all(|word| checked.stdout.contains(word)), "{checked:?}");
    for wrong in ["delete", "nothing that was synced"] {
        assert!(!checked.stdout.contains(wrong) && !checked.stderr.contains(wrong), "{checked:?}");
    }
}

/// Puts `hidden` in the place of a new empty file, and mounts the volume.
fn bring_back(shell: &Shell, hidden: &Path) {
    assert_writable(shell, shell.run(MOUNT));
    shell.write("view/rescued", "");
    let inode = |path: &Path| fs::symlink_metadata(path).unwrap().ino();
    let wanted = inode(&shell.path("view/rescued"));
    let place = descendants(&shell.path("lower")).into_iter().find(|it| inode(it) == wanted).unwrap();
    shell.ok("unmount view");
    fs::remove_file(&place).unwrap();
    fs::rename(hidden, place).unwrap();
    assert_writable(shell, shell.run(MOUNT));
}

#[test]
fn a_conflict_copy_is_named_and_can_be_brought_back() {
    as_root(|shell| {
        let (fixture, _) = make(shell, "lower", "", |view| {
            samples(view);
            put(view, "a\nb", "theirs");
        });
        for (clear, shown) in [("a\nb", r"a\nb"), (&long_name(), &long_name())] {
            let stored = fixture.stored(clear).file_name().unwrap().to_str().unwrap();
            let (stem, extension) = stored.split_at(stored.rfind('.').unwrap_or(stored.len()));
            for text in [".sync-conflict-20260101-101010-ABCDEFG", " (conflicted copy)", "-laptop"] {
                for name in [format!("{stem}{text}{extension}"), format!("{stored}{text}")] {
                    let copy = fixture.lower().join(name);
                    fs::copy(fixture.stored(clear), &copy).unwrap();
                    assert_says(shell.run("check lower"), &["conflict-copy", &format!("copy of {shown},")]);
                    fs::remove_file(copy).unwrap();
                }
            }
        }
        let copy = fixture.stored("a\nb").with_extension("conflict");
        fs::copy(fixture.stored("a\nb"), &copy).unwrap();
        bring_back(shell, &copy);
        assert_eq!(shell.read("view/rescued"), "theirs");
    });
}

#[test]
fn what_lies_under_a_lost_iv_can_be_brought_back() {
    as_root(|shell| {
        let (fixture, _) = make(shell, "lower", "", |view| put(view, "folder/inner/note", "text"));
        let iv = fixture.stored("folder").join("gocryptfs.diriv");
        fs::rename(&iv, iv.with_file_name("gocryptfs (conflicted copy).diriv")).unwrap();
        assert_says(shell.run("check lower"), &["missing-folder-iv", "keep the folder"]);
        bring_back(shell, fixture.stored("folder/inner"));
        assert_eq!(shell.read("view/rescued/note"), "text");
    });
}

#[test]
fn a_bare_header_and_a_lost_config_are_called_that() {
    as_root(|shell| {
        let (fixture, volume) = make(shell, "lower", "", samples);
        fixture.edit("folder/blocks", |bytes| bytes.truncate(18));
        assert_says(shell.run("check lower"), &["only the file's header is left"]);
        fs::remove_file(shell.path(CONFIG)).unwrap();
        let checked = shell.run_with("check lower --recovery-key", master_key(&volume));
        assert_says(checked, &["the config is missing", "copy the files out"]);
    });
}

//! Damaged names, link targets and attributes, and entries that are not this key's.

use std::fs::{self};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use rustix::fs::{CWD, Mode, XattrFlags, getxattr, listxattr, mkfifoat, setxattr};
use test_support::{as_both, as_root, chmod, descendants, noise};

use super::fixture::{Fixture, PAGE, misspell, put, tree, without};

#[test]
fn a_name_with_one_wrong_character_gets_its_true_name_back() {
    as_both(|shell| {
        let long = ["a", "b", "c"].map(|letter| letter.repeat(200));
        let mut whole = None;
        let fixture = Fixture::new(shell, |view| {
            put(view, "folder/inner", "text");
            put(view, "empty", "");
            put(view, "old/alone", "");
            fs::rename(view.join("old"), view.join("moved")).unwrap();
            long.iter().for_each(|name| put(view, name, name));
            mkfifoat(CWD, view.join("pipe"), Mode::RWXU).unwrap();
            whole = Some(tree(view));
        });
        misspell(fixture.stored("folder/inner"), &[20]);
        let folder = misspell(fixture.stored("folder"), &[54]);
        chmod(&folder, 0o555);
        misspell(fixture.stored("empty"), &[3]);
        misspell(fixture.stored("moved/alone"), &[30]);
        misspell(fixture.stored("pipe"), &[40]);
        misspell(fixture.stored(&long[0]), &[25]);
        misspell(&fixture.stored(&long[1]).with_extension("name"), &[37]);
        let side = fixture.stored(&long[2]).with_extension("name");
        let mut rest = fs::read(&side).unwrap();
        rest[100] ^= 4;
        fs::write(&side, &rest).unwrap();

        let kinds = ["damaged-name", "missing-side-file", "damaged-side-file"];
        let short = ["empty", "folder", "folder/inner", "moved/alone", "pipe"].map(|name| (name, kinds[0]));
        let all = long.iter().map(String::as_str).zip(kinds).chain(short);
        let expected: Vec<_> = all.map(|(name, kind)| format!("{name} {kind} restore")).collect();
        assert_eq!(fixture.repair("").findings(), expected);
        assert_eq!((Some(fixture.shown()), fixture.kept()), (whole, vec![rest]));
        assert_eq!(fixture.stored("folder").metadata().unwrap().permissions().mode() & 0o777, 0o555);
    });
}

#[test]
fn a_name_past_guessing_gets_a_new_one_and_its_folder_can_then_be_removed() {
    as_root(|shell| {
        let long = format!("top/{}", "n".repeat(200));
        let fixture = Fixture::new(shell, |view| {
            put(view, "top/folder/inner", noise(1, 9000));
            put(view, "top/file", "by its pages");
            put(view, "top/empty", "");
            put(view, &long, "without a side file");
            symlink("by its target", view.join("top/link")).unwrap();
        });
        fixture.edit("top/folder/inner", |it| it[PAGE + 40] ^= 1);
        for name in ["folder", "file", "link"] {
            fs::rename(
                fixture.stored(format!("top/{name}")),
                fixture.stored("top").join(format!("{name}.chk")),
            )
            .unwrap();
        }
        misspell(fixture.stored("top/empty"), &[20, 30]);
        fs::remove_file(fixture.stored(&long).with_extension("name")).unwrap();

        let report = fixture.repair("");
        assert!(fixture.kept().contains(&b"file.chk".to_vec()));
        let shown = fixture.shown();
        let announced: Vec<_> =
            report.findings().iter().map(|it| it.split(' ').next().unwrap().to_owned()).collect();
        assert!(announced.iter().all(|path| path.starts_with("top/rescued-")));
        assert_eq!(shown.keys().skip(1).cloned().collect::<Vec<_>>(), announced);
        let inner = without(noise(1, 9000), &[1]);
        for contents in [&b"by its pages"[..], b"by its target", b"without a side file", &inner] {
            assert!(shown.values().any(|bytes| bytes == contents));
        }
        fixture.view(|view| fs::remove_dir_all(view.join("top")).unwrap());
    });
}

#[test]
fn an_entry_that_the_view_takes_for_a_side_file_or_a_transfer_is_found() {
    as_root(|shell| {
        let fixture =
            Fixture::new(shell, |view| ["cut", "renamed"].iter().for_each(|name| put(view, name, "text")));
        fixture.edit("cut", |it| it.truncate(96));
        misspell(fixture.stored("cut"), &[30]);
        fs::rename(fixture.stored("renamed"), fixture.lower().join("found.part")).unwrap();
        let report = fixture.repair("");
        assert_eq!(["files", "passed_over", "faults"].map(|it| report.total(it)), [2, 0, 3]);
        assert!(fixture.shown().values().any(|bytes| bytes == b"text"));
    });
}

#[test]
fn a_true_name_that_is_taken_is_left_to_its_holder() {
    as_root(|shell| {
        let fixture = Fixture::at(shell, "lower", "--name-limit 55", |view| put(view, "note.txt", "old"));
        misspell(fixture.stored("note.txt"), &[30]);
        fixture.view(|view| put(view, "note.txt", "new"));
        fixture.repair("");
        let shown: Vec<_> = fixture.shown().into_iter().collect();
        assert!(shown[0].0.starts_with("note.rescued-") && shown[0].1 == b"old" && shown[1].1 == b"new");
        assert!(descendants(&fixture.lower()).iter().all(|path| path.file_name().unwrap().len() <= 55));
    });
}

#[test]
fn other_keys_litter_and_sync_tools_files_are_no_fault_and_are_left_alone() {
    as_root(|shell| {
        let long = "l".repeat(200);
        let fill = |view: &Path| {
            ["file", "folder/inner", &long].iter().for_each(|name| put(view, name, "text"));
            put(view, "empty", "");
            symlink("target", view.join("link")).unwrap();
        };
        let (fixture, other) = (Fixture::new(shell, fill), Fixture::at(shell, "other", "", fill));
        for entry in fs::read_dir(other.lower()).unwrap().flatten() {
            let name = entry.file_name().into_string().unwrap().replace("cryptfs.", "cryptfs.other.");
            fs::rename(entry.path(), fixture.lower().join(name)).unwrap();
        }
        for shape in
            [".syncthing.@.tmp", ".@.Ab12Cd", "@.partial", "._@", ".stversions/@", "@ (conflicted copy)"]
        {
            let name = shape.replace('@', fixture.stored("file").file_name().unwrap().to_str().unwrap());
            put(&fixture.lower(), name, fs::read(fixture.stored("file")).unwrap());
        }
        // Copies in a trash, a draft and a backup, and one that strayed into the other key's folder.
        let theirs = other.stored("folder").file_name().unwrap().to_str().unwrap();
        for (place, clear) in [(".Trash-0", "folder/inner"), ("backup", "file"), (theirs, "folder/inner")] {
            let stored = fixture.stored(clear);
            put(&fixture.lower().join(place), stored.file_name().unwrap(), fs::read(stored).unwrap());
        }
        fs::copy(fixture.stored("file"), fixture.lower().join(".goutputstream-AB12CD")).unwrap();
        let side = fixture.stored(&long).with_extension("name");
        fs::copy(&side, side.with_extension("sync-conflict-20240101-000000-ABCDEFG.name")).unwrap();
        put(fixture.stored("folder"), ".DS_Store", "litter");
        setxattr(fixture.stored("file"), "user.com.dropbox.attributes", &[1; 80], XattrFlags::empty())
            .unwrap();

        let report = shell.unchanged_by(|| fixture.check("--repair", 0));
        assert_eq!(["files", "folders", "passed_over", "faults"].map(|it| report.total(it)), [6, 1, 14, 0]);
    });
}

#[test]
fn a_hidden_entry_that_keeps_a_folder_from_being_removed_is_named() {
    as_root(|shell| {
        let fixture = Fixture::new(shell, |view| {
            ["folder/file", "folder/other"].iter().for_each(|it| put(view, it, "text"))
        });
        let partial = fixture.stored("folder/file").with_extension("partial");
        fs::rename(fixture.stored("folder/file"), &partial).unwrap();
        put(fixture.stored("folder"), ".DS_Store", "litter");
        // In a folder that is not empty, it counts as a transfer under way until it has been unchanged for a day.
        assert_eq!(fixture.check("", 0).findings(), [""; 0]);
        fs::File::open(&partial).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
        let report = shell.unchanged_by(|| fixture.check("--repair", 0));
        assert_eq!(report.findings(), ["folder/? in-the-way"]);
        assert_eq!(fixture.lower().join(report.0["findings"][0]["stored"].as_str().unwrap()), partial);
    });
}

#[test]
fn damaged_links_and_attributes_are_kept_and_mended() {
    as_both(|shell| {
        let fixture = Fixture::new(shell, |view| {
            ["near", "far"].iter().for_each(|name| symlink("target", view.join(name)).unwrap());
            put(view, "folder/file", "text");
            for (name, attribute) in [("folder", "user.a"), ("folder/file", "user.b")] {
                setxattr(view.join(name), attribute, b"value", XattrFlags::empty()).unwrap();
            }
        });
        let mut originals = Vec::new();
        for (name, wrong) in [("near", "!"), ("far", "!!")] {
            let mut target = fs::read_link(fixture.stored(name)).unwrap().to_str().unwrap().to_owned();
            target.replace_range(9..9 + wrong.len(), wrong);
            fs::remove_file(fixture.stored(name)).unwrap();
            symlink(&target, fixture.stored(name)).unwrap();
            originals.push(target.into_bytes());
        }
        // The first flip hits the sealed name, the second the sealed value.
        for (name, at) in [("folder", 5), ("folder/file", 50)] {
            let (mut list, mut value) = ([0; 99], vec![0; 99]);
            let len = listxattr(fixture.stored(name), &mut list).unwrap();
            let attribute = &list[..len - 1];
            let len = getxattr(fixture.stored(name), attribute, &mut value[..]).unwrap();
            value.truncate(len);
            value[at] ^= 1;
            setxattr(fixture.stored(name), attribute, &value, XattrFlags::empty()).unwrap();
            originals.push(value);
        }
        fixture.view(|view| {
            setxattr(view.join("folder/file"), "user.sound", b"yes", XattrFlags::empty()).unwrap()
        });

        assert!(shell.run("check lower").stdout.contains("the attribute user.b does not authenticate"));
        let faults = [
            "far damaged-link replace-link",
            "folder damaged-attribute remove-attribute",
            "folder/file damaged-attribute remove-attribute",
            "near damaged-link restore",
        ];
        assert_eq!(fixture.repair("").findings(), faults);
        let shown = fixture.shown();
        assert!(shown["near"] == b"target" && shown["far"] == b"target-lost-to-damage");
        fixture.view(|view| {
            assert_eq!(listxattr(view.join("folder/file"), &mut [0; 99]), Ok("user.sound\0".len()))
        });
        originals.sort();
        assert_eq!(fixture.kept(), originals);
    });
}

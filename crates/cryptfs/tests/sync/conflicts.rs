//! Conflict copies, under every tool's names.

use std::fs;
use std::path::Path;

use test_support::*;

use crate::conflict_names::{self, ConflictNaming};
use crate::machine::*;

/// The longest name that is stored whole.
fn longest_short() -> String {
    "s".repeat(128)
}

/// Gives `parent` a file, a folder and an empty folder under short and long names, and a copy of each for every
/// naming. Returns what the view must show.
fn fill_with_copies(machine: &mut Machine, parent: &str, keeps_originals: bool) -> Files {
    let (long_folder, short) = ("d".repeat(255), longest_short());
    let kinds = [
        ("report.txt".into(), "report.conflict.txt".into(), ""),
        (short.clone(), short + ".conflict", ""),
        (longest("l"), longest_copy("l"), ""),
        ("folder".into(), "folder.conflict".into(), "/inner"),
        (long_folder.clone(), long_folder[..237].to_owned() + ".conflict", "/inner"),
        ("empty".to_owned(), "empty.conflict".to_owned(), "/"),
    ];
    let (mut expected, mut originals) = (Files::new(), Vec::new());
    for (name, copy, inside) in kinds {
        let path = format!("{parent}{name}");
        let text = if inside == "/" { "" } else { "text" };
        match inside {
            "/" => fs::create_dir_all(machine.view.join(&path)).unwrap(),
            _ => machine.put(&format!("{path}{inside}"), text),
        }
        let stored = machine.stored(&path);
        originals.extend([stored.with_extension("name"), stored].into_iter().filter(|it| it.exists()));
        let copies = if text.is_empty() { "".into() } else { [text; conflict_names::ALL.len()].join("|") };
        expected.insert(format!("{parent}{copy}{inside}"), copies);
        expected.extend(keeps_originals.then(|| (format!("{path}{inside}"), text.into())));
    }
    // The daemon hears of a close a moment later, and would keep a file that is deleted meanwhile.
    machine.remount();
    assert_eq!(machine.files().unwrap().len(), 6);
    for original in originals {
        conflict_names::ALL.iter().for_each(|naming| copy_tree(&original, &naming.of(&original)));
        if !keeps_originals {
            fs::remove_file(&original).or_else(|_| fs::remove_dir_all(&original)).unwrap();
        }
    }
    expected
}

fn copy_tree(from: &Path, to: &Path) {
    if from.is_dir() {
        fs::create_dir(to).unwrap();
        list(from).iter().for_each(|name| copy_tree(&from.join(name), &to.join(name)));
    } else {
        fs::copy(from, to).unwrap();
    }
}

fn copies_are_read_listed_renamed_and_deleted(parent: &str, keeps_originals: bool) {
    run(|sandbox| {
        let mut machine = Machine::new(sandbox, "machine");
        let expected = fill_with_copies(&mut machine, parent, keeps_originals);
        machine.await_files(&expected);
        machine.remount();
        assert_eq!(machine.files(), Some(expected));
        machine.assert_quiet();
        let folder = machine.view.join(parent);
        let names = Vec::from_iter(list(&folder).into_iter().map(|name| name.into_string().unwrap()));
        let copies = Vec::from_iter(names.iter().filter(|name| name.contains(".conflict-")));
        assert_eq!(copies.len(), 6 * conflict_names::ALL.len());
        let report = machine.cryptfs("check lower").succeeds();
        assert!(copies.iter().all(|name| report.contains(*name)), "{report}");
        assert_eq!(report.matches("note: a conflict copy").count(), copies.len());

        // The originals go first, and every other copy is renamed.
        let remove = |path: &Path| fs::remove_file(path).or_else(|_| fs::remove_dir_all(path)).unwrap();
        names.iter().filter(|name| !copies.contains(name)).for_each(|name| remove(&folder.join(name)));
        machine.remount();
        let mut renamed = Vec::new();
        for (number, name) in copies.iter().enumerate() {
            let (mut path, new) = (folder.join(name), folder.join(format!("{number:03}")));
            if path.is_dir() {
                fs::write(path.join("added"), "added").unwrap();
            }
            if number % 2 == 0 {
                fs::rename(&path, &new).unwrap();
                renamed.push(new);
            } else {
                remove(&std::mem::take(&mut path));
            }
        }
        machine.remount();
        machine.assert_quiet();
        assert_eq!(list(&folder).len(), renamed.len());
        for path in renamed {
            if path.is_dir() {
                assert_holds(path.join("added"), "added")
            } else {
                assert_holds(&path, "text")
            }
            remove(&path);
        }
        let left = walk(&machine.lower);
        assert_eq!(left.len(), 2 + usize::from(!parent.is_empty()), "{left:#?}");
    });
}

#[test]
fn copies_beside_their_originals() {
    copies_are_read_listed_renamed_and_deleted("", true);
}

#[test]
fn copies_whose_originals_and_side_files_are_gone() {
    copies_are_read_listed_renamed_and_deleted("parent/", false);
}

#[test]
fn a_copy_can_take_the_place_of_its_original() {
    run(|sandbox| {
        let mut machine = Machine::new(sandbox, "machine");
        let name = longest("l");
        machine.put(&name, "theirs");
        let stored = machine.stored(&name);
        fs::copy(&stored, conflict_names::SYNCTHING.of(&stored)).unwrap();
        machine.put(&name, "ours");
        machine.await_files(&files([(&name, "ours"), (&longest_copy("l"), "theirs")]));
        let copy = list(&machine.view).into_iter().find(|it| *it != *name).unwrap();
        fs::rename(machine.view.join(copy), machine.view.join(&name)).unwrap();
        machine.remount();
        assert_eq!(machine.files(), Some(files([(&name, "theirs")])));
    });
}

#[test]
fn copies_of_side_files_keep_no_folder_and_outlast_no_rekey() {
    run(|sandbox| {
        let mut machine = Machine::new(sandbox, "machine");
        let (name, naming) = (longest("l"), ConflictNaming::AtEnd("..path1"));
        for path in [format!("gone/{name}"), format!("kept/{name}"), name.clone()] {
            machine.put(&path, "text");
            let stored = machine.stored(&path);
            fs::rename(stored.with_extension("name"), naming.of(&stored.with_extension("name"))).unwrap();
        }
        let doomed = machine.stored(&format!("gone/{name}"));
        machine.unmount();
        fs::remove_file(doomed).unwrap();
        machine.mount("");
        machine.assert_quiet();
        fs::remove_dir(machine.view.join("gone")).unwrap();

        machine.unmount();
        machine.cryptfs("rekey lower").succeeds();
        machine.mount("");
        assert_eq!(machine.files(), Some(files([(&format!("kept/{name}"), "text"), (&name, "text")])));
        assert_eq!(walk(&machine.lower).len(), 7, "{:#?}", walk(&machine.lower));
    });
}

#[test]
fn the_tools_own_files_cause_no_warning_and_are_never_deleted() {
    run(|sandbox| {
        let mut machine = Machine::new(sandbox, "machine");
        let (mut own, mut expected) = (Vec::new(), Files::new());
        for path in ["", "folder/"]
            .map(|it| ["a".into(), longest_short(), longest("l")].map(|name| format!("{it}{name}")))
            .concat()
        {
            machine.put(&path, "text");
            let stored = machine.stored(&path);
            let name = stored.file_name().unwrap().to_str().unwrap();
            // rclone makes no name of over 100 bytes longer.
            let cut = &name[..if name.len() > 100 { name.len() - 17 } else { name.len() }];
            for temporary in [
                format!(".syncthing.{name}.tmp"),
                format!("~syncthing~{name}.tmp"),
                format!(".{name}.Ab12Cd"),
                format!(".{name}.~1a2b3c4d"),
                format!("{name}.partial"),
                format!("{name}.part"),
                format!("{name}.filepart"),
                format!("{name}.!sync"),
                format!("{name}.tmp"),
                format!("{cut}.1a2b3c4d.partial"),
                format!(".rsync-partial/{name}"),
                format!(".~tmp~/{name}"),
            ] {
                own.push((stored.with_file_name(temporary), fs::read(&stored).unwrap()));
            }
            own.push((
                machine.lower.join(format!(".stversions/{name}~20260102-030405")),
                fs::read(&stored).unwrap(),
            ));
            expected.insert(path, "text".into());
        }
        for name in
            [".stfolder/syncthing-folder-1a2b3c.txt", ".stignore", ".dropbox.cache/a", ".sync_1a2b.db"]
        {
            own.push((machine.lower.join(name), b"the tool's".into()));
        }
        for (path, contents) in &own {
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, contents).unwrap();
        }
        machine.remount();
        assert_eq!(machine.files(), Some(expected.clone()));
        machine.assert_quiet();
        expected.keys().for_each(|path| fs::remove_file(machine.view.join(path)).unwrap());
        assert_fails(fs::remove_dir(machine.view.join("folder")), rustix::io::Errno::NOTEMPTY);
        let hidden = fs::read_dir(machine.stored("folder")).unwrap().count();
        machine.unmount();
        let log = machine.log();
        assert!(
            log.len() == 1 && log[0].contains("looks empty") && log[0].ends_with(&format!("hidden={hidden}")),
            "{log:?}"
        );
        machine.cryptfs("check --repair lower").succeeds();
        own.iter().for_each(|(path, contents)| assert_holds(path, contents));
    });
}

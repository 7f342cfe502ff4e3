//! Two copies of a volume that were changed apart, and are merged by copying files.

use std::fs;
use std::path::{Path, PathBuf};

use test_support::*;

use crate::machine::*;

/// Copies one stored entry, unless it is there.
fn bring(path: &Path, from: &Machine, to: &Machine) {
    let (source, target) = (from.lower.join(path), to.lower.join(path));
    fs::create_dir_all(target.parent().unwrap()).unwrap();
    if source.is_dir() {
        fs::create_dir_all(target).unwrap();
    } else if !target.exists() {
        fs::copy(source, target).unwrap();
    }
}

#[test]
fn a_merge_in_any_order_shows_all_files_of_both_sides() {
    run(|sandbox| {
        let (long, deep) = (longest("l"), format!("{}/{}", longest("d"), longest("f")));
        let ann = Machine::new(sandbox, "ann");
        ann.put("old/kept", "kept");
        let bob = ann.twin("bob");
        for (machine, who) in [(&ann, "ann"), (&bob, "bob")] {
            machine.put(&format!("same/deep/{who}"), who);
            machine.put(&format!("{}/{who}", longest("d")), who);
        }
        ann.put(&deep, "deep");
        // Ann renames a folder that Bob adds to.
        fs::rename(ann.view.join("old"), ann.view.join("new")).unwrap();
        bob.put("old/added", "added");
        // One name for folders that were filled under other names, so that their IDs differ.
        for (machine, who) in [(&ann, "ann"), (&bob, "bob")] {
            machine.put(&format!("{who}/both"), "both");
            machine.put(&format!("{who}/{}", longest(&who[..1])), who);
            fs::rename(machine.view.join(who), machine.view.join("joint")).unwrap();
        }
        bob.put(&long, "long");
        let expected = files([
            ("same/deep/ann", "ann"),
            ("same/deep/bob", "bob"),
            (&format!("{}/ann", longest("d")), "ann"),
            (&format!("{}/bob", longest("d")), "bob"),
            (&deep, "deep"),
            ("new/kept", "kept"),
            ("old/kept", "kept"),
            ("old/added", "added"),
            ("joint/both", "both"),
            ("joint/both.conflict", "both"),
            (&format!("joint/{}", longest("a")), "ann"),
            (&format!("joint/{}", longest("b")), "bob"),
            (&long, "long"),
        ]);

        for (seed, (own, other)) in [(&ann, &bob), (&bob, &ann)].into_iter().cycle().take(4).enumerate() {
            let mut order = walk(&other.lower);
            fastrand::Rng::with_seed(seed as u64).shuffle(&mut order);
            let mut merged = own.twin(&format!("merged-{seed}"));
            let mut offline = own.copied_by("cp -aT", &format!("offline-{seed}"));
            // Side files all last, or all first.
            if seed >= 2 {
                order.sort_by_key(|path: &PathBuf| {
                    path.extension().is_some_and(|it| it == "name") == (seed == 2)
                });
            }
            for path in &order {
                // Has the kernel cache what is there so far, and what is not.
                let _ = merged.files();
                expected.keys().for_each(|path| _ = merged.view.join(path).exists());
                bring(path, other, &merged);
                bring(path, other, &offline);
            }
            for path in expected.keys().filter(|path| !path.contains(".conflict")) {
                eventually("a name that was absent shows", || merged.view.join(path).exists());
            }
            merged.await_files(&expected);
            merged.assert_quiet();
            offline.mount("");
            offline.await_files(&expected);
            for machine in [&mut merged, &mut offline] {
                list(&machine.view).iter().map(|it| machine.view.join(it)).for_each(|path| {
                    if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) }.unwrap()
                });
                machine.unmount();
                assert_eq!(list(&machine.lower), ["cryptfs.toml", "cryptfs.toml.spare"]);
            }
        }
    });
}

#[test]
fn both_entries_of_one_name_can_be_moved_by_the_names_that_were_listed() {
    run(|sandbox| {
        let mut machine = Machine::new(sandbox, "machine");
        for side in ["one", "two"] {
            machine.put(&format!("{side}/file"), side);
            machine.put(&format!("{side}/folder/inner"), side);
        }
        let (one, two) = (machine.stored("one"), machine.stored("two"));
        machine.unmount();
        list(&two).iter().for_each(|name| fs::rename(two.join(name), one.join(name)).unwrap());
        machine.mount("");
        // Sorted, so each entry that has a name goes before the one that conflicts with it.
        for (number, name) in list(machine.view.join("one")).iter().enumerate() {
            fs::rename(machine.view.join("one").join(name), machine.view.join(format!("two/{number}")))
                .unwrap();
        }
        assert_empty(machine.view.join("one"));
        assert_eq!(list(machine.view.join("two")).len(), 4);
    });
}

#[test]
fn a_late_side_file_is_awaited_quietly_and_a_wrong_one_is_logged() {
    run(|sandbox| {
        let far = Machine::new(sandbox, "far");
        let mut near = far.twin("near");
        let name = longest("l");
        far.put(&name, "text");
        let (entry, side) = (far.stored(&name), far.stored(&name).with_extension("name"));
        fs::copy(&entry, far.there(&entry, &near)).unwrap();
        near.remount();
        let made_up = list(&near.view);
        assert_eq!(fs::read(near.view.join(&made_up[0])).unwrap(), b"text");
        // As a tool that writes in place leaves it for a moment.
        fs::write(far.there(&side, &near), "").unwrap();
        near.remount();
        assert_eq!(list(&near.view), made_up);
        fs::copy(&side, far.there(&side, &near)).unwrap();
        near.await_files(&files([(&name, "text")]));
        near.assert_quiet();

        fs::write(far.there(&side, &near), [1; 256]).unwrap();
        near.remount();
        assert_eq!(list(&near.view), made_up);
        near.unmount();
        assert!(
            matches!(&near.log()[..], [line] if line.contains("does not authenticate")),
            "{:?}",
            near.log()
        );
    });
}

/// One side deletes a long name while the other edits its file, and a sync tool keeps the edit.
#[test]
fn a_file_whose_side_file_never_comes_is_found_by_its_name_or_by_a_repair() {
    run(|sandbox| {
        let mut machine = Machine::new(sandbox, "machine");
        for letter in ["k", "f"] {
            machine.put(&longest(letter), letter);
            fs::remove_file(machine.stored(&longest(letter)).with_extension("name")).unwrap();
        }
        machine.remount();
        fs::rename(machine.view.join(longest("k")), machine.view.join("known")).unwrap();
        machine.unmount();
        test_support::Run::succeeds(&mut machine.cryptfs("check --repair lower"));
        machine.mount("");
        assert_eq!(Vec::from_iter(machine.files().unwrap().into_values()), ["k", "f"]);
    });
}

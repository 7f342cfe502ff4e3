//! Entries that are provably this key's, and whose names are lost.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use test_support::{Run, Shell, as_both, as_root, descendants, eventually_eq, names_in, noise};

use crate::check::fixture::{Fixture, misspell, put, tree};
use crate::offline::sample::NEW;

#[derive(Clone, Copy, PartialEq)]
enum Format {
    Native,
    Gocryptfs,
}

impl Format {
    const BOTH: [Self; 2] = [Self::Native, Self::Gocryptfs];

    fn volume<'a>(self, shell: &'a Shell<'a>, lower: &'a str, fill: impl FnOnce(&Path)) -> Fixture<'a> {
        if self == Self::Native {
            return Fixture::at(shell, lower, "", fill);
        }
        let volume = shell.sandbox.gocryptfs_volume(shell.path(lower), "");
        Fixture::through(shell, lower, &volume.mount_with_gocryptfs(), fill)
    }

    fn lower(self) -> &'static str {
        if self == Self::Native { "native" } else { "gocryptfs" }
    }

    fn side_file(self, entry: &Path) -> PathBuf {
        if self == Self::Native { entry.with_extension("name") } else { with_text(entry, ".name") }
    }
}

fn with_text(path: &Path, text: &str) -> PathBuf {
    format!("{}{text}", path.display()).into()
}

fn long(letter: &str) -> String {
    letter.repeat(200)
}

/// A volume in which the root and the folder `in` each have lost five names, in every way.
fn with_lost_names<'a>(shell: &'a Shell<'a>, format: Format) -> Fixture<'a> {
    let fixture = format.volume(shell, format.lower(), |view| {
        for top in ["", "in/"] {
            put(view, format!("{top}sound"), "sound");
            put(view, format!("{top}{}", long("a")), noise(1, 9000));
            put(view, format!("{top}{}", long("e")), "");
            put(view, format!("{top}{}/inner", long("d")), "in a long folder");
            put(view, format!("{top}folder/deep/inner"), "in a renamed folder");
            symlink("target", view.join(top).join("link")).unwrap();
        }
    });
    for top in ["", "in/"] {
        let at = |name: &str| fixture.stored(format!("{top}{name}"));
        for letter in ["a", "d"] {
            fs::remove_file(format.side_file(at(&long(letter)))).unwrap();
        }
        let side = format.side_file(at(&long("e")));
        fs::remove_file(&side).and_then(|()| fs::write(side, "damaged")).unwrap();
        for name in ["folder", "link"] {
            fs::rename(at(name), at(name).with_file_name(format!("{name}.chk"))).unwrap();
        }
    }
    fixture
}

#[test]
fn a_view_shows_them_and_they_can_be_copied_renamed_and_deleted() {
    as_both(|shell| {
        for format in Format::BOTH {
            let fixture = with_lost_names(shell, format);
            let shown = fixture.shown();
            for contents in [&noise(1, 9000)[..], b"in a long folder", b"in a renamed folder", b"target"] {
                assert_eq!(shown.values().filter(|it| *it == contents).count(), 2);
            }
            let made_up = fixture.view(|view| {
                shell.program(&format!("cp -a view {}.copy", format.lower())).succeeds();
                Vec::from_iter(names_in(view).into_iter().filter(|name| name.starts_with("rescued-")))
            });
            assert_eq!(made_up.len(), 5);
            assert!(tree(&shell.path(format!("{}.copy", format.lower()))) == shown);

            // A lookup finds them under their made-up names before anything has been listed.
            fixture.view(|view| {
                made_up
                    .iter()
                    .zip(0..)
                    .for_each(|(name, n)| fs::rename(view.join(name), view.join(n.to_string())).unwrap());
                fs::remove_dir_all(view.join("in")).unwrap();
            });
            fixture.view(|view| assert_eq!(names_in(view), ["0", "1", "2", "3", "4", "sound"]));
            assert_eq!(fixture.check("", 0).findings(), [""; 0]);
        }
    });
}

#[test]
fn every_tool_takes_them_along_and_says_so() {
    as_root(|shell| {
        for format in Format::BOTH {
            let (fixture, lower) = (with_lost_names(shell, format), format.lower());
            let (shown, run) = (fixture.shown(), |line: String| {
                let outcome = shell.run(&line);
                assert!(
                    outcome.code == Some(26) && outcome.stderr.matches("made-up").count() == 10,
                    "{outcome:#?}"
                );
                outcome.stdout
            });
            assert!(run(format!("ls -R {lower}")).lines().eq(shown.keys()));
            run(format!("export {lower} {lower}.out"));
            assert!(tree(&shell.path(format!("{lower}.out"))) == shown);

            shell.program(&format!("cp -a {lower} {lower}.clear")).succeeds();
            run(format!("decrypt {lower}.clear"));
            assert!(tree(&shell.path(format!("{lower}.clear"))) == shown);
            run(if format == Format::Native {
                format!("rekey {lower}")
            } else {
                format!("encrypt {NEW} {lower}")
            });
            assert!(fixture.shown() == shown);
            assert_eq!(fixture.check("", 0).findings(), [""; 0]);
        }
    });
}

#[test]
fn one_that_arrives_under_a_retired_key_is_taken_in() {
    as_root(|shell| {
        let fixture = Fixture::new(shell, |view| put(view, long("a"), "late"));
        let late = fixture.stored(long("a"));
        fs::remove_file(Format::Native.side_file(late)).unwrap();
        fs::rename(late, shell.path("away")).unwrap();
        shell.ok("rekey lower");
        fs::rename(shell.path("away"), late).unwrap();
        assert_eq!(shell.run("import lower --retired").code, Some(26));
        assert_eq!(Vec::from_iter(fixture.shown().into_values()), [b"late"]);
    });
}

#[test]
fn a_repair_gives_them_the_names_that_they_show_under() {
    as_root(|shell| {
        let fixture = with_lost_names(shell, Format::Native);
        let shown = fixture.shown();
        fixture.repair("");
        assert!(fixture.shown() == shown);
    });
}

#[test]
fn an_entry_that_arrives_before_its_side_file_gets_its_true_name_in_a_live_view() {
    as_root(|shell| {
        for format in Format::BOTH {
            let (file, folder) = (long("f"), long("d"));
            let fixture = format.volume(shell, format.lower(), |view| {
                put(view, &file, "text");
                put(view, format!("{folder}/inner"), "text");
            });
            for name in [&file, &folder] {
                let (entry, side) = (fixture.stored(name), format.side_file(fixture.stored(name)));
                let rest = fs::read(&side).unwrap();
                fs::remove_file(&side).and_then(|()| fs::rename(entry, shell.path("away"))).unwrap();
                fixture.view(|view| {
                    let others = names_in(view);
                    let new = || Vec::from_iter(names_in(view).into_iter().filter(|it| !others.contains(it)));
                    assert!(!view.join(name).exists());
                    fs::rename(shell.path("away"), entry).unwrap();
                    eventually_eq(|| new().len(), 1);
                    let made_up = view.join(&new()[0]);
                    assert!(made_up.exists() && new()[0].starts_with("rescued-"));
                    fs::write(&side, "").and_then(|()| fs::write(&side, &rest)).unwrap();
                    eventually_eq(
                        || (new(), made_up.exists(), view.join(name).exists()),
                        (vec![name.clone()], false, true),
                    );
                });
            }
        }
    });
}

#[test]
fn a_file_that_is_put_back_under_its_true_name_is_not_deleted_under_the_made_up_one() {
    as_root(|shell| {
        for format in Format::BOTH {
            let fixture = format.volume(shell, format.lower(), |view| put(view, long("a"), "old"));
            fs::remove_file(format.side_file(fixture.stored(long("a")))).unwrap();
            fixture.view(|view| {
                let made_up = view.join(&names_in(view)[0]);
                fs::write(view.join(long("a")), "restored").unwrap();
                assert!(fs::remove_file(made_up).is_err());
                assert_eq!(fs::read(view.join(long("a"))).unwrap(), b"restored");
            });
        }
    });
}

#[test]
fn an_entry_is_shown_beside_another_that_has_its_made_up_name() {
    as_root(|shell| {
        let fixture = Fixture::new(shell, |view| put(view, "note", "first"));
        let damaged = misspell(fixture.stored("note"), &[20, 30]);
        fs::copy(&damaged, shell.path("late")).unwrap();
        // Another machine has repaired it, and a sync tool brings the damaged one back.
        fixture.repair("");
        fixture.view(|view| put(view, &names_in(view)[0], "second"));
        fs::rename(shell.path("late"), damaged).unwrap();
        let mut contents = Vec::from_iter(fixture.shown().into_values());
        contents.sort();
        assert_eq!(contents, [&b"first"[..], b"second"]);
    });
}

#[test]
fn other_keys_entries_and_other_programs_copies_stay_invisible() {
    as_root(|shell| {
        for format in Format::BOTH {
            let fill = |view: &Path| {
                ["file", "folder/inner", &long("a")].iter().for_each(|it| put(view, it, "text"))
            };
            let other = format!("{}.other", format.lower());
            let (fixture, other) =
                (format.volume(shell, format.lower(), fill), format.volume(shell, &other, fill));
            let shown = fixture.shown();
            let stored = fixture.stored("file").file_name().unwrap().to_str().unwrap();
            for shape in [".syncthing.@.tmp", "~syncthing~@.tmp", ".@.Ab12Cd", "@.partial", ".stversions/@"] {
                put(&fixture.lower(), shape.replace('@', stored), fs::read(fixture.stored("file")).unwrap());
            }
            put(&fixture.lower(), "README.txt", "clear");
            // One in 270 short names of gocryptfs would decrypt by chance, so these lose theirs.
            for (from, to) in [("file", "one.chk"), ("folder", "two.chk")] {
                fs::rename(other.stored(from), fixture.lower().join(to)).unwrap();
            }
            let theirs = other.stored(long("a"));
            fs::rename(theirs, fixture.stored("folder").join(theirs.file_name().unwrap())).unwrap();
            assert!(fixture.shown() == shown);
        }
    });
}

#[test]
fn a_clear_copy_of_a_stored_file_is_not_decrypted_twice() {
    as_root(|shell| {
        let fixture = Fixture::new(shell, |view| put(view, "note", "text"));
        fixture.view(|view| put(view, "ciphertext", fs::read(fixture.stored("note")).unwrap()));
        let shown = fixture.shown();
        shell.ok("decrypt lower");
        assert!(tree(&fixture.lower()) == shown);
    });
}

#[test]
fn the_conflict_copies_of_a_gocryptfs_volume_show_as_the_native_ones_do() {
    as_root(|shell| {
        let originals = ["report.txt".to_owned(), long("a") + ".txt"];
        let fixture = Format::Gocryptfs
            .volume(shell, "lower", |view| originals.iter().for_each(|it| put(view, it, "text")));
        fixture.view(|view| {
            assert_eq!(names_in(view).len(), 2);
            for name in &originals {
                let stored = fixture.stored(name).to_str().unwrap();
                let (stem, hash) =
                    stored.split_at(stored.find("longname.").map_or(stored.len(), |at| at + 8));
                for copy in
                    [format!("{stem}.sync-conflict-20260101-101010-ABCDEFG{hash}"), format!("{stored} (2)")]
                {
                    fs::copy(stored, copy).unwrap();
                }
            }
            eventually_eq(|| names_in(view).len(), 6);
        });
        let shown = fixture.shown();
        let copies = shown.keys().filter(|name| name.contains(".conflict-") && name.ends_with(".txt"));
        assert!(copies.count() == 4 && shown.values().all(|contents| contents == b"text"));
        assert_eq!(shell.run("export lower out").code, Some(0));
        shell.program("cp -a lower clear").succeeds();
        assert_eq!(shell.run("decrypt clear").code, Some(0));
        assert!(tree(&shell.path("out")) == shown && tree(&shell.path("clear")) == shown);

        fixture.view(|view| {
            let listed = names_in(view);
            originals.iter().for_each(|name| fs::remove_file(view.join(name)).unwrap());
            listed
                .iter()
                .filter(|it| !originals.contains(it))
                .for_each(|it| fs::remove_file(view.join(it)).unwrap());
        });
        assert_eq!(descendants(&fixture.lower()).len(), 2, "the config and the root's IV");
    });
}

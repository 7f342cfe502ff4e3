//! Checking and repairing one key of several.

use std::fs::{self};
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};

use test_support::{Outcome, Shell, User, as_root, chmod, descendants};

use super::{add_key, add_key_with_notes, copies, flag, long_name, lose_header, stored};
use crate::check::fixture::{Report, misspell, put, tree};

#[track_caller]
fn check(shell: &Shell, flags: &str, code: i32) -> Report {
    Report::of(shell.run(&format!("check lower --json {flags}")), code)
}

/// Fills a view, and gives the stored paths of what [`damage`] is to hit.
fn fill(lower: &Path, view: &Path) -> [PathBuf; 4] {
    let names = ["page".into(), "name".into(), "link".into(), long_name()];
    for name in [&names[0], &names[1], &names[3], "folder/note"] {
        put(view, name, "text");
    }
    symlink("page", view.join("link")).unwrap();
    names.map(|name| stored(lower, &view.join(name)))
}

/// Makes five faults.
fn damage([page, name, link, long]: &[PathBuf; 4], spare: &Path) {
    let mut bytes = fs::read(page).unwrap();
    bytes[100] ^= 1;
    fs::write(page, bytes).unwrap();
    misspell(name, &[30]);
    misspell(link, &[3]);
    fs::write(long.with_extension("name"), "wrong").unwrap();
    fs::write(spare, "junk").unwrap();
}

#[test]
fn a_repair_neither_reports_nor_touches_what_is_another_keys_even_while_that_is_mounted() {
    as_root(|shell| {
        let lower = shell.path("lower");
        let add_damaged = |name: &str| {
            let mut targets = None;
            add_key(shell, name, |view| targets = Some(fill(&lower, view)));
            damage(&targets.unwrap(), &copies(shell, name)[1]);
        };
        add_damaged("");
        assert_eq!(check(shell, "--repair", 0).total("faults"), 5);
        add_damaged("home");
        fs::write(lower.join("cryptfs.toml.spare"), "junk").unwrap();
        let (others, contents) = (descendants(&lower), tree(&lower));
        let stamps = || {
            Vec::from_iter(
                others
                    .iter()
                    .map(|it| it.symlink_metadata().unwrap())
                    .map(|it| (it.ino(), it.ctime(), it.ctime_nsec())),
            )
        };
        let before = stamps();

        add_key(shell, "idle", |_| {});
        add_damaged("work");
        shell.ok("mount lower theirs --name home");
        let idle = check(shell, "--name idle --repair", 0);
        assert_eq!((idle.findings().len(), idle.total("kept")), (0, 0));
        let repair = check(shell, "--name work --repair", 0);
        assert_eq!((repair.findings().len(), repair.total("files"), repair.total("kept")), (5, 5, 0));
        assert!(shell.ok("check lower --name work").contains("cryptfs.work.damaged holds"));

        assert_eq!(stamps(), before);
        let after = tree(&lower);
        assert!(contents.iter().all(|(path, bytes)| after[path] == *bytes));
        assert_eq!(shell.read("theirs/folder/note"), "text");
        shell.refuses("check lower --name home --repair", &["mounted"]);
    });
}

#[test]
fn users_repair_their_own_keys_in_a_folder_whose_other_files_are_closed_to_them() {
    as_root(|shell| {
        let lower = shell.sandbox.folder(shell.path("lower"));
        add_key(shell, "", |view| drop(fill(&lower, view)));
        for path in descendants(&lower).iter().filter(|it| !it.is_symlink()) {
            chmod(path, 0o700);
        }
        chmod(&lower, 0o1777);
        for (name, user) in [("ann", User::nobody()), ("bob", User::www_data())] {
            let run =
                |line: &str| Outcome::of(shell.command(&format!("{line} --name {name}")).current_dir(&lower));
            user.run(|| run("init . --kdf-cost low").quiet_success());
            // The second time, the user finds the folder of kept originals that root has made.
            for repairer in [User::current(), user] {
                fs::write(&copies(shell, name)[1], "junk").unwrap();
                let report = Report::of(repairer.run(|| run("check . --repair --json")), 0);
                assert_eq!(report.findings(), [format!("cryptfs.{name}.toml.spare damaged-header restore")]);
            }
        }
    });
}

#[test]
fn a_header_that_was_overwritten_is_restored_however_many_files_the_others_have() {
    as_root(|shell| {
        add_key_with_notes(shell, "", 9);
        add_key_with_notes(shell, "work", 1);
        shell.ok("init stranger --kdf-cost low");
        let [header, spare] = copies(shell, "work");
        let sound = fs::read(&header).unwrap();
        for source in ["lower/cryptfs.toml", "stranger/cryptfs.toml"] {
            for copy in [&header, &spare] {
                fs::copy(shell.path(source), copy).unwrap();
                let mounted = shell.run("mount lower view --name work");
                if *copy == header {
                    mounted.fails(1, &["does not belong"]);
                } else {
                    assert_eq!((mounted.code, shell.read("view/0")), (Some(0), "work".into()));
                    shell.ok("unmount view");
                }
                assert_eq!(check(shell, "--name work --repair", 0).total("faults"), 1);
                assert_eq!(fs::read(copy).unwrap(), sound);
            }
        }
    });
}

#[test]
fn a_recovery_key_without_a_name_is_checked_against_its_own_header() {
    as_root(|shell| {
        add_key_with_notes(shell, "", 3);
        let key = add_key_with_notes(shell, "work", 1);
        shell.ok("mount lower theirs");
        let repair = |name: &str, code| {
            let line = format!("check lower --recovery-key --repair --json {}", flag(name));
            Report::of(shell.run_with(&line, &key), code).findings()
        };
        fs::remove_file(&copies(shell, "work")[0]).unwrap();
        assert_eq!(repair("", 0), ["cryptfs.work.toml missing-header restore"]);
        lose_header(shell, "work");
        assert_eq!(shell.unchanged_by(|| repair("", 26)), ["cryptfs.NAME.toml missing-header"]);
        assert_eq!(
            repair("work", 26),
            ["cryptfs.work.toml missing-header", "cryptfs.work.toml.spare missing-header"]
        );
    });
}

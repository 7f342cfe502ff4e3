//! `locate` on entries that have been deleted, as before a restore from a backup.

use std::fs;

use serde_json::Value;
use test_support::{Run, Shell, as_both, as_root};

use super::sample::long_name;

/// Fills the volume `lower`, and copies it to `backup`.
fn fill(shell: &Shell, files: &[&str]) {
    files.iter().for_each(|file| shell.write(format!("clear/{file}"), "text"));
    shell.ok("import lower clear");
    shell.program("cp -a lower backup").succeeds();
}

fn entry(shell: &Shell, path: &str, exists: bool) -> Value {
    let outcome = shell.run(&format!("locate --json lower {path}"));
    assert_eq!(outcome.code, Some((!exists).into()), "{outcome:?}");
    let entry = serde_json::from_str::<Value>(&outcome.stdout).unwrap()["entries"][0].take();
    assert_eq!(entry["exists"], exists);
    entry
}

fn restore(shell: &Shell, stored: &str) {
    shell.write(format!("lower/{stored}"), fs::read(shell.path("backup").join(stored)).unwrap());
}

/// Restores no more than `locate` names.
fn bring_back(shell: &Shell, path: &str) {
    let entry = entry(shell, path, false);
    let files = entry["side_files"].as_array().unwrap().iter().chain([&entry["stored"]]);
    files.for_each(|file| restore(shell, file.as_str().unwrap()));
    assert_eq!(shell.ok(&format!("cat lower {path}")), "text");
}

fn in_view(shell: &Shell, line: &str) {
    assert_eq!(shell.run("mount lower view").code, Some(0));
    shell.program(line).succeeds();
    shell.ok("unmount view");
}

#[test]
fn a_deleted_file_comes_back_with_its_folders_and_long_names() {
    as_both(|shell| {
        let (long, deep) = (long_name(), format!("papers/{0}/old/{0}", long_name()));
        shell.ok("init lower --kdf-cost low");
        fill(shell, &["note", &long, &deep]);
        let [note, before] = ["note", &deep].map(|path| entry(shell, path, true));
        in_view(shell, &format!("rm -r view/note view/{long} view/papers"));

        let (note, stored) = (note["stored"].as_str().unwrap(), before["stored"].as_str().unwrap());
        let outcome = shell.run(&format!("locate lower {deep}"));
        let side_file = before["side_files"][1].as_str().unwrap();
        outcome.fails(1, &["has no papers/", "nor the folder papers\n", side_file]);
        assert_eq!(outcome.stdout, format!("{stored}\n"));

        // A backup's listing gives stored paths.
        assert_eq!(shell.run(&format!("locate lower {note} lower/{note}")).stdout, "note\nnote\n");
        let needed = before["side_files"][0].as_str().unwrap();
        shell.run(&format!("locate lower {stored}")).fails(1, &["restore", needed]);

        ["note", &long, &deep].iter().for_each(|path| bring_back(shell, path));
        shell.run("locate lower plan.conflict-1f0c9a3e.txt").fails(1, &["cannot be worked out", "ls -R"]);
        shell.run(&format!("locate lower {}", "x".repeat(256))).fails(1, &["too long"]);
    });
}

#[test]
fn a_renamed_folder_gives_the_path_while_it_has_an_entry_and_else_what_to_restore() {
    as_root(|shell| {
        shell.ok("init lower --kdf-cost low");
        fill(shell, &["old/first", "old/second"]);
        in_view(shell, "mv view/old view/new");
        shell.program("rm -r backup").succeeds();
        shell.program("cp -a lower backup").succeeds();
        in_view(shell, "rm view/new/first");
        bring_back(shell, "new/first");

        let folder = shell.ok("locate lower new").trim_end().to_owned();
        in_view(shell, "rm -r view/new");
        shell.run("locate lower new/first").fails(1, &["renamed", &format!("restore {folder} to")]);
        assert_eq!(
            shell.ok(&format!("ls -R backup/{folder} --header lower/cryptfs.toml")),
            "first\nsecond\n"
        );
    });
}

#[test]
fn a_deleted_gocryptfs_folder_needs_its_iv_first_if_it_had_one() {
    as_root(|shell| {
        let deep = format!("gone/{}", long_name());
        for options in ["", "-deterministic-names", "-plaintextnames"] {
            shell.program("rm -rf lower backup").succeeds();
            shell.sandbox.gocryptfs_volume(shell.path("lower"), options);
            fill(shell, &["stays/note", &deep]);
            let folder = shell.ok("locate lower gone").trim_end().to_owned();
            in_view(shell, "rm -r view/stays/note view/gone");
            bring_back(shell, "stays/note");
            if options.is_empty() {
                let (outcome, iv) =
                    (shell.run(&format!("locate lower {deep}")), format!("{folder}/gocryptfs.diriv"));
                outcome.fails(1, &["first", &iv]);
                assert_eq!(outcome.stdout, "");
                restore(shell, &iv);
            }
            bring_back(shell, &deep);
        }
    });
}

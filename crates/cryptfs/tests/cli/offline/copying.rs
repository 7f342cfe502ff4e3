//! `import` and `export`.

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};

use test_support::{Outcome, Run, Shell, as_both, as_root, chmod, flip, noise};

use super::sample::*;
use crate::check::fixture::misspell;

pub fn imported(shell: &Shell, fill: fn(&Shell, &str)) -> Snapshot {
    fill(shell, "clear");
    shell.ok(&format!("init {NEW} lower"));
    assert_eq!(shell.ok("import lower clear"), "");
    without_root(snapshot(shell.path("clear")))
}

#[test]
fn a_tree_goes_in_and_comes_out_with_all_that_it_has() {
    as_both(|shell| {
        let expected = imported(shell, rich);
        assert_sealed(&shell.path("lower"));
        assert_same(&without_root(through_mount(shell, "lower")), &expected);
        assert_eq!(shell.ok("export lower new/out"), "");
        assert_same(&without_root(snapshot(shell.path("new/out"))), &expected);
        shell.ok("check lower");
    });
}

#[test]
fn modes_that_shut_their_owner_out_do_not_stop_a_move() {
    as_root(|root| {
        let path = root.as_user(|shell| {
            shell.write("dir/shut/unreadable", "text");
            chmod(shell.path("dir/shut/unreadable"), 0o200);
            chmod(shell.path("dir/shut"), 0o000);
            shell.path("dir")
        });
        let before = snapshot(&path);
        root.as_user(|shell| {
            shell.ok(&format!("encrypt dir {NEW}"));
            shell.ok("decrypt dir");
        });
        assert_same(&snapshot(path), &before);
    });
}

#[test]
fn a_second_import_keeps_what_differs_unless_told_to_replace() {
    as_root(|shell| {
        imported(shell, small);
        let before = snapshot(shell.path("lower"));
        shell.ok("import lower clear");
        assert_same(&snapshot(shell.path("lower")), &before);

        shell.write("clear/twin", SECRET.to_uppercase());
        shell.write("clear/new", "new");
        let outcome = shell.run("import lower clear");
        assert!(outcome.code == Some(1) && outcome.stderr.contains("twin: left out"), "{outcome:#?}");
        assert_eq!(shell.ok("cat lower twin new"), format!("{SECRET}new"));
        shell.ok("import --replace lower clear");
        assert_same(
            &without_root(through_mount(shell, "lower")),
            &without_root(snapshot(shell.path("clear"))),
        );
    });
}

#[test]
fn a_folder_or_one_file_can_go_further_in_and_some_paths_can_come_out() {
    as_root(|shell| {
        imported(shell, small);
        shell.ok("import lower clear --into a/b");
        shell.ok("import lower clear/twin --into a");
        shell.ok("export lower out /a/b a/twin a/b/folder");
        assert_same(&snapshot(shell.path("out/a/b")), &snapshot(shell.path("clear")));
        assert_eq!(shell.read("out/a/twin"), SECRET);
        assert_eq!(fs::read_dir(shell.path("out")).unwrap().count(), 1);

        for (line, words) in [
            ("export lower other twin missing", "has no missing"),
            ("export lower other ../clear", ".."),
            ("import lower clear --into twin/x", "twin is not a folder"),
        ] {
            shell.unchanged_by(|| shell.run(line)).fails(1, &[words]);
        }
    });
}

#[test]
fn export_follows_no_link_in_its_target() {
    as_root(|shell| {
        imported(shell, small);
        shell.write("elsewhere/victim", "as it was");
        fs::create_dir(shell.path("out")).unwrap();
        symlink("../elsewhere", shell.path("out/folder")).unwrap();
        symlink("../elsewhere/victim", shell.path("out/twin")).unwrap();
        let before = snapshot(shell.path("elsewhere"));
        for line in ["export lower out", "export --replace lower out"] {
            assert_eq!(shell.run(line).code, Some(1));
            assert_same(&snapshot(shell.path("elsewhere")), &before);
        }
        assert_eq!(shell.read("out/twin"), SECRET);
    });
}

#[test]
fn export_carries_on_past_damage_and_names_it() {
    as_root(|shell| {
        for name in ["page", "cut", "named", "sound", "in/named"] {
            shell.write(format!("clear/{name}"), noise(3, 3 * 4048));
        }
        imported(shell, small);
        let at = |clear| stored(shell, "lower", clear);
        flip(&at("page"), 4096 + 99);
        fs::File::options().write(true).open(at("cut")).unwrap().set_len(2 * 4096).unwrap();
        let names = [misspell(&at("named"), &[3]), misspell(&at("in/named"), &[30])];
        let link = at("folder/link");
        fs::remove_file(&link).and_then(|()| symlink("A".repeat(80), link)).unwrap();

        let outcome = shell.run("export lower out");
        assert_eq!(outcome.code, Some(26), "{outcome:#?}");
        let names = names.iter().map(|path| path.to_str().unwrap());
        for words in
            ["page (", "first at byte 4048", "cut (", "folder/link (", "5 faults"].into_iter().chain(names)
        {
            assert!(outcome.stderr.contains(words), "no {words} in {outcome:#?}");
        }
        let (read, mut expected) =
            (|name| fs::read(shell.path("out").join(name)).unwrap(), noise(3, 3 * 4048));
        assert!(read("sound") == expected && read("cut") == expected[..2 * 4048]);
        expected[4048..2 * 4048].fill(0);
        assert!(read("page") == expected);
    });
}

#[test]
fn replacing_spares_a_good_file_for_a_damaged_one_and_names_outside_the_target() {
    as_root(|shell| {
        shell.write("clear/text", "x".repeat(9000));
        shell.write("clear/shared", "the same");
        imported(shell, small);
        flip(&stored(shell, "lower", "text"), 5000);
        fs::hard_link(shell.path("clear/shared"), shell.path("snapshot")).unwrap();
        chmod(shell.path("snapshot"), 0o600);
        let outcome = shell.run("export lower clear --replace");
        assert!(outcome.code == Some(26) && outcome.stderr.contains("does not replace"), "{outcome:#?}");
        assert!(shell.read("clear/text") == "x".repeat(9000));
        assert_eq!(
            ["clear/shared", "snapshot"].map(|it| fs::metadata(shell.path(it)).unwrap().mode() & 0o777),
            [0o644, 0o600]
        );
    });
}

#[test]
fn a_full_target_gets_only_whole_files_and_the_same_command_goes_on() {
    as_root(|shell| {
        let expected = imported(shell, rich);
        let disk = shell.sandbox.tmpfs(shell.path("disk"), 4);
        shell.run("export lower disk/out").fails(1, &["No space left", "same command"]);
        for path in everything_in(&disk.join("out")).into_iter().filter(|path| path.is_file()) {
            let original = shell.path("clear").join(path.strip_prefix(disk.join("out")).unwrap());
            assert!(fs::read(&path).unwrap() == fs::read(original).unwrap(), "{path:?}");
        }
        shell.program("mount -o remount,size=64m disk").succeeds();
        shell.ok("export lower disk/out");
        assert_same(&without_root(snapshot(disk.join("out"))), &expected);
    });
}

#[test]
fn a_huge_hole_and_a_deep_tree_cost_little_even_with_few_descriptors() {
    as_root(|shell| {
        shell.write(format!("clear/{}end", "d/".repeat(300)), "deep");
        fs::File::create(shell.path("clear/hole")).unwrap().set_len(1 << 42).unwrap();
        for number in 0..300 {
            shell.write(format!("clear/wide/{number}/file"), "wide");
        }
        shell.ok(&format!("init {NEW} lower"));
        for line in ["import lower clear", "export lower out"] {
            let mut command = shell.program("prlimit --nofile=64:64");
            command.arg(shell.sandbox.binary()).args(line.split(' ')).arg("--passphrase-file");
            Outcome::of(command.arg(shell.sandbox.passphrase_file())).quiet_success();
        }
        assert_eq!(shell.read(&format!("out/{}end", "d/".repeat(300))), "deep");
        assert_eq!(shell.read("out/wide/299/file"), "wide");
        let hole = fs::metadata(shell.path("out/hole")).unwrap();
        assert!(hole.len() == 1 << 42 && hole.blocks() < 64);
    });
}

#[test]
fn a_tree_past_the_deepest_nesting_is_refused() {
    as_root(|shell| {
        shell.ok(&format!("init {NEW} lower"));
        shell.program("mkdir -p").arg("d/".repeat(2050)).succeeds();
        shell.run("import lower d").fails(1, &["2048"]);
        assert_eq!(shell.ok("ls lower"), "");
        // The sandbox could not remove a tree this deep.
        shell.program("rm -r d").succeeds();
    });
}

#[test]
fn progress_shows_on_a_terminal() {
    as_root(|shell| {
        imported(shell, small);
        // Each sync is held up, so that the progress line is drawn.
        let line = r#"strace -fqq -o /dev/null -e trace=syncfs -e inject=syncfs:delay_enter=400000 "$CRYPTFS" \
            export lower out --passphrase-file "$PASSPHRASE""#;
        let mut script = shell.program("script --quiet --return /dev/null --command");
        script.arg(line).env("TERM", "xterm").env("CRYPTFS", shell.sandbox.binary());
        let screen = script.env("PASSPHRASE", shell.sandbox.passphrase_file()).succeeds();
        for words in ["exporting: ", "of 5 entries", "B/s, ", " left", "Exported 4 files"] {
            assert!(screen.contains(words), "no {words} in {screen:?}");
        }
    });
}

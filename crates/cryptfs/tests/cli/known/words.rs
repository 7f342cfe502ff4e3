//! Commands take a volume's name, its folder or its view.

use std::fs;

use test_support::{MOUNT_NEW, Run, as_both, chmod};

use super::*;

#[test]
fn every_command_takes_the_name() {
    as_user(|shell| {
        shell.ok(&format!("{OPEN_NEW} --idle 1h"));
        shell.write("view/note", "text");
        for line in
            ["sync work", "status work", "lock work", "unlock work", "revoke work --all", "unmount work"]
        {
            shell.ok(line);
        }
        for line in [
            "check work",
            "ls work",
            "locate work note",
            "export work out",
            "key list work",
            "key show-recovery work",
            "import work out --into again",
            "rekey work",
            "adopt work",
        ] {
            shell.command(line).succeeds();
        }
        assert_eq!(shell.ok("cat work/ again/note"), "text");
        assert_eq!(
            shell.ok(&format!("locate work {}", shell.path("view/note").display())),
            shell.ok("locate work note")
        );
        assert_eq!(shell.ok(&format!("run work -- cat {}", shell.path("sync/work/note").display())), "text");
        shell.ok("mount work");
        assert!(shell.ok("status").contains("/view (work)\n  state:"));
        assert_eq!(shell.status("view")["idle_seconds"], 3600);
        shell.refuses("ls wrok", &["named wrok", "which are work"]);
    });
}

#[test]
fn a_path_that_exists_wins_over_a_name() {
    as_user(|shell| {
        shell.ok(OPEN_NEW);
        shell.write("view/note", "text");
        shell.ok("close work");
        shell.ok("init --kdf-cost low work");
        let said = shell.run("ls work");
        assert!(said.stdout.is_empty() && said.stderr.contains("taken as the path"), "{said:#?}");
        shell.ok("open sync/work");
        shell.run("close -q work").fails(1, &["not a Cryptfs view", "/view"]);
        shell.run("forget -q work").fails(1, &["not in the list"]);
        shell.ok("close view");
        assert_eq!(shell.command("ls work").current_dir(shell.path("work")).succeeds(), "note\n");
    });
}

#[test]
fn a_view_that_has_the_volumes_name_opens_it() {
    as_user(|shell| {
        shell.ok("open --init --kdf-cost low sync/work work");
        for line in ["close work", "open work", "lock work", "open work", "close work", "close work -q"] {
            shell.ok(line);
        }
    });
}

#[test]
fn the_volume_stands_for_its_view_and_the_reverse() {
    as_both(|shell| {
        shell.ok(MOUNT_NEW);
        shell.write("view/note", "text");
        for line in ["sync lower", "lock lower", "unlock lower"] {
            shell.ok(line);
        }
        assert_eq!(shell.status("lower"), shell.status("view"));
        assert_eq!(shell.ok("key list -q view"), shell.ok("key list -q lower"));
        assert_eq!(shell.ok("cat -q view note"), "text");
        shell.ok("init --kdf-cost low other --header other.toml");
        shell.refuses("ls view --header other.toml", &["is a view"]);
        shell.ok("unmount lower");
        shell.refuses("unmount lower", &["is not mounted"]);
        assert!(shell.run("mount view lower").stderr.contains("view is taken as the view"));
        assert_eq!(shell.read("view/note"), "text");
        shell.ok("unmount view");
    });
}

#[test]
fn adopt_takes_what_was_saved_into_the_closed_view_that_it_is_given() {
    as_user(|shell| {
        shell.ok(OPEN_NEW);
        shell.ok("close work");
        chmod(shell.path("view"), 0o700);
        shell.write("view/late", "text");
        shell.command("adopt --yes view").succeeds();
        assert_eq!(shell.ok("cat work late"), "text");
        assert_eq!(fs::read_dir(shell.path("view")).unwrap().count(), 0);
    });
}

#[test]
fn bash_completes_names_without_running_them() {
    as_user(|shell| {
        shell.ok(OPEN_NEW);
        shell.ok("open work --as w$(>ran)");
        shell.ok("generate made");
        let complete = |command: &str| {
            let script = format!(
                "cryptfs() {{ \"$PROGRAM\" \"$@\"; }}; . made/cryptfs.bash; COMP_WORDS=(cryptfs {command} w); COMP_CWORD=2
                 _cryptfs_or_path cryptfs w {command}; echo \"${{COMPREPLY[*]}}\""
            );
            shell.program("bash -c").arg(script).env("PROGRAM", shell.sandbox.binary()).succeeds()
        };
        assert_eq!(["open", "lock", "init"].map(complete), ["w$(>ran)\n", "w$(>ran)\n", "\n"]);
        assert!(!shell.path("ran").exists());
    });
}

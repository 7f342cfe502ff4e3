//! A view that covers its folder, and `--ciphertext`.

use test_support::{User, as_root, eventually};

use super::NOTE;
use super::terminal::Terminal;

#[test]
fn only_a_mount_that_hides_the_ciphertext_says_so() {
    as_root(|shell| {
        shell.ok("init --kdf-cost low vault");
        for (arguments, view, hides) in
            [("", "vault", true), ("view", "view", false), ("vault --ciphertext stored", "vault", false)]
        {
            let outcome = shell.run(&format!("mount vault {arguments}"));
            assert_eq!(outcome.cover_note.contains("--ciphertext"), hides, "{outcome:?}");
            outcome.quiet_success();
            shell.ok(&format!("unmount {view}"));
        }
    });
}

#[test]
fn root_backs_up_a_covered_folder_without_a_key() {
    as_root(|root| {
        root.sandbox.permit_allow_other();
        let [mut owner, mut backup] = [User::nobody(), User::current()].map(|user| Terminal::of(root, &user));
        owner.ok("cryptfs mount --init --kdf-cost low --scope session vault --ciphertext stored < $PASS");
        assert_eq!(owner.status_of("vault")["ciphertext"], root.path("stored").to_str().unwrap());
        owner.ok("mkdir vault/folder; echo old > vault/folder/note");
        backup.ok("tar -c stored | wc -c");
        owner.ok(&format!("printf '{NOTE}' > vault/folder/note; cryptfs lock vault; sleep 1"));

        backup.fails("touch stored/new", "Read-only file system");
        backup.ok("mkdir restored; tar -c -C stored . | tar -x -C restored");
        assert_eq!(backup.run("grep -r -e clear restored; find restored -name note"), (0, String::new()));
        assert_eq!(backup.ok("cryptfs mount restored view < $PASS; cat view/folder/note"), NOTE);

        owner.ok("cryptfs unmount vault");
        assert!(!root.is_mounted("stored"));
    });
}

#[test]
fn the_second_path_goes_with_its_daemon() {
    as_root(|shell| {
        let mount = "mount --init --kdf-cost low vault --ciphertext stored";
        shell.ok(mount);
        shell.daemon("vault").kill();
        assert_eq!(shell.run(mount).code, Some(0));
        assert!(shell.read("stored/cryptfs.toml").contains("format"));
        shell.plain_unmount("vault");
        eventually("it has gone", || !shell.is_mounted("stored"));
    });
}

#[test]
fn a_path_that_would_loop_or_hide_files_is_refused() {
    as_root(|shell| {
        shell.ok("init --kdf-cost low vault");
        shell.write("full/file", "");
        for path in ["vault", "vault/inside", "view", "view/inside", "full", "."] {
            shell.refuses(&format!("mount vault view --ciphertext {path}"), &[]);
        }
    });
}

#[test]
fn an_owner_is_told_if_root_cannot_read_it() {
    as_root(|root| {
        let mount = "mount --init --kdf-cost low vault --ciphertext stored";
        root.as_user(|shell| shell.run(mount).warns(&["root cannot", "user_allow_other"]));
    });
}

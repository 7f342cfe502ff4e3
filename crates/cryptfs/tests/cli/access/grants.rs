//! `grant` and `revoke`.

use std::time::{Duration, SystemTime};

use serde_json::json;
use test_support::{MOUNT_NEW, Shell, User, as_root, eventually};

use super::terminal::{DENIED, NO_KEY, Terminal};
use super::{NOTE, owner_with_view, warm};

const GRANTS: &str = "-o allow_granted";
const READ_ONLY: &str = "Read-only file system";

fn guest(root: &Shell) -> Terminal {
    Terminal::of(root, &User::www_data())
}

#[test]
fn a_read_only_grant_refuses_every_change() {
    as_root(|root| {
        let (mut owner, mut guest) = (owner_with_view(root, GRANTS), guest(root));
        owner.ok("cryptfs grant view --user www-data --read-only");
        let before = owner.ok("find view -printf '%p %s %T@ %m\\n' | sort");
        guest.ok("cd view");
        for act in [
            "echo >> note",
            "echo > new",
            "truncate -s 0 note",
            "touch -c note",
            "touch -c folder",
            "rm note",
            "rmdir folder",
            "mkdir new",
            "mkfifo new",
            "mv note new",
            "ln note new",
            "ln -s note new",
            "fallocate -l 9999 note",
        ] {
            guest.fails(act, READ_ONLY);
        }
        assert_eq!(guest.ok("cat link"), NOTE);
        assert_eq!(owner.ok("find view -printf '%p %s %T@ %m\\n' | sort"), before);
    });
}

#[test]
fn modes_still_apply_and_only_roots_daemon_gives_files_away() {
    as_root(|root| {
        let (mut owner, mut guest) = (owner_with_view(root, GRANTS), guest(root));
        assert!(owner.ok("cryptfs grant view --user www-data").contains("will belong to nobody"));
        owner.ok("chmod 600 view/note");
        guest.fails("cat view/note", DENIED);
        assert_eq!(guest.ok("echo text > view/new; cat view/new; stat -c %U view/new"), "text\nnobody\n");

        root.ok("mount --init --kdf-cost low -o allow_granted roots-lower roots");
        let mut admin = Terminal::of(root, &User::current());
        assert!(
            admin
                .ok("chmod 700 roots; cryptfs grant roots --user www-data")
                .contains("keeps other users out")
        );
        assert_eq!(admin.ok("chmod 777 roots; cryptfs grant roots --user www-data"), "");
        assert_eq!(guest.ok("echo text > roots/new; stat -c %U roots/new"), "www-data\n");
    });
}

#[test]
fn a_group_or_one_session_can_be_granted() {
    as_root(|root| {
        let mut owner = owner_with_view(root, GRANTS);
        let (mut member, mut outsider) =
            (Terminal::of(root, &User::www_data().with_groups(&[4242])), guest(root));
        owner.ok("cryptfs grant view --group 4242");
        warm(&mut member);
        outsider.fails("cat view/note", DENIED);

        owner.ok(&format!("cryptfs revoke view --all; cryptfs grant view --session {}", outsider.pid()));
        warm(&mut outsider);
        member.fails("cat view/note", DENIED);
        drop(outsider);
        eventually("the grant has gone", || owner.status()["access"].as_array().unwrap().len() == 1);
    });
}

#[test]
fn revoking_stops_open_files_and_keeps_what_was_written() {
    as_root(|root| {
        let (mut owner, mut guest) = (owner_with_view(root, GRANTS), guest(root));
        owner.ok("cryptfs grant view --user www-data");
        guest.ok("cat view/note; exec 3< view/note 4> view/draft; echo kept >&4; cd view/folder");
        // 3 is `SEEK_DATA`.
        let seek = r#"perl -e 'sysseek(STDIN, 0, 3) or die "$!"' <&3"#;
        guest.ok(seek);
        owner.ok("cryptfs revoke view --user www-data");
        for act in ["cat <&3", seek, "echo lost >&4", "ls", "touch new"] {
            guest.fails(act, DENIED);
        }
        assert_eq!(owner.ok("cat view/draft"), "kept\n");
        owner.fails("cryptfs revoke view --user www-data", "have not been let in");
    });
}

#[test]
fn a_grant_for_a_time_is_listed_and_runs_out() {
    as_root(|root| {
        let (mut owner, mut guest) = (owner_with_view(root, GRANTS), guest(root));
        owner.ok("cryptfs grant view --user www-data --read-only --for 2h");
        let mut access = owner.status()["access"].take();
        let until = humantime::parse_rfc3339(access[1]["until"].take().as_str().unwrap()).unwrap();
        let left = until.duration_since(SystemTime::now()).unwrap();
        assert!(left.abs_diff(Duration::from_secs(7200)) < Duration::from_secs(120), "{left:?}");
        let entry = |user: User, name, granted| json!({"kind": "user", "id": user.uid, "name": name, "granted": granted, "read_only": granted, "until": null});
        assert_eq!(
            access,
            json!([entry(User::nobody(), "nobody", false), entry(User::www_data(), "www-data", true)])
        );
        assert!(owner.ok("cryptfs status view").contains("user www-data is granted read-only until 2"));

        guest.ok("exec 3< view/note");
        owner.ok("cryptfs grant view --user www-data --for 1s");
        eventually("the grant has run out", || owner.status()["access"].as_array().unwrap().len() == 1);
        guest.fails("cat view/note", DENIED);
        eventually("the descriptor is void", || !guest.can("cat <&3"));
        warm(&mut owner);
    });
}

#[test]
fn a_grant_outlasts_a_lock_and_does_not_hold_the_key() {
    as_root(|root| {
        let (mut owner, mut guest) = (owner_with_view(root, "--scope session -o allow_granted"), guest(root));
        owner.ok("cryptfs grant view --user www-data; cryptfs lock view");
        guest.fails("cat view/note", NO_KEY);
        owner.fails("cryptfs grant view --group 4242", "is locked");
        owner.ok("cryptfs unlock view < $PASS");
        warm(&mut guest);
        drop(owner);
        eventually("it locks with the owner's session", || !guest.can("cat view/note"));
    });
}

#[test]
fn another_user_gets_in_by_the_key() {
    as_root(|root| {
        let (mut owner, mut guest) = (owner_with_view(root, GRANTS), guest(root));
        guest.fails("cryptfs unlock view < $PASS", "lower/cryptfs.toml");
        owner.ok("install -m 644 lower/cryptfs.toml copy");
        guest.ok("cryptfs unlock --header copy view < $PASS");
        warm(&mut guest);
        owner.ok("cryptfs revoke view --user www-data");
        guest.fails("cat view/note", DENIED);
    });
}

#[test]
fn revoking_a_user_shuts_out_their_sessions() {
    as_root(|root| {
        let (mut owner, mut guest) = (owner_with_view(root, "--scope session -o allow_granted"), guest(root));
        owner.ok("install -m 644 lower/cryptfs.toml copy");
        guest.ok("cryptfs unlock --header copy view < $PASS");
        warm(&mut guest);
        owner.ok("cryptfs revoke view --user www-data");
        guest.fails("cat view/note", DENIED);
        warm(&mut owner);
    });
}

#[test]
fn a_grant_that_would_change_nothing_is_refused() {
    as_root(|shell| {
        shell.ok(MOUNT_NEW);
        shell.run("grant view --user nobody").fails(1, &["keeps other users out", "allow_granted"]);
        shell.run("grant view --session 4000000").fails(1, &["no such process"]);
        shell.ok("unmount view");
        shell.ok("mount -o allow_other lower view");
        shell.run("grant view --user nobody").fails(1, &["open to them already", "allow_granted"]);
        for flags in
            ["", "--user no-such-user", "--user 1 --group 1", "--user 1 --for 0s", "--user 1 --for 5"]
        {
            assert_eq!(shell.run(&format!("grant view {flags}")).code, Some(2), "{flags}");
        }
    });
}

#[test]
fn the_list_has_a_limit() {
    as_root(|shell| {
        shell.ok(&format!("{MOUNT_NEW} {GRANTS}"));
        (1..256).for_each(|gid| assert_eq!(shell.run(&format!("grant view --group {gid}")).code, Some(0)));
        shell.run("grant view --group 256").fails(1, &["256 sessions, logins or grants"]);
        assert_eq!(shell.status("view")["access"].as_array().unwrap().len(), 256);
    });
}

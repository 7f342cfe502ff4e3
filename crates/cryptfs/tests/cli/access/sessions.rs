//! `--scope session`.

use std::fs;

use test_support::{Outcome, Shell, User, as_root, eventually, eventually_eq};

use super::terminal::{DENIED, NO_KEY, Terminal};
use super::{NOTE, owner_with_view, warm};

const SESSION: &str = "--scope session";

fn another(root: &Shell) -> Terminal {
    Terminal::of(root, &User::nobody())
}

#[test]
fn another_session_gets_nothing_from_the_caches_and_spoils_nothing() {
    as_root(|root| {
        let (mut owner, mut other) = (owner_with_view(root, SESSION), another(root));
        owner.ok("cd view/folder; test ! -e ../absent");
        for act in ["cat view/note", "readlink -v view/link", "stat view/absent", "ls view/folder", "cd view"]
        {
            other.fails(act, DENIED);
        }
        other.fails("exec 3< view", DENIED);
        assert_eq!(owner.ok("/bin/pwd").trim(), root.path("view/folder").to_str().unwrap());
        assert_eq!(owner.ok("cat ../note"), NOTE);
    });
}

#[test]
fn a_stranger_gets_nothing_while_the_owner_is_busy() {
    as_root(|root| {
        let (mut owner, mut other) = (owner_with_view(root, SESSION), another(root));
        owner.ok("while test ! -e stop; do test -e view/note; done &");
        let tries = "n=0; for ((i = 0; i < 3000; i++)); do test -e view/note && ((n++)); done; echo $n";
        assert_eq!(other.ok(tries), "0\n");
        owner.ok("touch stop; wait");
    });
}

#[test]
fn through_proc_nothing_opens() {
    as_root(|root| {
        let (mut owner, mut other) = (owner_with_view(root, SESSION), another(root));
        owner.ok("cd view/folder; cp ../note .; ln -s note link; cat link; exec 3< note");
        let proc = format!("/proc/{}", owner.pid());
        for act in [
            "cat $P/cwd/note",
            "ls $P/cwd/",
            "readlink -v $P/cwd/link",
            "rm $P/cwd/note",
            "cat $P/fd/3",
            "touch -cmd 2001-01-01 $P/cwd/note",
        ] {
            other.fails(&act.replace("$P", &proc), DENIED);
        }
        // The exception that the threat model names.
        assert_eq!(other.ok(&format!("stat -c %s {proc}/cwd/note")), format!("{}\n", NOTE.len()));
    });
}

#[test]
fn descendants_get_in_from_sessions_of_their_own() {
    as_root(|root| {
        let mut owner = owner_with_view(root, SESSION);
        assert_eq!(owner.ok("setsid --fork --wait setsid --fork --wait cat view/note"), NOTE);
        // An orphan is still in the session.
        owner.ok("mkfifo go done; (sh -c 'read line < go; cat view/note > done' &)");
        assert_eq!(owner.ok("echo > go; cat done"), NOTE);
    });
}

#[test]
fn a_daemon_that_leaves_the_tree_stays_in_if_it_was_seen_or_is_granted() {
    as_root(|root| {
        let mut owner = owner_with_view(root, SESSION);
        owner.ok("mkfifo seen go done");
        let mut start = |first: &str| {
            let script = format!("{first}; echo $$ > seen; read line < go; cat view/note > done 2>&1");
            owner.ok(&format!("(setsid sh -c '{script}' 2> /dev/null & cat seen > pid)"));
            if first == "granted=yes" {
                owner.ok("cryptfs grant view --session $(cat pid)");
            }
            owner.ok("echo > go; cat done")
        };
        assert_eq!(start("test -e view/note"), NOTE);
        assert_eq!(start("granted=yes"), NOTE);
        assert!(start("true").contains(DENIED));
    });
}

#[test]
fn the_view_locks_when_its_last_session_ends() {
    as_root(|root| {
        let (mut owner, mut second) = (owner_with_view(root, SESSION), another(root));
        let (code, said) = second.run("echo wrong | cryptfs unlock view");
        assert_eq!(code, 12, "{said}");
        second.fails("cat view/note", DENIED);
        second.ok("cryptfs unlock view < $PASS");
        let ids = |status: serde_json::Value| {
            Vec::from_iter(
                status["access"].as_array().unwrap().iter().map(|it| it["id"].as_u64().unwrap() as u32),
            )
        };
        assert_eq!(ids(owner.status()), [owner.pid(), second.pid()]);

        drop(owner);
        eventually_eq(|| ids(root.status("view")), vec![second.pid()]);
        second.ok("exec 3> view/unflushed; { sleep 1; echo last words >&3; } &");
        drop(second);
        eventually_eq(|| root.status("view")["state"].clone(), "locked".into());

        let mut third = another(root);
        third.fails("cat view/note", NO_KEY);
        assert_eq!(third.ok("cryptfs unlock view < $PASS; cat view/unflushed"), "last words\n");
    });
}

#[test]
fn after_a_lock_each_session_shows_the_key_again() {
    as_root(|root| {
        let (mut owner, mut second) = (owner_with_view(root, SESSION), another(root));
        owner.ok("exec 3< view/note; cryptfs lock view");
        second.ok("cryptfs unlock view < $PASS");
        owner.fails("cat view/note", DENIED);
        owner.fails("cat <&3", DENIED);
        owner.ok("cryptfs unlock view < $PASS");
        assert_eq!(owner.ok("cat <&3"), NOTE);
    });
}

/// The next process of the sandbox gets `pid`.
fn reuse(pid: u32) {
    eventually("the ID is free", || !fs::exists(format!("/proc/{pid}")).unwrap());
    fs::write("/proc/sys/kernel/ns_last_pid", (pid - 1).to_string()).unwrap();
}

#[test]
fn a_reused_session_id_gains_nothing() {
    as_root(|root| {
        let mut keeper = owner_with_view(root, SESSION);
        // This leaves a free ID for the thread that starts the process which is to reuse the session's.
        let last: u32 = fs::read_to_string("/proc/sys/kernel/ns_last_pid").unwrap().trim().parse().unwrap();
        reuse(last + 100);
        let mut ended = another(root);
        ended.ok("cryptfs unlock view < $PASS; test -e view/note");
        let (pid, daemon) = (ended.pid(), root.daemon("view"));
        // The daemon learns of the end only once the ID has passed on.
        let paused = daemon.pause();
        drop(ended);
        reuse(pid - 1);
        let mut heir = another(root);
        assert_eq!(heir.pid(), pid);
        drop(paused);
        heir.fails("cat view/note", DENIED);
        assert!(!heir.can("test -e view/note"));
        warm(&mut keeper);
    });
}

#[test]
fn a_reused_process_id_gains_nothing() {
    as_root(|root| {
        let (mut owner, mut other) = (owner_with_view(root, SESSION), another(root));
        let probe = "sh -c 'echo $$; test -e view/note'";
        let pid = owner.ok(&format!("setsid --fork --wait {probe}"));
        reuse(pid.trim().parse().unwrap());
        assert_eq!(other.run(probe), (1, pid));
    });
}

#[test]
fn callers_are_judged_by_their_real_user() {
    as_root(|root| {
        let mut owner = owner_with_view(root, "--scope session -o allow_other");
        let tools = root.sandbox.tmpfs("tools", 8);
        let mut admin = Terminal::of(root, &User::current());
        let tools = tools.display();
        admin.ok(&format!(
            "install -m 4755 /bin/cat {tools}/as-root; install -m 4755 -o nobody /bin/cat {tools}/as-owner"
        ));
        assert_eq!(owner.ok(&format!("{tools}/as-root view/note")), NOTE);
        another(root).fails(&format!("{tools}/as-root view/note"), DENIED);

        owner.ok("cryptfs unmount view; cryptfs mount -o allow_granted lower view < $PASS");
        assert_eq!(owner.ok(&format!("{tools}/as-root view/note")), NOTE);
        Terminal::of(root, &User::www_data()).fails(&format!("{tools}/as-owner view/note"), DENIED);
    });
}

#[test]
fn a_session_that_ends_with_the_command_is_refused() {
    as_root(|shell| {
        shell.ok("init --kdf-cost low lower");
        let mut mount = shell.program("setsid");
        mount.arg(shell.sandbox.binary()).args(["mount", "--scope", "session", "lower", "view"]);
        shell.unchanged_by(|| Outcome::of(&mut mount)).fails(1, &["session of its own", "cryptfs run"]);
    });
}

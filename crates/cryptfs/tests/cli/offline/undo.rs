//! `--undo` of a move that was killed or has got stuck.

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::time::Duration;

use rustix::fs::{XattrFlags, setxattr};
use test_support::{Outcome, Run, Shell, as_both, as_root, as_root_within, flip, noise, short_or_full};

use super::interrupted::steps;
use super::moves::{paused, traced};
use super::sample::*;
use super::start;

const ENCRYPT: &str = "encrypt disk/dir --kdf-cost low";

pub fn kill_at(shell: &Shell, call: &str, when: usize, line: &str) -> Outcome {
    let options = format!("-o /dev/null -e trace={call} -e inject={call}:signal=KILL:when={when}");
    let output = traced(shell, &options, line).output().unwrap();
    assert_eq!(output.status.signal(), Some(9), "{output:?}");
    output.into()
}

/// Which header `disk/dir` has, and the tree that it holds.
fn state(shell: &Shell) -> (Option<String>, Snapshot) {
    let header =
        ["cryptfs.toml", "gocryptfs.conf"].map(|name| fs::read_to_string(shell.path("disk/dir").join(name)));
    let Some(header) = header.into_iter().flatten().next() else {
        return (None, without_root(snapshot(shell.path("disk/dir"))));
    };
    assert_sealed(&shell.path("disk/dir"));
    shell.program("rm -rf disk/out").succeeds();
    shell.ok("export disk/dir disk/out");
    (Some(header), without_root(snapshot(shell.path("disk/out"))))
}

/// Kills `line` on a copy of `start`, and undoes it. Then kills the undo, and goes on in either direction.
fn from_every_step(line: &str, prepare: fn(&Shell)) {
    as_root_within(Duration::from_secs(900), |shell| {
        shell.sandbox.tmpfs(shell.path("disk"), 64);
        let home = shell.sandbox.home();
        shell.write("clear/outer/inner/file", "text");
        shell.program("chown -R www-data clear/outer").succeeds();
        shell.program("setfacl -m u:nobody:rx clear/outer").succeeds();
        small(shell, "clear");
        prepare(shell);
        // The records of trust belong to the state.
        let script = |script: &str| shell.program("sh -ec").arg(script).arg(&home).succeeds();
        let save = |name: &str| script(&format!("mkdir -p \"$0/.local\"; cp -a \"$0/.local\" {name}.local"));
        let reset = |name: &str| {
            script(&format!(
                "rm -rf disk/dir \"$0/.local\"; cp -a {name} disk/dir; cp -a {name}.local \"$0/.local\""
            ))
        };
        save("start");
        reset("start");
        let (before, entries) = (state(shell), everything_in(&shell.path("disk/dir")).len());
        let undo = &format!("{line} --undo");
        let assert_undone = || {
            let (header, tree) = state(shell);
            assert_same(&tree, &before.1);
            assert_eq!((&header, everything_in(&shell.path("disk/dir")).len()), (&before.0, entries));
        };
        let has_marker = || shell.path("disk/dir/cryptfs.moving").exists();
        let stride = short_or_full(23, 1);

        let forward = steps(shell, line);
        for (call, when) in forward.iter().rev().skip(short_or_full(6, 0)).step_by(stride) {
            println!("the move is killed at {call} {when}");
            reset("start");
            kill_at(shell, call, *when, line);
            let had_ended = !has_marker() && state(shell).0 != before.0;
            let outcome = shell.run(undo);
            if had_ended || outcome.stderr.contains("too late") {
                outcome.fails(1, &["undo"]);
            } else {
                outcome.quiet_success();
                assert_undone();
            }
        }

        // All files have moved, and some of the source's folders are gone.
        reset("start");
        let (call, when) = forward.iter().rfind(|(call, _)| call == "syncfs").unwrap();
        kill_at(shell, call, when - 1, line);
        shell.program("cp -a disk/dir middle").succeeds();
        save("middle");
        for (turn, (call, when)) in steps(shell, undo).iter().rev().skip(5).step_by(stride).enumerate() {
            for goes_back in short_or_full(vec![turn % 2 == 0], vec![true, false]) {
                println!("the undo is killed at {call} {when}, and goes back: {goes_back}");
                reset("middle");
                kill_at(shell, call, *when, undo);
                shell.ok(if goes_back { undo } else { line });
                if goes_back {
                    assert_undone();
                } else {
                    let (header, tree) = state(shell);
                    assert_same(&tree, &before.1);
                    assert!(header != before.0 && !has_marker());
                }
            }
        }
    });
}

#[test]
fn encrypt() {
    from_every_step(ENCRYPT, start::clear);
}

#[test]
fn decrypt() {
    from_every_step("decrypt disk/dir", start::native);
}

#[test]
fn rekey() {
    from_every_step("rekey disk/dir", start::native);
}

#[test]
fn migration() {
    from_every_step(ENCRYPT, start::gocryptfs);
}

#[test]
fn decrypt_of_gocryptfs() {
    from_every_step("decrypt disk/dir", start::gocryptfs);
}

#[test]
fn a_move_that_is_stuck_names_both_ways_out_and_goes_back_whole() {
    as_root(|root| {
        let (dir, expected, child, resume) = root.as_user(|shell| {
            rich(shell, "dir");
            let expected = snapshot(shell.path("dir"));
            let (child, resume) = paused(shell, 1, &format!("encrypt dir {NEW}"));
            (shell.path("dir"), expected, child, resume)
        });
        // No preflight can foresee this.
        let set_owner =
            |owner: &str| root.program(&format!("chown {owner}")).arg(dir.join("many/3")).succeeds();
        set_owner("root");
        resume();
        let stuck = Outcome::from(child.wait_with_output().unwrap());
        assert!(
            stuck.code == Some(1) && stuck.stderr.contains("again to finish the move, or with --undo"),
            "{stuck:#?}"
        );
        root.as_user(|shell| {
            shell.run("mount dir view").fails(1, &["cryptfs encrypt", "finish", "--undo"]);
            shell.run("ls dir empty").warns(&["finish", "--undo"]);
            shell.run("rekey dir --undo").fails(1, &["`cryptfs encrypt` again"]);
            shell.run_with("encrypt dir --undo", "a wrong passphrase").fails(12, &["finish", "--undo"]);
            assert!(shell.ok("encrypt dir --undo").contains("void"));
            assert!(shell.ok("encrypt dir --undo").contains("Nothing has moved"));
        });
        set_owner("nobody");
        assert_same(&snapshot(dir), &expected);
    });
}

#[test]
fn an_undone_decrypt_takes_back_its_own_files_and_no_others() {
    as_both(|shell| {
        small(shell, "clear");
        shell.write("clear/.stignore", "the volume's own");
        shell.ok(&format!("init dir {NEW}"));
        shell.ok("import dir clear");
        shell.ok(&format!("init dir --name other {NEW}"));
        shell.ok("import dir --name other clear/twin");
        shell.write("dir/README", "a stray");
        shell.write("dir/.dropbox.attr", "a tool's");
        setxattr(shell.path("dir"), "user.tool", b"its mark", XattrFlags::empty()).unwrap();
        let before = (everything_in(&shell.path("dir")), attributes(&shell.path("dir")));
        kill_at(shell, "syncfs", 3, "decrypt dir");
        assert_eq!(shell.read("dir/.stignore"), "the volume's own");
        shell.ok("decrypt dir --undo");
        assert_eq!((everything_in(&shell.path("dir")), attributes(&shell.path("dir"))), before);
        assert_eq!(shell.run("cat dir .stignore twin").stdout, format!("the volume's own{SECRET}"));
    });
}

#[test]
fn a_full_disk_and_a_damaged_copy_cost_an_undo_no_readable_byte() {
    as_root(|shell| {
        shell.sandbox.tmpfs(shell.path("disk"), 3);
        shell.write("disk/dir/large", noise(1, 2 << 20));
        shell.write("disk/dir/small", "text");
        let expected = snapshot(shell.path("disk/dir"));
        shell.run(&format!("{ENCRYPT} --force")).fails(1, &["No space left", "--undo"]);
        fs::write(shell.path("disk/ballast"), noise(0, 3 << 20)).unwrap_err();
        shell.program("truncate -s -8K disk/ballast").succeeds();
        shell.ok("encrypt disk/dir --undo");
        assert_same(&snapshot(shell.path("disk/dir")), &expected);

        shell.write("dir/file", "x".repeat(5000));
        kill_at(shell, "syncfs", 3, &format!("encrypt dir {NEW}"));
        let copy =
            everything_in(&shell.path("dir")).into_iter().find(|it| it.metadata().unwrap().len() > 5000);
        flip(&copy.unwrap(), 50);
        assert_eq!(shell.run("encrypt dir --undo").code, Some(26));
        assert!(shell.read("dir/file").ends_with(&"x".repeat(952)));
        assert_eq!(shell.ok("ls dir/cryptfs.damaged/old-key-1"), "file\n");
    });
}

#[test]
fn a_finished_move_is_not_undone() {
    as_root(|shell| {
        shell.write("dir/file", "text");
        shell.refuses("decrypt dir --undo", &["no unfinished", "cryptfs encrypt"]);
        shell.ok(&format!("encrypt dir {NEW}"));
        shell.refuses("encrypt dir --undo", &["no unfinished", "cryptfs decrypt"]);
        shell.ok("rekey dir");
        shell.refuses("rekey dir --undo", &["no unfinished", "key add"]);
    });
}

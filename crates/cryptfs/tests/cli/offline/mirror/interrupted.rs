//! A mirror is killed at the calls that change the volume, and meets `EIO` at those that read.

use std::os::unix::process::ExitStatusExt;

use super::super::interrupted::numbered_calls;
use super::*;

const CHANGES: &str = "mkdirat,symlinkat,linkat,?renameat,renameat2,unlinkat,pwrite64,fchownat,fchmod,?chmod,fchmodat,utimensat,syncfs";

/// The mirror's calls of these kinds, each with its number among those of its kind.
fn steps(shell: &Shell, calls: &str) -> Vec<(String, usize)> {
    traced(shell, &format!("-o trace -e trace={calls}"), MIRROR).succeeds();
    numbered_calls(&shell.read("trace")).map(|(_, name, count)| (name.into(), count)).collect()
}

/// Mirrors a tree, and changes it in every way. The function that it gives puts the volume back to its first state.
fn with_changes(shell: &Shell) -> impl Fn() {
    let long = long_name();
    sh(shell, "mkdir -p clear/gone/deep clear/folder; touch clear/same");
    sh(shell, &format!("cd clear; for f in edited file folder/a gone/deep/{long}; do echo old >$f; done"));
    shell.ok(MIRROR);
    sh(shell, "cp -a disk/dir disk/start; cd clear; echo new >edited; ln edited twin; mv gone/deep/* moved");
    sh(shell, "cd clear; rm -r gone folder file; ln -s same folder; mkdir file; echo new >file/b");
    || sh(shell, "rm -r disk/dir; cp -a disk/start disk/dir")
}

fn survives_kills(shell: &Shell, first: usize) {
    let reset = with_changes(shell);
    reset();
    let steps = steps(shell, CHANGES);
    assert!(steps.len() > 30, "{steps:?}");
    for (call, when) in steps.into_iter().skip(short_or_full(first, 0)).step_by(short_or_full(5, 1)) {
        println!("{call} {when}");
        reset();
        let options = format!("-o /dev/null -e trace={call} -e inject={call}:signal=KILL:when={when}");
        assert_eq!(traced(shell, &options, MIRROR).output().unwrap().status.signal(), Some(9));
        // The edited file is whole, and the one that has moved is in one place at least.
        let said = shell.run("export disk/dir disk/half");
        assert!(["old\n", "new\n"].contains(&&*shell.read("disk/half/edited")), "{said:#?}");
        sh(shell, "test -s disk/half/moved || test -s disk/half/gone/deep/long-*; rm -r disk/half");
        shell.ok(MIRROR);
        assert_mirrored(shell);
        assert!(!stamps(shell).keys().any(|path| path.to_string_lossy().contains("-copy-")));
    }
}

#[test]
fn a_kill_loses_nothing_and_the_next_run_finishes() {
    with_volume(|shell| survives_kills(shell, 0));
}

#[test]
fn the_same_holds_for_gocryptfs() {
    with_gocryptfs_volume("", |shell| survives_kills(shell, 2));
}

#[test]
fn a_kill_amid_new_metadata_does_not_hide_it_from_the_next_run() {
    with_volume(|shell| {
        shell.write("clear/file", "text");
        shell.ok(MIRROR);
        rustix::fs::setxattr(shell.path("clear/file"), "user.a", b"new", rustix::fs::XattrFlags::empty())
            .unwrap();
        let options = "-o /dev/null -e trace=setxattr -e inject=setxattr:signal=KILL";
        assert_eq!(traced(shell, options, MIRROR).output().unwrap().status.signal(), Some(9));
        shell.ok(MIRROR);
        assert_mirrored(shell);
    });
}

#[test]
fn no_failed_read_costs_a_file() {
    with_volume(|shell| {
        let (reset, mut failures) = (with_changes(shell), 0);
        for calls in ["getdents64", "statx", "pread64"] {
            reset();
            let steps = steps(shell, calls);
            // The last of each kind are the mirror's own, and the first those of unlocking.
            for (call, when) in steps.iter().rev().step_by(short_or_full(steps.len() / 6 + 1, 1)) {
                println!("{call} {when}");
                reset();
                let options = format!("-o /dev/null -e trace={call} -e inject={call}:error=EIO:when={when}");
                let outcome = Outcome::of(&mut traced(shell, &options, MIRROR));
                if outcome.code == Some(0) {
                    assert_mirrored(shell);
                    continue;
                }
                let names = listed(shell);
                let has = |start: &str| names.iter().any(|name| name.starts_with(start));
                assert!(
                    has("same") && has("edited") && (has("moved") || has("gone/deep/long")),
                    "{outcome:#?}"
                );
                failures += 1;
            }
        }
        assert!(failures > 5);
    });
}

//! What the command prints, asks and refuses.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use test_support::{MOUNT_NEW, Outcome, Shell, as_both, as_root, noise, open_pty};

use super::fixture::{Fixture, PAGE, Report, put};

fn damaged<'a>(shell: &'a Shell<'a>) -> Fixture<'a> {
    let fixture = Fixture::new(shell, |view| put(view, "papers/letter", noise(1, 9000)));
    fixture.edit("papers/letter", |it| it[PAGE + 99] ^= 1);
    fixture
}

#[test]
fn a_fault_is_named_with_both_paths_its_bytes_and_its_remedy() {
    as_both(|shell| {
        let fixture = damaged(shell);
        let outcome = shell.unchanged_by(|| shell.run("check lower"));
        outcome.fails(26, &["1 fault", "--repair"]);
        let stored =
            fixture.stored("papers/letter").strip_prefix(fixture.lower()).unwrap().display().to_string();
        let expected = format!(
            "papers/letter\n  stored as {stored}\n  \
             damaged-page, bytes 4048-8095: the stored data does not authenticate\n    \
             repair: replace these bytes with zeros\n\n\
             Checked 1 file and 1 folder (12.00 KiB, 0 zero pages): 1 fault.\n"
        );
        assert_eq!(outcome.stdout, expected);
        assert_eq!(fixture.check("", 26).0["findings"][0]["stored"], stored);
        shell
            .unchanged_by(|| shell.run_with("check lower --repair", "wrong"))
            .fails(12, &["wrong passphrase"]);

        let text = shell.ok("check lower --repair");
        assert!(text.starts_with(&expected) && text.ends_with("Repaired 1 of 1 fault.\n"), "{text}");
        assert!(text.contains("  bytes 4048-8095 are now zeros\n  kept the original as cryptfs.damaged/"));
    });
}

#[test]
fn names_are_escaped() {
    as_root(|shell| {
        let name = OsStr::from_bytes(b"a\n\x1b[2J\xff");
        let fixture = Fixture::new(shell, |view| put(view, name, "text"));
        fs::write(fixture.stored(name), "short").unwrap();
        assert!(shell.run("check lower").stdout.starts_with("a\\n\\u{1b}[2J\\xff\n"));
        assert_eq!(fixture.check("", 26).0["findings"][0]["path_hex"], "610a1b5b324aff");
    });
}

#[test]
fn views_and_mounted_volumes_get_clear_answers() {
    as_both(|shell| {
        shell.refuses("check absent", &["no volume"]);
        shell.ok(MOUNT_NEW);
        shell.write("view/note", "text");
        shell.run("check lower").warns(&["is mounted", "write under way"]);
        shell.refuses("check lower --repair", &["cannot repair", "mounted on", "cryptfs unmount"]);
        shell.run("check -q view").warns(&["lower is mounted"]);
        // Without the header, it is the daemon's lock for this key that refuses the repair.
        fs::remove_file(shell.path("lower/cryptfs.toml")).unwrap();
        shell.unchanged_by(|| shell.run("check lower --repair")).fails(1, &["cannot repair"]);
        shell.ok("unmount view");
        shell.ok("check lower --repair");
        shell.ok("mount lower lower");
        shell.refuses("check lower", &["covered", "cryptfs unmount"]);
    });
}

#[test]
fn writes_under_way_are_not_called_damage_without_a_word() {
    as_root(|shell| {
        shell.ok(MOUNT_NEW);
        let (done, log) = (AtomicBool::new(false), shell.path("view/log"));
        let outcomes = thread::scope(|scope| {
            scope.spawn(|| {
                while !done.load(Ordering::Relaxed) {
                    fs::write(&log, [1; 200_000]).unwrap();
                }
            });
            let outcomes = [(); 5].map(|()| shell.run("check lower --json"));
            done.store(true, Ordering::Relaxed);
            outcomes
        });
        for outcome in outcomes {
            assert!(outcome.stderr.contains("write under way"));
            let code = outcome.code.unwrap();
            let report = Report::of(outcome, code);
            assert_eq!(report.0["summary"]["mounted"], true);
            // A fault outlasts a second look only if the daemon stalls in the middle of a write.
            let harmless = ["log changing", "log interrupted-write", "log unclear-ending"];
            let is_harmless = |line: &String| harmless.iter().any(|it| line.starts_with(it));
            assert!(report.findings().iter().all(is_harmless), "{report:?}");
        }
    });
}

#[test]
fn damage_is_found_on_a_mounted_volume_too() {
    as_root(|shell| {
        let outcome = damaged(shell).view(|_| shell.run("check lower"));
        assert!(outcome.code == Some(26) && outcome.stdout.contains("damaged-page"), "{outcome:?}");
        assert!(outcome.stdout.ends_with("unmount it and check again.\n"));
    });
}

#[test]
fn at_a_terminal_a_repair_shows_its_plan_holds_the_volume_and_asks() {
    as_root(|shell| {
        let fixture = damaged(shell);
        let line =
            format!("check lower --repair --passphrase-file {}", shell.sandbox.passphrase_file().display());
        for (answer, code) in [("\n", 26), ("yes\n", 0)] {
            let (mut ours, theirs) = open_pty();
            let mut repair = shell.command(&line).stdin(theirs).spawn().unwrap();
            let mut output = BufReader::new(repair.stdout.take().unwrap());
            let plan: Vec<_> = output.by_ref().lines().map(Result::unwrap).take(6).collect();
            assert!(
                plan[3].contains("repair: replace")
                    && plan[5].starts_with("Checked")
                    && fixture.kept().is_empty()
            );
            shell.run("mount lower view").fails(1, &["being repaired"]);
            shell.run("check lower --repair").fails(1, &["being repaired"]);
            ours.write_all(answer.as_bytes()).unwrap();
            let outcome = Outcome::from(repair.wait_with_output().unwrap());
            assert!(
                outcome.code == Some(code) && outcome.stderr.starts_with("Repair 1 fault? "),
                "{outcome:?}"
            );
            fixture.check("", code);
        }
    });
}

#[test]
fn a_plan_that_cannot_be_printed_is_not_carried_out() {
    as_root(|shell| {
        damaged(shell);
        let mut repair = shell.command("check lower --repair");
        repair.stdout(File::create("/dev/full").unwrap());
        shell.unchanged_by(|| Outcome::of(&mut repair)).fails(1, &["standard output"]);
    });
}

#[test]
fn progress_is_shown_on_a_terminal() {
    as_root(|shell| {
        damaged(shell);
        let (mut ours, theirs) = open_pty();
        let outcome = Outcome::of(shell.command("check lower --json").env("TERM", "xterm").stderr(theirs));
        let mut screen = Vec::new();
        // It ends with an error, once the other side is closed.
        let _ = ours.read_to_end(&mut screen);
        assert!(String::from_utf8_lossy(&screen).contains("checking"));
        assert_eq!(Report::of(outcome, 26).total("faults"), 1);
    });
}

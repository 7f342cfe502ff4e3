//! Stored files that a transfer has left incomplete fail in a view and in every command.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use rustix::fs::{FallocateFlags, fallocate};
use rustix::io::Errno;
use test_support::*;

use super::{STORED_PAGE, failing_pages};

const STORED: u64 = STORED_PAGE as u64;

/// The exit code, standard output and standard error of a command that takes the passphrase.
pub fn outcome(sandbox: &Sandbox, words: &[&str]) -> (i32, Vec<u8>, String) {
    let mut command = sandbox.cryptfs();
    command.current_dir(sandbox.root()).args(words).arg("--passphrase-file").arg(sandbox.passphrase_file());
    let output = command.output().unwrap();
    (output.status.code().unwrap(), output.stdout, String::from_utf8(output.stderr).unwrap())
}

fn punch(stored: &Path, first: u64, count: u64) {
    let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
    fallocate(open_rw(stored), flags, first * STORED, count * STORED).unwrap();
}

#[test]
fn what_a_transfer_leaves_fails_everywhere_until_the_transfer_finishes() {
    type Harm = fn(&Path);
    let harms: [(&str, Harm); 6] = [
        ("cut", |stored| open_rw(stored).set_len(20 * STORED + 700).unwrap()),
        ("cut between pages", |stored| open_rw(stored).set_len(20 * STORED).unwrap()),
        ("cut in the tail", |stored| open_rw(stored).set_len(41 * STORED + 3).unwrap()),
        ("a part is missing", |stored| punch(stored, 8, 16)),
        ("the end is missing", |stored| punch(stored, 20, 30)),
        ("nothing has come", |stored| punch(stored, 0, 50)),
    ];
    run(|sandbox| {
        let mut view = sandbox.volume("lower").mount("");
        let (path, bytes) = (view.join("file"), noise(1, 40 * PAGE + 7));
        let stored = stored_by(&view, || write_synced(&path, &bytes));
        let whole = fs::read(&stored).unwrap();
        for (what, harm) in harms {
            println!("{what}");
            view.unmount();
            harm(&stored);
            let (code, report, _) = outcome(sandbox, &["check", "lower"]);
            assert!(code == 26 && String::from_utf8(report).unwrap().contains("let the transfer finish"));
            for words in [&["cat", "lower", "file"], &["export", "lower", what]] {
                let (code, _, message) = outcome(sandbox, words);
                assert!(code == 26 && message.contains("let the transfer finish"), "{words:?}: {message}");
            }
            for options in ["shared", ""] {
                let view = view.volume().mount_at(sandbox.folder("other"), options);
                assert_fails(fs::read(view.join("file")), Errno::IO);
                // cp looks for holes, and skips them.
                let mut copy = sandbox.command("cp");
                assert!(
                    !copy.arg(view.join("file")).arg(sandbox.join("copy")).output().unwrap().status.success()
                );
                let mut log = File::options().append(true).open(view.join("file")).unwrap();
                let appended = log.write_all(b"entry").and_then(|()| log.sync_all());
                assert_eq!(appended.is_ok(), what == "a part is missing");
                drop(log);
                assert_fails(fs::read(view.join("file")), Errno::IO);
                { view }.unmount();
            }
            fs::write(&stored, &whole).unwrap();
            view.mount();
            assert_holds(&path, &bytes);
        }
    });
}

#[test]
fn the_authentic_bytes_can_be_had_and_the_file_replaced_or_repaired() {
    run(|sandbox| {
        let mut view = sandbox.volume("lower").mount("");
        let bytes = noise(1, 40 * PAGE);
        let stored = ["repaired", "replaced", "deleted"]
            .map(|it| stored_by(&view, || write_synced(view.join(it), &bytes)));
        view.unmount();
        for stored in &stored {
            open_rw(stored).set_len(20 * STORED).unwrap();
            punch(stored, 5, 2);
        }
        let mut left = bytes[..20 * PAGE].to_vec();
        left[5 * PAGE..7 * PAGE].fill(0);
        assert_same(&outcome(sandbox, &["cat", "lower", "repaired"]).1, &left, "cat");

        view.mount();
        assert_eq!(failing_pages(&view.join("repaired"), &left), [5, 6, 19]);
        write_synced(view.join("replaced"), "new");
        assert_holds(view.join("replaced"), "new");
        fs::remove_file(view.join("deleted")).unwrap();
        view.unmount();
        assert_eq!(outcome(sandbox, &["check", "--repair", "lower"]).0, 0);
        view.mount();
        assert_holds(view.join("repaired"), &left);
    });
}

#[test]
fn rekey_and_decrypt_name_the_damage_and_keep_the_originals() {
    run(|sandbox| {
        for command in ["rekey", "decrypt"] {
            let mut view = sandbox.volume(command).mount("");
            let [cut, zeroed] = ["cut", "zeroed"]
                .map(|it| stored_by(&view, || write_synced(view.join(it), noise(1, 9 * PAGE))));
            view.unmount();
            open_rw(cut).set_len(4 * STORED).unwrap();
            punch(&zeroed, 2, 2);
            let (code, _, message) = outcome(sandbox, &[command, command]);
            assert!(code == 26 && message.matches("let the transfer finish").count() == 2, "{message}");
            let kept = view.lower().join("cryptfs.damaged");
            assert_eq!(walk(&kept).iter().filter(|it| stat(kept.join(it)).len() >= 4 * STORED).count(), 2);
        }
    });
}

#[test]
fn a_sparse_file_reads_in_a_copy_that_has_filled_its_holes() {
    run(|sandbox| {
        let mut view = sandbox.volume("lower").mount("");
        let mut bytes = noise(1, 3 * MIB);
        write_synced(view.join("file"), &bytes[..MIB]);
        open_rw(view.join("file")).set_len(3 * MIB as u64).unwrap();
        punch(&view.join("file"), 10, 100);
        bytes[MIB..].fill(0);
        bytes[10 * STORED_PAGE..110 * STORED_PAGE].fill(0);
        view.unmount();
        sandbox
            .command("cp")
            .args(["-a", "--sparse=never"])
            .arg(view.lower())
            .arg(sandbox.join("copy"))
            .succeeds();
        for lower in ["lower", "copy"] {
            assert_eq!(outcome(sandbox, &["check", lower]).0, 0);
            assert_holds(
                test_support::Volume::at(sandbox, sandbox.join(lower)).mount("").join("file"),
                &bytes,
            );
        }
    });
}

#[test]
fn in_a_gocryptfs_volume_a_cut_or_zeroed_pages_fail_too() {
    run(|sandbox| {
        let mut view = sandbox.gocryptfs_volume("lower", "").for_cryptfs().mount("");
        let bytes = noise(1, 40 * PAGE);
        let [cut, zeroed] =
            ["cut", "zeroed"].map(|it| stored_by(&view, || write_synced(view.join(it), &bytes)));
        view.unmount();
        open_rw(cut).set_len(20 * STORED).unwrap();
        punch(&zeroed, 8, 16);
        assert_eq!(outcome(sandbox, &["check", "lower"]).0, 26);
        view.mount();
        for name in ["cut", "zeroed"] {
            assert_eq!(outcome(sandbox, &["cat", "lower", name]).0, 26);
            assert_fails(fs::read(view.join(name)), Errno::IO);
        }
        let mut log = File::options().append(true).open(view.join("cut")).unwrap();
        assert_fails(log.write_all(b"entry").and_then(|()| log.sync_all()), Errno::IO);
    });
}

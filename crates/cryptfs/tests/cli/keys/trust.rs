//! Headers that are forged, put back or rekeyed by someone else.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use cryptfs_format::header::Header;
use cryptfs_format::{MasterKey, Passphrase, VolumeKey};
use test_support::{Outcome, PASSPHRASE, Run, Shell, as_root, chmod};

use super::{ADD, COPIES, SECOND, add_second, age_key, list, put_header, try_mount, volume};
use crate::prompts::PtyCommand;

const VERIFY: &str = "key list lower --verify";

/// Gives the header the next generation, as anyone with the key can, and returns the flag that accepts it.
fn rotate(shell: &Shell) -> String {
    let header = Header::parse(shell.read(COPIES[0]).as_bytes()).unwrap();
    let (_, old) = header.open_slot(&Passphrase::new(PASSPHRASE).unwrap(), u64::MAX).unwrap();
    let new = VolumeKey { master: MasterKey::generate(), ..old.clone() };
    put_header(shell, &header.rotated(&old, &new, &|_, _| unreachable!()).unwrap().to_text());
    format!("--accept-key {:032x}", u128::from_be_bytes(new.master.fingerprint()))
}

/// As a user who has seen no volume, with the state folder `state`.
fn as_newcomer(shell: &Shell, state: &str, line: &str) -> Outcome {
    Outcome::of(shell.command(line).env("XDG_STATE_HOME", shell.path(state)))
}

/// The flag that a refusal or warning ends with.
fn offered(outcome: &Outcome) -> &str {
    outcome.stderr[outcome.stderr.rfind("--accept-key").unwrap()..].trim()
}

#[test]
fn a_new_key_needs_its_fingerprint_once_from_each_user() {
    as_root(|shell| {
        shell.ok("init lower --kdf-cost low");
        for (path, mode) in [("lower", 0o755), (COPIES[0], 0o644), (COPIES[1], 0o644)] {
            chmod(shell.path(path), mode);
        }
        let theirs = format!("key list {} --verify", shell.path("lower").display());
        shell.as_user(|user| user.ok(&theirs));
        let accept = rotate(shell);

        for line in ["mount lower view", "check lower", "run lower -- true", ADD, "./lower view -o ro"] {
            shell.unchanged_by(|| shell.run(line)).fails(1, &["new master key", &accept]);
        }
        try_mount(shell, &format!("--accept-key {}", "0".repeat(32)), PASSPHRASE).fails(1, &[&accept]);
        shell.ok(&format!("./lower view -o {}", accept[2..].replace(' ', "=")));
        shell.ok(VERIFY);

        shell.as_user(|user| {
            let asked = || PtyCommand::start(user, &theirs).answer("Passphrase for", PASSPHRASE);
            asked().answer("[y/N]", "").finish().fails(1, &[&accept]);
            asked().answer("[y/N]", "y").finish().quiet_success();
            user.ok(&theirs);
        });
    });
}

#[test]
fn an_older_generation_is_refused_wherever_it_lies() {
    as_root(|shell| {
        let created = shell.run("init lower --kdf-cost low");
        let old = shell.read(COPIES[0]);
        let accept = rotate(shell);
        as_newcomer(shell, "late", VERIFY).quiet_success();
        shell.ok(&format!("{VERIFY} {accept}"));
        let new = shell.read(COPIES[0]);

        put_header(shell, &old);
        try_mount(shell, "", PASSPHRASE).fails(1, &["older generation than 2", "--accept-key"]);
        try_mount(shell, "--recovery-key", created.recovery_key()).fails(1, &["older generation"]);
        as_newcomer(shell, "late", VERIFY).fails(1, &["older generation"]);

        shell.write("backup/cryptfs.toml", &old);
        let refused = shell.run("key list backup --verify");
        refused.fails(1, &["older generation"]);
        shell.ok(&format!("key list backup {}", offered(&refused)));
        shell.ok("key list backup --verify");
        // Accepting the old key for the backup does not accept it for the volume.
        shell.run(VERIFY).fails(1, &["older generation"]);
        put_header(shell, &new);
        shell.ok(VERIFY);
    });
}

#[test]
fn a_forged_header_with_a_new_id_is_refused_at_a_known_place() {
    as_root(|shell| {
        shell.ok("init lower --kdf-cost low");
        let own = shell.read(COPIES[0]);
        as_newcomer(shell, "forger", "init forged --kdf-cost low").quiet_success();
        put_header(shell, &shell.read("forged/cryptfs.toml"));
        try_mount(shell, "", PASSPHRASE).fails(1, &["another volume", "--accept-key"]);

        fs::rename(shell.path("lower"), shell.path("away")).unwrap();
        symlink("forged", shell.path("lower")).unwrap();
        let refused = try_mount(shell, "", PASSPHRASE);
        refused.fails(1, &["another volume"]);

        // Two disks can take turns at one path.
        shell.ok(&format!("{VERIFY} {}", offered(&refused)));
        shell.ok(VERIFY);
        put_header(shell, &own);
        shell.ok(VERIFY);
    });
}

#[test]
fn a_volume_may_move_and_a_new_one_take_its_place() {
    as_root(|shell| {
        volume(shell);
        fs::rename(shell.path("lower"), shell.path("moved")).unwrap();
        shell.ok("check moved");
        volume(shell);
        shell.ok("check lower");
    });
}

#[test]
fn a_key_at_first_sight_must_open_a_stored_name_unless_its_name_is_new() {
    as_root(|shell| {
        volume(shell);
        shell.ok("init lower --kdf-cost low --name work");
        for line in [VERIFY, "key list lower --verify --name work"] {
            as_newcomer(shell, "one", line).quiet_success();
        }
        shell.ok("init forged --kdf-cost low");
        put_header(shell, &shell.read("forged/cryptfs.toml"));
        let refused = as_newcomer(shell, "two", "mount lower view");
        refused.fails(1, &["opens none of the names"]);
        assert_eq!(as_newcomer(shell, "two", "check lower --repair").code, Some(1));
        as_newcomer(shell, "two", VERIFY).fails(1, &["opens none"]);
        as_newcomer(shell, "two", &format!("{VERIFY} {}", offered(&refused))).quiet_success();
    });
}

#[test]
fn a_removed_slot_that_comes_back_is_pointed_out() {
    as_root(|shell| {
        volume(shell);
        add_second(shell);
        let before = shell.read(COPIES[0]);
        shell.ok("key remove lower --label second");
        // Another member's new slot is no cause for alarm.
        as_newcomer(shell, "other", &format!("{ADD} --recipient {}", age_key(shell, "bob"))).quiet_success();
        shell.ok(VERIFY);

        put_header(shell, &before);
        let warned = shell.run_with(VERIFY, SECOND);
        warned.warns(&["\"second\"", "is back", "rekey"]);
        shell.ok(&format!("{VERIFY} {}", offered(&warned)));
        assert!(
            offered(&warned).ends_with(list(shell, "--verify")["slots"][1]["fingerprint"].as_str().unwrap())
        );
    });
}

#[test]
fn a_state_folder_that_is_of_no_use_only_warns() {
    as_root(|shell| {
        volume(shell);
        shell.write("file", "");
        as_newcomer(shell, "file/state", "check lower").warns(&["cannot write", "XDG_STATE_HOME"]);
        shell.write("torn/cryptfs/volumes.json", "{");
        shell.unchanged_by(|| as_newcomer(shell, "torn", "check lower")).warns(&["cannot read"]);
        for inside in ["lower/state", "view/state"] {
            as_newcomer(shell, inside, "mount lower view")
                .warns(&["lies in the encrypted folder or its view"]);
            shell.ok("unmount view");
            assert!(!shell.path(inside).exists());
        }
    });
}

#[test]
fn the_records_are_private_and_hold_no_secret() {
    as_root(|shell| {
        let (recovery_key, recipient) = (volume(shell), age_key(shell, "bob"));
        shell.ok(&format!("{ADD} --label colleague --recipient {recipient}"));
        let path = shell.sandbox.home().join(".local/state/cryptfs/volumes.json");
        let records = fs::read_to_string(&path).unwrap();
        assert!(records.contains(list(shell, "--verify")["fingerprint"].as_str().unwrap()));
        assert!([&*recovery_key, &recipient, "colleague", PASSPHRASE].iter().all(|it| !records.contains(it)));
        assert_eq!(fs::metadata(path).unwrap().permissions().mode() & 0o777, 0o600);
    });
}

#[test]
fn a_rekey_of_a_copy_leaves_the_original_open_and_no_hint_empties_a_view() {
    as_root(|shell| {
        shell.write("lower/note", "kept");
        shell.ok("encrypt lower --kdf-cost low");
        let copy = |from: &str, to: &str| shell.program(&format!("cp -aT {from} {to}")).succeeds();
        let replace = |dir: &str| {
            fs::remove_dir_all(shell.path(dir)).unwrap();
            copy("backup", dir);
        };
        for to in ["trial", "backup"] {
            copy("lower", to);
        }
        shell.ok("rekey trial");
        shell.ok("rekey trial");
        shell.ok("mount lower view");
        assert_eq!(shell.read("view/note"), "kept");
        shell.ok("unmount view");

        // At a path that has no record, the old key needs consent, and then shows its files.
        let refused = shell.run("cat backup note");
        refused.fails(1, &["older generation", "files and header together"]);
        assert_eq!(shell.ok(&format!("cat backup note {}", offered(&refused))), "kept");

        shell.ok("rekey lower");
        assert_eq!([shell.ok("cat lower note"), shell.ok("cat trial note")], ["kept"; 2]);
        for dir in ["trial", "lower"] {
            for name in ["cryptfs.toml", "cryptfs.toml.spare"] {
                copy("backup/cryptfs.toml", &format!("{dir}/{name}"));
            }
            let refused = shell.run(&format!("ls {dir}"));
            refused.fails(1, &["older generation", "restore the present one"]);
            assert!(!refused.stderr.contains("--accept-key"));
            replace(dir);
            shell.run(&format!("ls {dir}")).fails(1, &["older generation"]);
        }
    });
}

//! The header and its spare.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::Path;

use rustix::fs::{CWD, Mode};
use test_support::{MOUNT_NEW, Run, as_both, as_root};

use super::fixture::{Fixture, KEPT, Report, kept_in, put};

const COPIES: [&str; 2] = ["cryptfs.toml", "cryptfs.toml.spare"];

#[test]
fn each_copy_is_restored_from_the_other() {
    as_both(|shell| {
        let fixture = Fixture::new(shell, |view| put(view, "note", "text"));
        let sound = shell.read("lower/cryptfs.toml");
        let flipped = sound.replace("format = 1", "format = 3");
        for copy in COPIES {
            let path = fixture.lower().join(copy);
            fs::remove_file(&path).unwrap();
            assert_eq!(fixture.repair("").findings(), [format!("{copy} missing-header restore")]);
            fs::write(&path, &flipped).unwrap();
            assert_eq!(fixture.repair("").findings(), [format!("{copy} damaged-header restore")]);
            assert_eq!(fs::read_to_string(path).unwrap(), sound);
        }
        assert_eq!(fixture.kept(), [flipped.as_bytes(); 2]);
        shell.ok("mount lower view");
    });
}

#[test]
fn a_well_formed_header_of_another_key_gives_way_to_the_spare() {
    as_root(|shell| {
        let fixture = Fixture::new(shell, |view| put(view, "note", "text"));
        let sound = shell.read("lower/cryptfs.toml");
        shell.ok("init twin --kdf-cost low");
        shell.run_with("init stranger --kdf-cost low", "quite another passphrase").quiet_success();
        for other in ["twin", "stranger"] {
            shell.write("lower/cryptfs.toml", shell.read(&format!("{other}/cryptfs.toml")));
            assert_eq!(fixture.repair("").findings(), ["cryptfs.toml damaged-header restore"]);
            assert_eq!(shell.read("lower/cryptfs.toml"), sound);
        }

        // The stranger's key opens no name here, so it must not replace the last true header.
        shell.write("lower/cryptfs.toml", shell.read("stranger/cryptfs.toml"));
        let repair = || shell.run_with("check lower --repair --json", "quite another passphrase");
        assert_eq!(
            Report::of(shell.unchanged_by(repair), 26).findings(),
            ["cryptfs.toml.spare damaged-header", ". nothing-opens"]
        );
    });
}

#[test]
fn whatever_lies_in_the_place_of_a_copy_is_kept_and_replaced() {
    as_root(|shell| {
        shell.as_user(|shell| {
            let fixture = Fixture::new(shell, |view| put(view, "note", "text"));
            // Of two volumes that have both been rekeyed, each looks like the other's successor.
            shell.ok("init twin --kdf-cost low");
            ["lower", "twin"].iter().for_each(|volume| drop(shell.ok(&format!("rekey {volume}"))));
            let (sound, twin) = (shell.read("lower/cryptfs.toml"), shell.read("twin/cryptfs.toml"));
            shell.write("bystander", "untouched");
            let closed = |path: &Path| fs::set_permissions(path, Permissions::from_mode(0o000)).unwrap();
            let makers: [&dyn Fn(&Path); 11] = [
                &|path| put(path, "inner", "text"),
                &|path| fs::create_dir(path).map(|()| closed(path)).unwrap(),
                &|path| symlink("nowhere", path).unwrap(),
                &|path| symlink(path, path).unwrap(),
                &|path| symlink("../bystander", path).unwrap(),
                &|path| rustix::fs::mkfifoat(CWD, path, Mode::RUSR).unwrap(),
                &|path| fs::write(path, &sound).map(|()| closed(path)).unwrap(),
                &|path| fs::write(path, "").unwrap(),
                &|path| File::create(path).unwrap().set_len(1 << 40).unwrap(),
                &|path| fs::write(path, &twin).unwrap(),
                &|path| fs::write(path, "format = 2\n").unwrap(),
            ];
            for (number, make) in makers.iter().enumerate() {
                for copy in COPIES {
                    let path = fixture.lower().join(copy);
                    fs::remove_file(&path).unwrap();
                    make(&path);
                    let inode = path.symlink_metadata().unwrap().ino();
                    let report = fixture.check("--repair", 0);
                    let kept = fixture.lower().join(report.0["repairs"][0]["to"].as_str().unwrap());
                    assert_eq!(kept.symlink_metadata().unwrap().ino(), inode, "{number} {copy}");
                    assert_eq!(fs::read_to_string(&path).unwrap(), sound, "{number} {copy}");
                }
            }
            assert_eq!(fixture.check("", 0).findings(), [""; 0]);
            assert_eq!((&*shell.read("bystander"), &*shell.ok("cat lower note")), ("untouched", "text"));
        })
    });
}

#[test]
fn in_an_empty_volume_the_copy_that_this_user_knows_wins() {
    as_root(|shell| {
        let fixture = Fixture::new(shell, |_| {});
        shell.ok("init twin --kdf-cost low");
        let sound = shell.read("lower/cryptfs.toml");
        for copy in COPIES {
            shell.write(format!("lower/{copy}"), shell.read("twin/cryptfs.toml"));
            assert_eq!(fixture.repair("").findings(), [format!("{copy} damaged-header restore")]);
            assert_eq!(shell.read(&format!("lower/{copy}")), sound);
        }
    });
}

#[test]
fn a_newer_copy_is_not_replaced_even_if_its_mode_hides_it() {
    as_root(|shell| {
        shell.as_user(|shell| {
            let fixture = Fixture::new(shell, |_| {});
            let sound = shell.read("lower/cryptfs.toml");
            let newer = sound.replace("format = 1", "format = 2\nnovelty = 1");
            for copy in COPIES {
                let path = fixture.lower().join(copy);
                fs::write(&path, &newer).unwrap();
                let refused = shell.unchanged_by(|| shell.run("check lower --repair"));
                assert!(
                    refused.code == Some(1) && format!("{refused:?}").contains("newer version"),
                    "{refused:?}"
                );

                fs::set_permissions(&path, Permissions::from_mode(0o200)).unwrap();
                assert_eq!(fixture.check("--repair", 26).repairs(), [format!("{copy} failed")]);
                fs::set_permissions(&path, Permissions::from_mode(0o600)).unwrap();
                assert_eq!(fs::read_to_string(&path).unwrap(), newer);
                fs::write(&path, &sound).unwrap();
            }
        })
    });
}

#[test]
fn the_header_of_a_rekey_that_is_still_arriving_is_not_replaced() {
    as_root(|shell| {
        let created = shell.run(MOUNT_NEW);
        shell.write("view/note", "text");
        shell.ok("unmount view");
        assert!(shell.program("cp -a lower elsewhere").status().unwrap().success());
        let old = shell.read("lower/cryptfs.toml");
        let mut rekey = shell.command("rekey elsewhere");
        rekey.env("XDG_STATE_HOME", shell.path("their-state")).succeeds();
        for copy in COPIES {
            let (path, new) = (format!("lower/{copy}"), shell.read("elsewhere/cryptfs.toml"));
            shell.write(&path, &new);
            shell
                .run_with("check lower --repair --recovery-key", created.recovery_key())
                .fails(1, &["rekeyed"]);
            assert_eq!(shell.read(&path), new);
            shell.write(&path, &old);
        }
    });
}

#[test]
fn a_damaged_outside_header_stays_out_of_the_lower_folder() {
    as_root(|shell| {
        fs::create_dir(shell.path("keys")).unwrap();
        shell.ok("init lower --kdf-cost low --header keys/key");
        let sound = shell.read("keys/key");
        shell.write("keys/key", &sound[..300]);
        let text = shell.ok("check lower --repair --header keys/key");
        assert!(text.contains(&format!("kept the original as keys/{KEPT}/")), "{text}");
        assert_eq!(
            (shell.read("keys/key"), kept_in(&shell.path("keys"))),
            (sound.clone(), vec![sound[..300].into()])
        );
        assert_eq!(fs::read_dir(shell.path("lower")).unwrap().count(), 0);
    });
}

#[test]
fn the_recovery_key_checks_a_volume_without_any_header() {
    as_root(|shell| {
        let created = shell.run(MOUNT_NEW);
        shell.write("view/note", "text");
        shell.ok("unmount view");
        COPIES.iter().for_each(|copy| fs::remove_file(shell.path("lower").join(copy)).unwrap());
        shell.refuses("check lower", &["missing", "--recovery-key"]);
        let report = Report::of(
            shell.run_with("check lower --recovery-key --repair --json", created.recovery_key()),
            26,
        );
        assert_eq!(report.findings(), COPIES.map(|copy| format!("{copy} missing-header")));
        assert_eq!((report.total("files"), report.total("remaining")), (1, 2));
    });
}

#[test]
fn another_volumes_header_neither_mounts_nor_wins_by_one_file() {
    as_root(|shell| {
        let fixture =
            Fixture::new(shell, |view| ["a", "b", "c"].iter().for_each(|name| put(view, name, "text")));
        let twin = Fixture::at(shell, "twin", "", |view| put(view, "stray", "text"));
        let sound = shell.read("lower/cryptfs.toml");
        fs::copy(twin.stored("stray"), fixture.lower().join(twin.stored("stray").file_name().unwrap()))
            .unwrap();
        shell.write("lower/cryptfs.toml", shell.read("twin/cryptfs.toml"));
        shell.run("mount lower view").fails(1, &["does not belong", "check --repair"]);
        assert_eq!(fixture.repair("").findings(), ["cryptfs.toml damaged-header restore"]);
        assert_eq!(COPIES.map(|copy| shell.read(&format!("lower/{copy}"))), [&*sound; 2]);
    });
}

#[test]
fn a_key_that_opens_nothing_does_not_pass() {
    as_root(|shell| {
        let fixture = Fixture::new(shell, |view| put(view, "note", "text"));
        shell.ok("init twin --kdf-cost low");
        COPIES.iter().for_each(|copy| shell.write(format!("lower/{copy}"), shell.read("twin/cryptfs.toml")));
        assert_eq!(fixture.check("", 1).findings(), [". nothing-opens"]);
    });
}

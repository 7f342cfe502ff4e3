//! A user's records, and the temporary files that a killed run leaves for a later one.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use serde_json::{Value, json};
use test_support::{Shell, chmod, names_in};

use super::{VOLUME_ID, os_string, with_volume};

fn records_path(shell: &Shell) -> PathBuf {
    shell.sandbox.home().join(".local/state/cryptfs/volumes.json")
}

fn records(shell: &Shell) -> Value {
    serde_json::from_slice(&fs::read(records_path(shell)).unwrap()).unwrap()
}

#[test]
fn a_mount_adds_its_place_and_view_to_the_records_and_keeps_the_rest() {
    with_volume(|shell| {
        let mut expected: Value = serde_json::from_str(&shell.read("state/cryptfs/volumes.json")).unwrap();
        shell.write(records_path(shell), expected.to_string());
        shell.ok("mount volume view");
        let header = shell.path("volume/cryptfs.toml").into_os_string().into_string().unwrap();
        expected["places"][&header] = json!({ "volumes": [VOLUME_ID], "excused_key": null });
        expected["views"][&header] = json!({
            "dir": os_string(shell.path("volume")), "volume": VOLUME_ID, "view": os_string(shell.path("view")),
        });
        assert_eq!(records(shell), expected);
        assert_eq!(names_in(&records_path(shell).with_file_name("")), ["volumes.json"]);
        assert_eq!(fs::metadata(records_path(shell)).unwrap().mode() & 0o777, 0o600);
    });
}

#[test]
fn a_change_of_the_header_removes_the_temporary_copies_of_it() {
    with_volume(|shell| {
        let left = ["volume/cryptfs.toml.0123abcd.tmp", "volume/cryptfs.toml.spare.89abcdef.tmp"];
        left.iter().for_each(|name| shell.write(name, shell.read("volume/cryptfs.toml")));
        assert_eq!(shell.run("key remove volume --label accents").code, Some(0));
        assert_eq!(left.map(|name| shell.path(name).exists()), [false; 2]);
    });
}

#[test]
fn a_repair_clears_up_after_one_that_was_killed() {
    with_volume(|shell| {
        // The names in `cryptfs.damaged` begin as the key's fingerprint does.
        shell.write("volume/cryptfs.damaged/9bee9fc7.copying/stored", "half a copy");
        shell.write("volume/cryptfs.damaged/9bee9fc7-1234.mending/stored", "an original");
        shell.write("volume/cryptfs.toml.spare.repair.tmp", "half a header");
        fs::remove_file(shell.path("volume/cryptfs.toml.spare")).unwrap();
        let repaired = shell.run("check volume --repair");
        assert!(!shell.path("volume/cryptfs.toml.spare.repair.tmp").exists(), "{repaired:#?}");
        let kept = names_in(&shell.path("volume/cryptfs.damaged"));
        assert!(kept.len() == 1 && kept[0].starts_with("9bee9fc7-") && !kept[0].contains('.'), "{kept:?}");
        assert_eq!(shell.read(&format!("volume/cryptfs.damaged/{}/stored", kept[0])), "an original");
    });
}

#[test]
fn an_export_finishes_one_that_was_killed() {
    with_volume(|shell| {
        // A folder has this mode until all that it holds has been copied.
        shell.write("copy/sizes/._cryptfs-copy-0123456789abcdef", "half a copy");
        chmod(shell.path("copy/sizes"), 0o1700);
        shell.ok("export volume copy");
        assert!(!shell.path("copy/sizes/._cryptfs-copy-0123456789abcdef").exists());
        let [copy, clear] =
            ["copy/sizes", "clear/sizes"].map(|it| fs::metadata(shell.path(it)).unwrap().mode());
        assert_eq!(copy, clear);
    });
}

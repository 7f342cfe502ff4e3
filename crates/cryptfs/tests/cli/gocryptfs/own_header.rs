//! A header or config that is kept inside the lower folder, under a name of its owner's choice.

use std::fs;
use std::os::unix::fs::symlink;

use test_support::{Shell, as_root};

use super::{CONFIG, MOUNT, assert_writable, make, master_key, samples};

const PLACES: [&str; 3] = ["lower/vault.conf", "lower/-x", "lower/keys/deep/gocryptfs.conf"];

fn move_config(shell: &Shell, to: &str) {
    shell.write(to, shell.read(CONFIG));
    fs::remove_file(shell.path(CONFIG)).unwrap();
}

#[test]
fn no_writable_view_shows_the_config_in_use() {
    as_root(|shell| {
        for place in PLACES {
            let (_, volume) = make(shell, "lower", "-plaintextnames", samples);
            move_config(shell, place);
            let line = format!("{MOUNT} --header {place}");
            shell.refuses(&line, &["delete the config", "-o ro"]);
            shell
                .run_with(&format!("{line} --recovery-key"), master_key(&volume))
                .fails(1, &["delete the config"]);
            shell.ok(&format!("{line} -o ro"));
            shell.ok("unmount view");
            shell.ok(&format!("check lower --header {place}"));

            symlink(shell.path(place), shell.path(CONFIG)).unwrap();
            shell.refuses(MOUNT, &["delete the config"]);
        }
        make(shell, "lower", "-plaintextnames", samples);
        assert_writable(shell, shell.run(&format!("{MOUNT} --header {CONFIG}")));
    });
}

#[test]
fn it_is_not_called_an_unencrypted_file_in_either_format() {
    as_root(|shell| {
        let assert_unwarned = |place: &str| {
            shell.ok(&format!("{MOUNT} -o ro --header {place}"));
            assert_eq!(shell.status("view")["warnings"], serde_json::json!([]));
            shell.write("lower/letter.txt", "clear");
            assert!(shell.ok("status view").contains("unencrypted files: letter.txt\n"));
            shell.ok("unmount view");
        };
        for place in PLACES {
            make(shell, "lower", "", samples);
            move_config(shell, place);
            assert_unwarned(place);

            fs::remove_dir_all(shell.path("lower")).unwrap();
            shell.ok("init lower --kdf-cost low");
            for (from, suffix) in [("lower/cryptfs.toml", ""), ("lower/cryptfs.toml.spare", ".spare")] {
                shell.write(format!("{place}{suffix}"), shell.read(from));
                fs::remove_file(shell.path(from)).unwrap();
            }
            assert_unwarned(place);
        }
    });
}

//! `rescue/read_volume.py`, which was written from the specification alone.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use test_support::{Outcome, Shell, flip};

use super::with_each_volume;
use crate::offline::sample::{attributes, everything_in, stored};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../rescue/read_volume.py");
const FOREIGN: &str = "not of this key";

pub(super) fn read(shell: &Shell, secret: &str, to: &str) -> Outcome {
    let mut command = shell.sandbox.command(test_support::suite("rescue/bin/python"));
    command.args(["-B", SCRIPT]).args([shell.path("volume"), shell.path(to)]).env("LC_ALL", "C.UTF-8");
    Outcome::of(command.stdin(File::open(shell.path("keys").join(secret)).unwrap()))
}

/// All that the reader means to keep: no owners, ACLs, set-ID bits or hard links.
fn kept(top: &Path) -> BTreeMap<PathBuf, impl PartialEq + use<>> {
    let facts = |path: PathBuf| {
        let status = fs::symlink_metadata(&path).unwrap();
        let contents = status.is_file().then(|| fs::read(&path).unwrap());
        let mut attributes = attributes(&path);
        attributes.retain(|name, _| name.starts_with(b"user."));
        let (mode, time) = (status.mode() & !0o6000, status.modified().unwrap());
        let facts = (mode, time, status.rdev(), contents, fs::read_link(&path).ok(), attributes);
        (path.strip_prefix(top).unwrap().to_owned(), facts)
    };
    everything_in(top).into_iter().skip(1).map(facts).collect()
}

#[track_caller]
pub(super) fn assert_kept(shell: &Shell, found: &str, expected: &str) {
    let (found, expected) = (kept(&shell.path(found)), kept(&shell.path(expected)));
    assert_eq!(Vec::from_iter(found.keys()), Vec::from_iter(expected.keys()));
    assert_eq!(expected.iter().find(|(path, facts)| found[*path] != **facts).map(|it| it.0), None);
}

#[test]
fn it_decrypts_the_frozen_volumes() {
    with_each_volume(|shell| {
        // The key in groups, as it might be copied from paper.
        let key = shell.read("keys/recovery").to_lowercase();
        let groups = Vec::from_iter(key.as_bytes().chunks(8).map(|group| group.to_vec()));
        let lines = Vec::from_iter(groups.chunks(3).map(|line| line.join(&b'-')));
        shell.write("keys/grouped", lines.join(&b" \r\n"[..]));
        for secret in ["accents", "recovery", "grouped"] {
            let outcome = read(shell, secret, secret);
            // It cannot tell the four names of the further key, and the late one, from damaged ones.
            assert_eq!(
                outcome.stderr.lines().filter(|line| line.contains(FOREIGN)).count(),
                5,
                "{outcome:#?}"
            );
            assert_eq!(outcome.stderr.lines().count(), 5, "{outcome:#?}");
            assert_kept(shell, secret, "clear");
        }
        read(shell, "recovery-crashed", "after-crash");
        assert_kept(shell, "after-crash", "crashed");
    });
}

#[test]
fn it_reads_what_this_build_writes_and_names_damage() {
    with_each_volume(|shell| {
        fs::remove_dir_all(shell.path("volume")).unwrap();
        let header = shell.read("first-header.toml");
        let cipher = if header.contains("aegis-256") { "aegis-256" } else { "xchacha20-poly1305" };
        shell.ok(&format!("init volume --kdf-cost low --cipher {cipher}"));
        shell.ok("import volume clear");
        read(shell, "passphrase", "whole").quiet_success();
        assert_kept(shell, "whole", "clear");

        let folder = stored(shell, "volume", "merged");
        let cut = shell.path("volume").join(&folder.file_name().unwrap().to_str().unwrap()[..31]);
        fs::rename(&folder, &cut).unwrap();
        let outcome = read(shell, "passphrase", "incomplete");
        assert!(outcome.code == Some(1) && outcome.stderr.contains("name is damaged"), "{outcome:#?}");
        fs::rename(cut, folder).unwrap();

        let refused = read(shell, "accents", "refused");
        assert!(refused.code == Some(1) && !shell.path("refused").exists(), "{refused:#?}");

        flip(&stored(shell, "volume", "sizes/9000"), 5000);
        let outcome = read(shell, "passphrase", "damaged");
        assert!(outcome.code == Some(1) && outcome.stderr.contains("page 1 is damaged"), "{outcome:#?}");
        let mut expected = shell.read("clear/sizes/9000");
        expected.replace_range(4048..8096, &"\0".repeat(4048));
        assert_eq!(shell.read("damaged/sizes/9000"), expected);
    });
}

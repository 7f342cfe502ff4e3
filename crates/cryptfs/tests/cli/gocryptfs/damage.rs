//! What `cryptfs check` finds, which is all that `gocryptfs -fsck` does.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use test_support::{Run, as_root, noise};

use super::{gocryptfs, long_name, make, samples, set_attribute};
use crate::check::lab::{Lab, Report, misspell, put};

const HEADER: usize = 18;
const BLOCK: usize = 4128;
const BLOCKS: &str = "folder/blocks";

fn side_file(lab: &Lab) -> PathBuf {
    format!("{}.name", lab.stored(long_name()).display()).into()
}

fn cut(lab: &Lab, len: usize) {
    lab.edit(BLOCKS, |bytes| bytes.truncate(len));
}

fn flip(lab: &Lab, at: usize) {
    lab.edit(BLOCKS, |bytes| bytes[at] ^= 1);
}

fn attribute_name(path: &Path) -> String {
    let mut list = [0; 256];
    let len = rustix::fs::listxattr(path, &mut list[..]).unwrap();
    let names = str::from_utf8(&list[..len]).unwrap().split('\0');
    names.into_iter().find(|name| name.starts_with("user.gocryptfs.")).unwrap().into()
}

/// The finding, and the damage that causes it.
type Case = (&'static str, fn(&Lab));

/// Does each damage to a sound volume, and compares the verdict with that of gocryptfs.
fn assert_found(cases: &[Case]) {
    as_root(|shell| {
        let (lab, _) = make(shell, "lower", "", samples);
        shell.program("cp -a lower sound").succeeds();
        for (expected, damage) in cases {
            damage(&lab);
            assert_eq!(shell.unchanged_by(|| lab.check("", 26)).findings(), [*expected]);
            let mut fsck = gocryptfs(shell, "-q -fsck lower -passfile");
            let fsck =
                fsck.arg(shell.sandbox.passphrase_file()).env("TMPDIR", shell.path("")).output().unwrap();
            // It sees an empty file there, and the kernel need not ask it to read.
            let may_miss =
                ["folder/blocks unclear-ending", "folder/blocks damaged-file-header"].contains(expected);
            assert!(fsck.status.code() == Some(26) || may_miss, "{expected}: {fsck:?}");
            fs::remove_dir_all(lab.lower()).unwrap();
            shell.program("cp -a sound lower").succeeds();
        }
    });
}

#[test]
fn in_contents() {
    assert_found(&[
        ("folder/blocks damaged-page 4096+4096", |lab| flip(lab, HEADER + BLOCK + 100)),
        ("folder/blocks damaged-page 0+20000", |lab| flip(lab, 5)),
        ("folder/blocks damaged-page 0+8192", |lab| {
            lab.edit(BLOCKS, |bytes| bytes[HEADER..][..2 * BLOCK].rotate_left(BLOCK));
        }),
        ("folder/blocks damaged-page 4096+68", |lab| cut(lab, HEADER + BLOCK + 100)),
        ("folder/blocks damaged-page 16384+3616", |lab| {
            lab.edit(BLOCKS, |bytes| bytes[HEADER + 4 * BLOCK..].fill(0));
        }),
        ("folder/blocks cut-short 4096+1", |lab| cut(lab, HEADER + BLOCK + 32)),
        ("folder/blocks damaged-file-header", |lab| flip(lab, 1)),
        ("folder/blocks damaged-file-header", |lab| cut(lab, HEADER - 1)),
        ("folder/blocks unclear-ending", |lab| cut(lab, HEADER)),
    ]);
}

#[test]
fn in_names_links_and_attributes() {
    assert_found(&[
        ("? damaged-name", |lab| fs::rename(lab.stored("note"), lab.lower().join("A".repeat(21))).unwrap()),
        ("folder/? damaged-name", |lab| put(lab.stored("folder"), "A".repeat(22), "")),
        ("? missing-side-file", |lab| fs::remove_file(side_file(lab)).unwrap()),
        ("? damaged-side-file", |lab| fs::write(side_file(lab), "A".repeat(278)).unwrap()),
        ("? missing-side-file", |lab| drop(misspell(lab.stored(long_name()), &[30]))),
        ("folder missing-folder-iv", |lab| {
            fs::remove_file(lab.stored("folder").join("gocryptfs.diriv")).unwrap()
        }),
        ("folder damaged-folder-iv", |lab| put(lab.stored("folder"), "gocryptfs.diriv", [0; 16])),
        (". damaged-folder-iv", |lab| put(&lab.lower(), "gocryptfs.diriv", [1; 17])),
        ("link damaged-link", |lab| {
            fs::remove_file(lab.stored("link")).unwrap();
            symlink("A".repeat(60), lab.stored("link")).unwrap();
        }),
        ("note damaged-attribute", |lab| {
            set_attribute(lab.stored("note"), &attribute_name(lab.stored("note")), &[1; 40])
        }),
        ("folder damaged-attribute", |lab| set_attribute(lab.stored("folder"), "user.gocryptfs.x", b"")),
    ]);
}

#[test]
fn under_a_lost_name_and_across_the_parts_of_a_large_file() {
    as_root(|shell| {
        let (lab, _) = make(shell, "lower", "", |view| {
            samples(view);
            put(view, "large", noise(3, 9 << 20));
            fs::hard_link(view.join("large"), view.join("folder/large")).unwrap();
            File::options().write(true).open(view.join("large")).unwrap().set_len(1 << 30).unwrap();
        });
        lab.overwrite("large", HEADER + 2048 * BLOCK - 20, &[7; 40]);
        flip(&lab, HEADER);
        fs::remove_file(lab.stored("folder").join("gocryptfs.diriv")).unwrap();

        let findings = lab.check("", 26).findings();
        assert_eq!(findings.len(), 3, "{findings:?}");
        for ending in
            ["folder missing-folder-iv", "folder/? damaged-page 0+4096", " damaged-page 8384512+8192"]
        {
            assert!(findings.iter().any(|finding| finding.ends_with(ending)), "{findings:?}");
        }
        let text = shell.run("check lower");
        text.fails(26, &["found 3 faults", "backup"]);
        assert!(text.stdout.contains("repair: none") && !text.stderr.contains("--repair"), "{text:?}");
    });
}

/// The failing storage is the view of a native volume, with a damaged page.
#[test]
fn where_the_storage_fails_only_those_blocks_are_lost() {
    as_root(|shell| {
        let (lab, _) = make(shell, "lower", "-plaintextnames", |view| put(view, BLOCKS, noise(1, 60 * 4096)));
        flip(&lab, HEADER + 20 * BLOCK);
        let outer = Lab::at(shell, "outer", "", |_| drop(shell.program("cp -a lower view").succeeds()));
        outer.edit(&format!("lower/{BLOCKS}"), |bytes| bytes[10 * 4096 + 50] ^= 1);
        let report = outer.view(|_| Report::of(shell.run("check view/lower --json"), 26));
        let expected = ["folder/blocks unreadable-page 32768+12288", "folder/blocks damaged-page 81920+4096"];
        assert_eq!(report.findings(), expected);
    });
}

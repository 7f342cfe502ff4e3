//! What `cryptfs check` finds, which is all that `gocryptfs -fsck` does.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use test_support::{Run, as_root, noise};

use super::{gocryptfs, long_name, make, samples, set_attribute};
use crate::check::fixture::{Fixture, Report, misspell, put};

const HEADER: usize = 18;
const BLOCK: usize = 4128;
const BLOCKS: &str = "folder/blocks";

fn side_file(fixture: &Fixture) -> PathBuf {
    format!("{}.name", fixture.stored(long_name()).display()).into()
}

fn cut(fixture: &Fixture, len: usize) {
    fixture.edit(BLOCKS, |bytes| bytes.truncate(len));
}

fn flip(fixture: &Fixture, at: usize) {
    fixture.edit(BLOCKS, |bytes| bytes[at] ^= 1);
}

fn attribute_name(path: &Path) -> String {
    let mut list = [0; 256];
    let len = rustix::fs::listxattr(path, &mut list[..]).unwrap();
    let names = str::from_utf8(&list[..len]).unwrap().split('\0');
    names.into_iter().find(|name| name.starts_with("user.gocryptfs.")).unwrap().into()
}

/// The finding, and the damage that causes it.
type Case = (&'static str, fn(&Fixture));

/// Does each damage to a sound volume, and compares the verdict with that of gocryptfs.
fn assert_found(cases: &[Case]) {
    as_root(|shell| {
        let (fixture, _) = make(shell, "lower", "", samples);
        shell.program("cp -a lower sound").succeeds();
        for (expected, damage) in cases {
            damage(&fixture);
            assert_eq!(shell.unchanged_by(|| fixture.check("", 26)).findings(), [*expected]);
            let mut fsck = gocryptfs(shell, "-q -fsck lower -passfile");
            let fsck =
                fsck.arg(shell.sandbox.passphrase_file()).env("TMPDIR", shell.path("")).output().unwrap();
            // gocryptfs reports a size of 0 there, so the kernel need not send it a READ.
            let may_miss =
                ["folder/blocks unclear-ending", "folder/blocks damaged-file-header"].contains(expected);
            assert!(fsck.status.code() == Some(26) || may_miss, "{expected}: {fsck:?}");
            fs::remove_dir_all(fixture.lower()).unwrap();
            shell.program("cp -a sound lower").succeeds();
        }
    });
}

#[test]
fn in_contents() {
    assert_found(&[
        ("folder/blocks damaged-page 4096+4096", |fixture| flip(fixture, HEADER + BLOCK + 100)),
        ("folder/blocks damaged-page 0+20000", |fixture| flip(fixture, 5)),
        ("folder/blocks damaged-page 0+8192", |fixture| {
            fixture.edit(BLOCKS, |bytes| bytes[HEADER..][..2 * BLOCK].rotate_left(BLOCK));
        }),
        ("folder/blocks damaged-page 4096+68", |fixture| cut(fixture, HEADER + BLOCK + 100)),
        ("folder/blocks damaged-page 16384+3616", |fixture| {
            fixture.edit(BLOCKS, |bytes| bytes[HEADER + 4 * BLOCK..].fill(0));
        }),
        ("folder/blocks cut-short 4096+1", |fixture| cut(fixture, HEADER + BLOCK + 32)),
        ("folder/blocks damaged-file-header", |fixture| flip(fixture, 1)),
        ("folder/blocks damaged-file-header", |fixture| cut(fixture, HEADER - 1)),
        ("folder/blocks unclear-ending", |fixture| cut(fixture, HEADER)),
    ]);
}

#[test]
fn in_names_links_and_attributes() {
    assert_found(&[
        ("? damaged-name", |fixture| {
            fs::rename(fixture.stored("note"), fixture.lower().join("A".repeat(21))).unwrap()
        }),
        ("folder/? damaged-name", |fixture| {
            // Only the padding tells a name that does not decrypt, so one in 256 passes for sound.
            let planted = |letter: &str| fixture.stored("folder").join(letter.repeat(21) + "A");
            for letter in ["A", "B", "C", "D"] {
                fs::write(planted(letter), "").unwrap();
                if fixture.view(|view| fs::read_dir(view.join("folder")).unwrap().count()) == 1 {
                    break;
                }
                fs::remove_file(planted(letter)).unwrap();
            }
        }),
        ("? missing-side-file", |fixture| fs::remove_file(side_file(fixture)).unwrap()),
        ("? damaged-side-file", |fixture| fs::write(side_file(fixture), "A".repeat(278)).unwrap()),
        ("? missing-side-file", |fixture| drop(misspell(fixture.stored(long_name()), &[30]))),
        ("folder missing-folder-iv", |fixture| {
            fs::remove_file(fixture.stored("folder").join("gocryptfs.diriv")).unwrap()
        }),
        ("folder damaged-folder-iv", |fixture| put(fixture.stored("folder"), "gocryptfs.diriv", [0; 16])),
        (". damaged-folder-iv", |fixture| put(&fixture.lower(), "gocryptfs.diriv", [1; 17])),
        ("link damaged-link", |fixture| {
            fs::remove_file(fixture.stored("link")).unwrap();
            symlink("A".repeat(60), fixture.stored("link")).unwrap();
        }),
        ("note damaged-attribute", |fixture| {
            set_attribute(fixture.stored("note"), &attribute_name(fixture.stored("note")), &[1; 40])
        }),
        ("folder damaged-attribute", |fixture| {
            set_attribute(fixture.stored("folder"), "user.gocryptfs.x", b"")
        }),
    ]);
}

#[test]
fn under_a_lost_name_and_across_the_parts_of_a_large_file() {
    as_root(|shell| {
        let (fixture, _) = make(shell, "lower", "", |view| {
            samples(view);
            put(view, "large", noise(3, 9 << 20));
            fs::hard_link(view.join("large"), view.join("folder/large")).unwrap();
            File::options().write(true).open(view.join("large")).unwrap().set_len(1 << 30).unwrap();
        });
        fixture.overwrite("large", HEADER + 2048 * BLOCK - 20, &[7; 40]);
        flip(&fixture, HEADER);
        fs::remove_file(fixture.stored("folder").join("gocryptfs.diriv")).unwrap();

        let findings = fixture.check("", 26).findings();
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
        let (fixture, _) =
            make(shell, "lower", "-plaintextnames", |view| put(view, BLOCKS, noise(1, 60 * 4096)));
        flip(&fixture, HEADER + 20 * BLOCK);
        let outer = Fixture::at(shell, "outer", "", |_| drop(shell.program("cp -a lower view").succeeds()));
        outer.edit(&format!("lower/{BLOCKS}"), |bytes| bytes[10 * 4096 + 50] ^= 1);
        let report = outer.view(|_| Report::of(shell.run("check view/lower --json"), 26));
        let expected = ["folder/blocks unreadable-page 32768+12288", "folder/blocks damaged-page 81920+4096"];
        assert_eq!(report.findings(), expected);
    });
}

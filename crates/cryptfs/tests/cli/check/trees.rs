//! Trees and files of awkward shapes.

use std::fs::{self, File, FileTimes};
use std::os::unix::fs::{FileExt, MetadataExt, symlink};
use std::time::UNIX_EPOCH;

use rustix::fs::{CWD, Mode, OFlags, mkdirat, mkfifoat, openat, renameat};
use rustix::process::{Resource, Rlimit, setrlimit};
use test_support::{as_root, chmod, descendants, noise};

use super::fixture::{Fixture, KEPT, PAGE, PAYLOAD, put, without};

#[test]
fn a_tree_deeper_than_any_path_is_checked_and_repaired_with_few_descriptors() {
    const DEPTH: u64 = 1500;
    as_root(|shell| {
        shell.sandbox.tmpfs(shell.path("disk"), 64);
        let fixture = Fixture::at(shell, "disk/lower", "", |view| {
            ["d/a", "d/b", "d/c", "f"].iter().for_each(|it| put(view, it, "x"))
        });
        let name = |clear| fixture.stored(clear).file_name().unwrap();
        let open = |dir: &File, name, flags| File::from(openat(dir, name, flags, Mode::RWXU).unwrap());
        // A stored name opens in any folder. The files make the walk come back to every level.
        let mut dir = File::open(fixture.stored("d")).unwrap();
        for _ in 1..DEPTH {
            mkdirat(&dir, name("d"), Mode::RWXU).unwrap();
            dir = open(&dir, name("d"), OFlags::RDONLY);
            for file in ["d/a", "d/b", "d/c"] {
                open(&dir, name(file), OFlags::CREATE);
            }
        }
        fixture.edit("f", |it| it.truncate(PAGE));
        renameat(CWD, fixture.stored("f"), &dir, name("f")).unwrap();

        setrlimit(Resource::Nofile, Rlimit { current: Some(400), maximum: Some(400) }).unwrap();
        let report = fixture.repair("");
        let (notes, faults): (Vec<_>, Vec<_>) =
            report.findings().into_iter().partition(|it| it.ends_with("long-path"));
        assert_eq!(faults, [format!("{}f unclear-ending 1+4047 resize", "d/".repeat(DEPTH as usize))]);
        assert_eq!(notes.len(), 2);
        assert_eq!((report.total("folders"), report.total("files")), (DEPTH, 3 * DEPTH + 1));
    });
}

#[test]
fn a_large_file_is_read_in_parts_and_its_damage_is_one_range() {
    as_root(|shell| {
        let contents = noise(1, 5000 * PAYLOAD);
        let fixture = Fixture::new(shell, |view| put(view, "large", &contents));
        fixture.overwrite("large", 2040 * PAGE, &[5; 20 * PAGE]);
        let report = fixture.repair("");
        assert_eq!(
            report.findings(),
            [format!("large damaged-page {}+{} zero", 2040 * PAYLOAD, 20 * PAYLOAD)]
        );
        assert_eq!(report.total("bytes"), 5000 * PAGE as u64);
        assert!(fixture.shown()["large"] == without(contents, &Vec::from_iter(2040..2060)));
    });
}

#[test]
fn holes_are_neither_read_nor_copied() {
    const MIDDLE: usize = 1 << 27;
    as_root(|shell| {
        let fixture = Fixture::new(shell, |view| {
            let file = File::create(view.join("huge")).unwrap();
            file.write_all_at(b"middle", (MIDDLE * PAYLOAD) as u64).unwrap();
            file.write_all_at(b"end", 1 << 40).unwrap();
        });
        fixture.overwrite("huge", MIDDLE * PAGE + 40, b"damage");
        let report = fixture.repair("");
        assert_eq!(report.findings(), [format!("huge damaged-page {}+4048 zero", MIDDLE * PAYLOAD)]);
        assert!(report.total("bytes") < 1 << 20 && report.total("zero_pages") > 1 << 28);
        let copy = descendants(&fixture.lower().join(KEPT))[1].metadata().unwrap();
        assert!(copy.len() > 1 << 40 && copy.blocks() < 1000);
    });
}

#[test]
fn what_an_ordinary_user_cannot_read_is_reported_as_not_checked() {
    as_root(|root| {
        root.as_user(|shell| {
            let fixture = Fixture::new(shell, |view| {
                ["a", "b", "c/inner", "d", "e/one", "e/two"].iter().for_each(|it| put(view, it, "x"))
            });
            for (name, mode) in [("a", 0o200), ("b", 0), ("c", 0o300), ("e", 0o400)] {
                chmod(fixture.stored(name), mode);
            }
            shell.run("check lower").fails(1, &["not all of"]);
            assert_eq!(fixture.check("", 1).findings(), ["a error", "b error", "c error", "e error"]);
            fixture.edit("d", |it| it[50] ^= 1);
            fixture.check("", 26);
            assert_eq!(fixture.check("--repair", 1).total("remaining"), 0);
        });
    });
}

#[test]
fn links_are_not_followed_pipes_not_opened_and_access_times_stay() {
    as_root(|shell| {
        let fixture = Fixture::new(shell, |view| {
            ["folder/file", "swapped/file"].iter().for_each(|it| put(view, it, "text"));
            mkfifoat(CWD, view.join("pipe"), Mode::RWXU).unwrap();
        });
        fixture.edit("swapped/file", |it| it[50] ^= 1);
        fs::rename(fixture.stored("swapped"), shell.path("outside")).unwrap();
        symlink(shell.path("outside"), fixture.stored("swapped")).unwrap();
        let watched = [
            fixture.lower(),
            fixture.lower().join("cryptfs.toml"),
            fixture.stored("folder").into(),
            fixture.stored("folder/file").into(),
        ];
        for path in &watched {
            File::open(path).unwrap().set_times(FileTimes::new().set_accessed(UNIX_EPOCH)).unwrap();
        }
        assert_eq!(fixture.check("", 26).findings(), ["swapped damaged-link replace-link"]);
        assert_eq!(watched.map(|path| path.metadata().unwrap().atime()), [0; 4]);
    });
}

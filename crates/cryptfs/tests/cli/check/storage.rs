//! Storage that is full, read-only or failing.

use std::fs::{self, File};
use std::io::Write;

use test_support::{Run, as_both, as_root, chmod, noise};

use super::fixture::{Fixture, PAGE, PAYLOAD, put, tree, without};

#[test]
fn on_a_full_disk_nothing_is_changed_and_a_later_repair_finishes() {
    as_root(|shell| {
        shell.sandbox.ext4("root/disk", 8);
        let contents = noise(1, 100 * PAYLOAD);
        let fixture = Fixture::at(shell, "disk/lower", "", |view| put(view, "file", &contents));
        fixture.edit("file", |it| it[PAGE + 50] ^= 1);
        shell.write("disk/lower/cryptfs.toml", "damaged");
        shell.write("disk/little", [1; 40 * PAGE]);
        let mut filler = File::create(shell.path("disk/filler")).unwrap();
        for size in [64 * PAGE, PAGE] {
            while filler.write_all(&vec![1; size]).and_then(|()| filler.sync_all()).is_ok() {}
        }
        drop(filler);

        let before = tree(&fixture.lower());
        assert_eq!(fixture.check("--repair", 26).repairs(), ["cryptfs.toml failed", "file failed"]);
        assert!(tree(&fixture.lower()) == before);

        // Enough for the header, but not for a copy of the file.
        fs::remove_file(shell.path("disk/little")).unwrap();
        let outcome = shell.run("check disk/lower --repair");
        outcome.fails(26, &["1 fault", "could not be repaired"]);
        assert!(outcome.stdout.contains("left as it is") && fixture.kept() == [b"damaged"], "{outcome:?}");

        fs::remove_file(shell.path("disk/filler")).unwrap();
        fixture.repair("");
        assert!(fixture.shown()["file"] == without(contents, &[1]) && fixture.kept().len() == 2);
    });
}

#[test]
fn with_reflinks_the_kept_original_takes_next_to_no_room() {
    as_root(|shell| {
        let disk = File::open(shell.sandbox.btrfs("root/disk", 128)).unwrap();
        let fixture = Fixture::at(shell, "disk/lower", "", |view| put(view, "file", noise(1, 8 << 20)));
        let original = fixture.edit("file", |it| it[PAGE + 50] ^= 1);
        let free = || {
            rustix::fs::syncfs(&disk).unwrap();
            rustix::fs::fstatvfs(&disk).map(|it| it.f_bfree * it.f_frsize).unwrap()
        };
        let before = free();
        fixture.repair("");
        assert!(free() + (4 << 20) > before && fixture.kept() == [original]);
    });
}

#[test]
fn read_only_storage_is_checked_and_not_repaired() {
    as_root(|shell| {
        shell.sandbox.tmpfs(shell.path("disk"), 8);
        let fixture = Fixture::at(shell, "disk/lower", "", |view| put(view, "file", "text"));
        fixture.edit("file", |it| it[50] ^= 1);
        shell.program("mount -o remount,ro disk").succeeds();
        assert_eq!(fixture.check("", 26).findings(), ["file damaged-page 0+4 zero"]);
        assert_eq!(
            fixture.check("--repair", 26).0["repairs"][0]["message"],
            "not repaired: Read-only file system"
        );
    });
}

/// The failing storage is the view of another volume, with a damaged page.
#[test]
fn a_page_that_the_storage_cannot_read_is_the_fault_and_is_not_written_over() {
    as_root(|shell| {
        let fixture = Fixture::new(shell, |view| put(view, "file", noise(1, 60 * PAYLOAD)));
        let damaged = fixture.edit("file", |it| it[50 * PAGE + 50] ^= 1);
        let outer = Fixture::at(shell, "outer", "", |view| {
            shell.program("cp -a lower").arg(view).succeeds();
        });
        let stored = fixture.stored("file").strip_prefix(shell.path("")).unwrap().to_str().unwrap();
        let failing = outer.edit(stored, |it| it[10 * PAGE + 50] ^= 1);
        outer.view(|view| {
            let report = super::fixture::Report::of(shell.run("check view/lower --json --repair"), 26);
            assert_eq!(
                report.findings(),
                ["file unreadable-page 36432+8096", "file damaged-page 202400+4048"]
            );
            assert_eq!(view.join(stored).metadata().unwrap().len(), damaged.len() as u64);
        });
        assert!(fs::read(outer.stored(stored)).unwrap() == failing);
    });
}

#[test]
fn a_root_that_its_owner_cannot_list_gets_an_intent_log() {
    as_both(|shell| {
        let fixture = Fixture::new(shell, |_| {});
        fixture.view(|view| {
            chmod(view, 0o300);
            // The log stays while a file is open for writing.
            let mut file = File::create(view.join("file")).unwrap();
            file.write_all(b"text").and_then(|()| file.sync_all()).unwrap();
            chmod(view, 0o700);
            let mut names = fs::read_dir(fixture.lower()).unwrap().map(|it| it.unwrap().file_name());
            assert!(names.any(|name| name.to_str().unwrap().starts_with(cryptfs_format::intent::PREFIX)));
        });
    });
}

//! What a mirror carries over, and what it leaves alone.

use rustix::fs::{XattrFlags, removexattr, setxattr};
use test_support::noise;

use super::super::moves::paused_after;
use super::*;

#[test]
fn a_run_reads_and_touches_only_what_has_changed() {
    with_volume(|shell| {
        rich(shell, "clear");
        shell.ok(MIRROR);
        assert_eq!(untouched_by(shell, || read_by_mirror(shell)), [].into());

        let before = stamps(shell);
        shell.write("clear/many/1/8", "9");
        assert_eq!(read_by_mirror(shell), ["8".into()].into());
        let touched = stamps(shell).into_iter().filter(|(path, stamp)| before[path] != *stamp).map(|it| it.0);
        assert_eq!(Vec::from_iter(touched), ["many/1", "many/1/8"].map(|it| stored(shell, "disk/dir", it)));
        assert_mirrored(shell);

        sh(shell, "chmod u+w clear/sizes; rm -r clear/sizes clear/long-*");
        shell.ok(MIRROR);
        assert_mirrored(shell);
        assert!(!stamps(shell).keys().any(|path| path.extension().is_some_and(|it| it == "name")));
    });
}

#[test]
fn changes_that_keep_the_size_and_the_mtime_are_found() {
    with_volume(|shell| {
        sh(
            shell,
            "mkdir -p clear/d; cd clear; for f in text mode marked one two a; do echo x >$f; done; ln a b",
        );
        let mark =
            |name, value: &str| setxattr(shell.path(name), "user.a", value.as_bytes(), XattrFlags::empty());
        ["clear/marked", "clear/d"].into_iter().for_each(|name| mark(name, "old").unwrap());
        let backdate = "touch -d @1234567890 clear/*";
        sh(shell, backdate);
        shell.ok(MIRROR);
        sh(shell, "cd clear; echo y >text; chmod 400 mode; ln -f one two; rm a; echo x >a; echo z >b");
        sh(shell, backdate);
        ["clear/marked", "clear/d"]
            .into_iter()
            .for_each(|name| removexattr(shell.path(name), "user.a").unwrap());
        mark("clear/one", "new").unwrap();
        let inode = || stored(shell, "disk/dir", "mode").metadata().unwrap().ino();
        let before = inode();
        shell.ok(MIRROR);
        assert_mirrored(shell);
        assert_eq!(inode(), before);
        assert_eq!(untouched_by(shell, || read_by_mirror(shell)), [].into());
    });
}

#[test]
fn a_dry_run_lists_the_changes_and_writes_nothing() {
    with_volume(|shell| {
        sh(shell, "mkdir -p clear/gone clear/kind; cd clear; touch same edited gone/a kind/b");
        let line = &format!("{MIRROR} --into x/y");
        let dry_run = || {
            let text = untouched_by(shell, || shell.ok(&format!("{line} --dry-run")));
            let mut lines = Vec::from_iter(text.lines().map(str::to_owned));
            lines.sort();
            lines.join("|")
        };
        assert_eq!(
            dry_run(),
            "add    edited|add    gone/|add    gone/a|add    kind/|add    kind/b|add    same"
        );
        shell.ok(line);
        assert_eq!(dry_run(), "");
        sh(shell, "cd clear; rm -r gone kind; echo >edited; touch kind 'new\nline'");
        assert_eq!(
            dry_run(),
            "add    kind|add    new\\nline|change ./|change edited|delete gone/|delete gone/a|delete kind/|delete kind/b"
        );
        shell.ok(line);
        shell.ok("export disk/dir out");
        assert_same(&snapshot(shell.path("out/x/y")), &snapshot(shell.path("clear")));
    });
}

#[test]
fn what_is_excluded_is_neither_copied_nor_deleted() {
    with_volume(|shell| {
        sh(shell, "mkdir -p clear/gone; touch clear/same clear/old.o clear/gone/kept.o clear/gone/text");
        shell.ok(MIRROR);
        sh(
            shell,
            "cd clear; rm -r old.o gone; mkdir -p top a/top a/build; touch new.o wanted.o build a/build/x; chmod 0 top",
        );
        shell.write("patterns", "\u{feff}*.o\r\n# a comment\r\n\r\nbuild/\r\n");
        let line = &format!("{MIRROR} --exclude /top --exclude !wanted.o --exclude-from patterns");
        shell.ok(line);
        assert_eq!(
            listed(shell),
            ["a", "a/top", "build", "gone", "gone/kept.o", "old.o", "same", "wanted.o"]
        );
        untouched_by(shell, || {
            shell.ok(line);
            assert!(shell.run(&format!("{line} --exclude ./same")).stderr.contains("match nothing"));
            shell.run(&format!("{line} --exclude [z-a]")).fails(2, &["z-a"]);
        });
    });
}

#[test]
fn a_file_that_changes_during_the_run_is_not_stored_torn_or_taken_for_done() {
    with_volume(|shell| {
        let mirror_with = |call, nth, change: &str| {
            sh(shell, "rm -f clear/file; head -c 2500K /dev/urandom >first; touch -d @1234567890 first");
            sh(shell, "mkdir -p clear; cp -p first clear/file");
            let (child, go_on) = paused_after(shell, call, nth, MIRROR);
            sh(shell, change);
            go_on();
            assert!(child.wait_with_output().unwrap().status.success());
        };
        // These come between two pieces of the copy.
        mirror_with("pwrite64", 3, "echo more >>clear/file");
        shell.ok("export disk/dir out");
        sh(shell, "cmp first out/file");
        let rewrite = "head -c 2500K /dev/urandom >clear/file";
        mirror_with("pwrite64", 3, rewrite);
        assert_mirrored(shell);
        // This comes between the copy and its rename.
        mirror_with("syncfs", 1, &format!("{rewrite}; touch -r first clear/file"));
        assert_mirrored(shell);
    });
}

#[test]
fn a_full_disk_gets_its_room_from_the_deletions() {
    with_volume(|shell| {
        shell.write("clear/same", "text");
        shell.write("clear/old", noise(1, 1 << 20));
        shell.ok(MIRROR);
        sh(
            shell,
            "head -c 30500K /dev/zero >disk/filler; rm clear/old; head -c 1500K /dev/urandom >clear/new",
        );
        shell.ok(MIRROR);
        assert_mirrored(shell);
        sh(shell, "head -c 1500K /dev/urandom >clear/new");
        shell.run(MIRROR).fails(1, &["No space"]);
        assert_eq!(listed(shell), ["new", "same"]);
    });
}

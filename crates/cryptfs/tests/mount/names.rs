//! Names of 1 to 255 arbitrary bytes.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{chown, symlink};

use rustix::io::Errno;
use test_support::*;

fn random_name(len: usize) -> OsString {
    let allowed = |byte| if matches!(byte, b'/' | b'.') { b'_' } else { byte };
    OsString::from_vec(noise(len as u64, len).into_iter().map(allowed).collect())
}

/// Each name is listed as it was given, opens its own file, and leaves nothing behind.
fn round_trip(view: &mut View, mut names: Vec<OsString>, stored_limit: usize) {
    names.sort();
    let at_first = walk(view.lower());
    for name in &names {
        fs::write(view.join(name), name.as_bytes()).unwrap();
    }
    now_and_after_remount(view, |view| {
        // By name before any listing, which would tell the kernel all the names.
        names.iter().for_each(|name| assert_holds(view.join(name), name.as_bytes()));
        assert_eq!(list(view), names);
    });
    for stored in list(view.lower()) {
        assert!(stored.len() <= stored_limit, "{stored:?} is longer than {stored_limit}");
    }
    for name in &names {
        fs::remove_file(view.join(name)).unwrap();
    }
    assert_eq!(walk(view.lower()), at_first);
}

#[test]
fn every_length_works() {
    with_view(|view| round_trip(view, (1..=255).map(random_name).collect(), 204));
}

#[test]
fn every_length_works_under_a_low_name_limit() {
    run(|sandbox| {
        let mut view = sandbox.volume_with("lower", &["--name-limit", "100"]).mount("");
        round_trip(&mut view, (1..=255).map(random_name).collect(), 100);
    });
}

#[test]
fn every_byte_works() {
    let bytes = (1..=255).filter(|byte| !matches!(byte, b'/' | b'.'));
    with_view(|view| round_trip(view, bytes.map(|byte| OsString::from_vec(vec![byte])).collect(), 204));
}

#[test]
fn names_are_neither_folded_nor_reserved() {
    let alike = ["caf\u{e9}", "cafe\u{301}", "Case", "case", "case ", "case.", "..."];
    let special_below = ["cryptfs.toml", ".DS_Store", "._x", "x.long", "x.name", "x.conflict-1234.txt"];
    with_view(|view| round_trip(view, alike.iter().chain(&special_below).map(Into::into).collect(), 204));
}

#[test]
fn a_name_of_256_bytes_is_too_long() {
    with_view(|view| {
        let too_long = view.join("n".repeat(256));
        fs::write(view.join("file"), "").unwrap();
        assert_fails(fs::write(&too_long, ""), Errno::NAMETOOLONG);
        assert_fails(fs::create_dir(&too_long), Errno::NAMETOOLONG);
        assert_fails(fs::rename(view.join("file"), &too_long), Errno::NAMETOOLONG);
        assert_fails(fs::metadata(&too_long), Errno::NAMETOOLONG);
        assert_eq!(list(view), ["file"]);
    });
}

#[test]
fn long_names_work_for_every_kind_of_entry() {
    with_view(|view| {
        let at_first = walk(view.lower());
        let [folder, file, hard, soft] = ["d", "f", "h", "s"].map(|letter| letter.repeat(255));
        let inside = view.join(&folder);
        fs::create_dir(&inside).unwrap();
        fs::write(inside.join(&file), "text").unwrap();
        fs::hard_link(inside.join(&file), inside.join(&hard)).unwrap();
        symlink(&file, inside.join(&soft)).unwrap();
        assert_fails(fs::create_dir(inside.join(&file)), Errno::EXIST);
        assert_fails(fs::remove_dir(&inside), Errno::NOTEMPTY);
        now_and_after_remount(view, |view| {
            assert_eq!(list(view), [OsStr::new(&folder)]);
            assert_eq!(list(&inside), [&*file, &*hard, &*soft]);
            assert_holds(inside.join(&hard), "text");
            assert_eq!(fs::read(inside.join(&soft)).unwrap(), b"text");
        });
        fs::remove_dir_all(inside).unwrap();
        assert_eq!(walk(view.lower()), at_first);
    });
}

#[test]
fn a_side_file_that_cannot_be_read_costs_its_entry_only_the_name() {
    run(|sandbox| {
        User::nobody().run(|| {
            let mut view = sandbox.volume("lower").mount("");
            fs::write(view.join("l".repeat(255)), "long").unwrap();
            fs::write(view.join("short"), "short").unwrap();
            view.unmount();
        });
        let side =
            walk(&sandbox.join("lower")).into_iter().find(|path| path.extension() == Some("name".as_ref()));
        let side = sandbox.join("lower").join(side.unwrap());
        chown(&side, Some(0), Some(0)).unwrap();
        chmod(&side, 0o600);
        User::nobody().run(|| {
            let view = Volume::at(sandbox, "lower").mount("");
            let [made_up, short] = &list(&view)[..] else { panic!("an entry is hidden") };
            assert_holds(view.join(made_up), "long");
            assert_holds(view.join(short), "short");
        });
    });
}

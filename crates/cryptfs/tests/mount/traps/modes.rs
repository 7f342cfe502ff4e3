//! Modes that allow a program less than a daemon of the same user needs to serve it.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::{FileExt, OpenOptionsExt};

use rustix::fs::OFlags;
use rustix::io::Errno;
use test_support::*;

fn with_users_view(body: impl FnOnce(&mut View) + Send) {
    run(|sandbox| User::nobody().run(|| body(&mut sandbox.volume("lower").mount(""))));
}

#[test]
fn a_file_of_mode_0200_can_be_changed_in_part() {
    with_users_view(|view| {
        let (path, mut expected) = (view.join("file"), noise(1, 3 * PAGE));
        fs::write(&path, &expected).unwrap();
        chmod(&path, 0o200);
        view.remount();

        assert_fails(fs::read(&path), Errno::ACCESS);
        open(&path, OFlags::WRONLY).unwrap().write_all_at(b"middle", 5000).unwrap();
        open(&path, OFlags::WRONLY).unwrap().set_len(10_000).unwrap();
        open(&path, OFlags::WRONLY | OFlags::APPEND).unwrap().write_all(b"end").unwrap();
        expected[5000..5006].copy_from_slice(b"middle");
        expected.splice(10_000.., *b"end");
        now_and_after_remount(view, |_| assert_eq!(mode(&path), "200"));
        chmod(&path, 0o400);
        assert_holds(&path, expected);
    });
}

#[test]
fn a_file_of_mode_0200_lists_its_attributes() {
    with_users_view(|view| {
        let path = view.join("file");
        fs::write(&path, "").unwrap();
        chmod(&path, 0o200);
        set_attribute(&path, "user.a", "value").unwrap();
        now_and_after_remount(view, |_| {
            assert_eq!(attribute_names(&path), ["user.a"]);
            assert_fails(attribute(&path, "user.a"), Errno::ACCESS);
            assert_eq!(mode(&path), "200");
        });
    });
}

#[test]
fn a_file_created_with_mode_0444_is_written_through_its_descriptor() {
    with_users_view(|view| {
        let bytes = noise(1, 3 * PAGE);
        for (name, bits) in [("444", 0o444), ("0", 0)] {
            let path = view.join(name);
            let mut file = File::options().write(true).create_new(true).mode(bits).open(&path).unwrap();
            file.write_all(&bytes[..100]).unwrap();
            file.sync_all().unwrap();
            file.write_all(&bytes[100..]).unwrap();
            file.set_len(2 * PAGE as u64 + 1).unwrap();
            drop(file);
            now_and_after_remount(view, |_| {
                assert_eq!(mode(&path), name);
                assert_fails(open(&path, OFlags::WRONLY), Errno::ACCESS);
            });
            chmod(&path, 0o444);
            assert_holds(&path, &bytes[..2 * PAGE + 1]);
        }
    });
}

#[test]
fn a_reader_of_a_file_of_mode_0444_does_not_hinder_a_later_writer() {
    with_users_view(|view| {
        let path = view.join("file");
        fs::write(&path, "old").unwrap();
        chmod(&path, 0o444);
        view.remount();
        let reader = File::open(&path).unwrap();
        chmod(&path, 0o644);
        let writer = open_rw(&path);
        chmod(&path, 0o444);
        writer.write_all_at(b"new", 0).unwrap();
        drop((writer, reader));
        now_and_after_remount(view, |_| assert_holds(&path, "new"));
    });
}

#[test]
fn a_folder_of_mode_0300_works_by_name() {
    with_users_view(|view| {
        let (folder, long) = (view.join("folder"), "l".repeat(255));
        // Filled under another name, so that only its entries tell its folder ID.
        fs::create_dir(view.join("first-name")).unwrap();
        fs::write(view.join("first-name/old"), "old").unwrap();
        fs::write(view.join("first-name/doomed"), "").unwrap();
        fs::rename(view.join("first-name"), &folder).unwrap();
        chmod(&folder, 0o300);
        view.remount();

        assert_fails(fs::read_dir(&folder), Errno::ACCESS);
        assert_holds(folder.join("old"), "old");
        assert_fails(File::create_new(folder.join("old")), Errno::EXIST);
        fs::remove_file(folder.join("doomed")).unwrap();
        fs::write(folder.join("new"), "new").unwrap();
        fs::rename(folder.join("new"), folder.join(&long)).unwrap();
        now_and_after_remount(view, |_| {
            assert_holds(folder.join(&long), "new");
            assert_eq!(mode(&folder), "300");
        });
        chmod(&folder, 0o700);
        assert_eq!(list(&folder), [&long, "old"]);
    });
}

#[test]
fn a_folder_of_mode_0555_is_read_renamed_and_removed() {
    with_users_view(|view| {
        let (folder, long) = (view.join("folder"), "l".repeat(255));
        fs::create_dir(&folder).unwrap();
        fs::write(folder.join(&long), "old").unwrap();
        chmod(&folder, 0o555);
        view.remount();

        assert_fails(fs::write(folder.join("new"), ""), Errno::ACCESS);
        assert_fails(fs::remove_file(folder.join(&long)), Errno::ACCESS);
        fs::write(folder.join(&long), "new").unwrap();
        fs::rename(&folder, view.join("moved")).unwrap();
        now_and_after_remount(view, |view| {
            assert_eq!(list(view.join("moved")), [&*long]);
            assert_holds(view.join("moved").join(&long), "new");
            assert_eq!(mode(view.join("moved")), "555");
        });

        for bits in [0o555, 0o300, 0] {
            rustix::fs::mkdir(&folder, bits.into()).unwrap();
            assert_eq!(mode(&folder), format!("{bits:o}"));
            fs::remove_dir(&folder).unwrap();
        }
    });
}

#[test]
fn a_folder_of_mode_0400_lists_its_names() {
    with_users_view(|view| {
        let folder = view.join("folder");
        fs::create_dir(&folder).unwrap();
        fs::write(folder.join("file"), "").unwrap();
        chmod(&folder, 0o400);
        now_and_after_remount(view, |_| {
            assert_eq!(list(&folder), ["file"]);
            assert_fails(fs::metadata(folder.join("file")), Errno::ACCESS);
        });
    });
}

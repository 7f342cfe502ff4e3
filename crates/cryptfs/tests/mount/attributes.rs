//! Extended attributes in the `user.` namespace.

use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::OsStringExt;

use rustix::fs::{XattrFlags, getxattr, listxattr, removexattr, setxattr};
use rustix::io::Errno;
use test_support::*;

fn files_and_folders_keep_their_attributes(sandbox: &Sandbox) {
    let mut view = sandbox.volume("lower").mount("");
    fs::write(view.join("file"), "").unwrap();
    fs::create_dir(view.join("folder")).unwrap();
    let paths = [view.join("file"), view.join("folder"), view.to_path_buf()];
    for path in &paths {
        set_attribute(path, "user.empty", "").unwrap();
        set_attribute(path, "user.large", "replaced").unwrap();
        set_attribute(path, "user.large", noise(1, 2000)).unwrap();
        set_attribute(path, "user.removed", "\0\0").unwrap();
        assert_eq!(attribute(path, "user.removed").unwrap(), b"\0\0");
        removexattr(path, "user.removed").unwrap();
    }
    now_and_after_remount(&mut view, |_| {
        for path in &paths {
            assert_eq!(attribute_names(path), ["user.empty", "user.large"]);
            assert_eq!(attribute(path, "user.empty").unwrap(), b"");
            assert_eq!(attribute(path, "user.large").unwrap(), noise(1, 2000));
            assert_fails(attribute(path, "user.removed"), Errno::NODATA);
            assert_fails(removexattr(path, "user.removed"), Errno::NODATA);
        }
    });
}

test_as_root_and_user!(files_and_folders_keep_their_attributes);

#[test]
fn names_of_every_length_and_any_bytes_work() {
    with_view(|view| {
        let name = |len: usize| OsString::from_vec([b"user.".to_vec(), noise(len as u64, len)].concat());
        for len in 1..=250 {
            let file = view.join(len.to_string());
            fs::write(&file, "").unwrap();
            setxattr(&file, name(len), b"value", XattrFlags::empty()).unwrap();
        }
        assert_fails(setxattr(view.join("1"), name(251), b"", XattrFlags::empty()), Errno::RANGE);
        now_and_after_remount(view, |view| {
            for len in 1..=250 {
                let file = view.join(len.to_string());
                assert_eq!(attribute_names(&file), [name(len)]);
                assert_eq!(attribute(&file, name(len)).unwrap(), b"value");
            }
        });
    });
}

#[test]
fn create_and_replace_flags_are_honoured() {
    with_view(|view| {
        let file = view.join("file");
        fs::write(&file, "").unwrap();
        assert_fails(setxattr(&file, "user.a", b"0", XattrFlags::REPLACE), Errno::NODATA);
        setxattr(&file, "user.a", b"1", XattrFlags::CREATE).unwrap();
        assert_fails(setxattr(&file, "user.a", b"2", XattrFlags::CREATE), Errno::EXIST);
        assert_eq!(attribute(&file, "user.a").unwrap(), b"1");
        setxattr(&file, "user.a", b"3", XattrFlags::REPLACE).unwrap();
        assert_eq!(attribute(&file, "user.a").unwrap(), b"3");
    });
}

#[test]
fn sizes_are_those_of_the_clear_text() {
    with_view(|view| {
        let file = view.join("file");
        fs::write(&file, "").unwrap();
        let list_len = |room: usize| listxattr(&file, &mut vec![0_u8; room]);
        let without = list_len(4096).unwrap();
        set_attribute(&file, "user.a", "12345").unwrap();

        let value_len = |room: usize| getxattr(&file, "user.a", &mut vec![0_u8; room]);
        assert_eq!([4, 5].map(value_len), [Err(Errno::RANGE), Ok(5)]);
        let with = without + "user.a\0".len();
        assert_eq!([with - 1, with].map(list_len), [Err(Errno::RANGE), Ok(with)]);
    });
}

/// cp asks for each size before it reads the names or a value.
#[test]
fn cp_copies_attributes() {
    run(|sandbox| {
        let view = sandbox.volume("lower").mount("");
        fs::write(view.join("file"), "").unwrap();
        set_attribute(view.join("file"), "user.a", noise(1, 1000)).unwrap();
        sandbox.command("cp").current_dir(&view).args(["--preserve=xattr", "file", "copy"]).succeeds();
        assert_eq!(attribute(view.join("copy"), "user.a").unwrap(), noise(1, 1000));
    });
}

#[test]
fn attributes_stay_with_a_file_that_is_rewritten_renamed_and_linked() {
    with_view(|view| {
        fs::create_dir(view.join("folder")).unwrap();
        fs::write(view.join("file"), "old").unwrap();
        set_attribute(view.join("file"), "user.a", "value").unwrap();
        fs::write(view.join("file"), "new").unwrap();
        fs::rename(view.join("file"), view.join("folder/moved")).unwrap();
        fs::hard_link(view.join("folder/moved"), view.join("link")).unwrap();
        now_and_after_remount(view, |view| {
            for name in ["link", "folder/moved"] {
                assert_eq!(attribute(view.join(name), "user.a").unwrap(), b"value");
            }
        });
    });
}

#[test]
fn attributes_that_other_programs_put_on_stored_files_are_invisible() {
    with_view(|view| {
        let stored = stored_by(view, || fs::write(view.join("file"), "").unwrap());
        set_attribute(view.join("file"), "user.ours", "value").unwrap();
        set_attribute(stored, "user.sync-tool", "state").unwrap();
        now_and_after_remount(view, |view| {
            assert_eq!(attribute_names(view.join("file")), ["user.ours"]);
            assert_fails(attribute(view.join("file"), "user.sync-tool"), Errno::NODATA);
        });
    });
}

#[test]
fn a_missing_selinux_label_reads_as_unsupported_and_a_stored_one_is_kept() {
    with_view(|view| {
        if std::path::Path::new("/sys/fs/selinux/enforce").exists() {
            test_support::skip("with SELinux on, the kernel answers for labels itself");
        }
        let file = view.join("file");
        fs::write(&file, "").unwrap();
        assert_fails(attribute(&file, "security.selinux"), Errno::NOTSUP);
        set_attribute(&file, "security.selinux", "system_u:object_r:tmp_t:s0").unwrap();
        assert_eq!(attribute(&file, "security.selinux").unwrap(), b"system_u:object_r:tmp_t:s0");
    });
}

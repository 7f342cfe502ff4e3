//! Everyday work through a view, on each quirk.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt, PermissionsExt, symlink};
use std::path::Path;

use rustix::fs::{CWD, FallocateFlags, RenameFlags, XattrFlags};
use test_support::{Case, LongNames, Quirks, Run, User, names_in, run};

use crate::cryptfs;
use crate::workload::exercise;

fn works_on(quirks: Quirks, with_git: bool) {
    run(|sandbox| {
        let storage = quirks.mount(sandbox, "odd");
        exercise(sandbox, &mut sandbox.volume(storage.join("lower")).mount(""), !quirks.no_modes, with_git);
    });
}

#[test]
fn work_succeeds_where_case_is_ignored() {
    works_on(Quirks { case: Case::Ignored, ..Quirks::default() }, false);
}

#[test]
fn work_succeeds_where_names_have_143_bytes() {
    works_on(Quirks { long_names: LongNames::Reported(143), ..Quirks::default() }, false);
}

#[test]
fn work_succeeds_without_links_attributes_or_modes() {
    works_on(Quirks { bare: true, no_modes: true, ..Quirks::default() }, false);
}

#[test]
fn work_succeeds_where_every_inode_number_is_0() {
    works_on(Quirks { one_number: Some(0), ..Quirks::default() }, false);
}

#[test]
fn work_succeeds_where_modes_stop_root_at_every_write() {
    works_on(Quirks { checks_modes: true, ..Quirks::default() }, false);
}

#[test]
fn work_and_git_succeed_for_a_user_on_all_quirks_at_once() {
    run(|sandbox| {
        let storage = Quirks::ALL.mount(sandbox, "odd");
        User::nobody()
            .run(|| exercise(sandbox, &mut sandbox.volume(storage.join("lower")).mount(""), true, true));
    });
}

#[test]
fn an_open_file_can_be_changed_and_read_whatever_its_mode() {
    run(|sandbox| {
        let storage = Quirks { checks_modes: true, ..Quirks::default() }.mount(sandbox, "odd");
        let create =
            |path: &Path, mode| File::options().read(true).write(true).create_new(true).mode(mode).open(path);
        create(&storage.join("plain"), 0o444).unwrap().write_all_at(b"x", 0).unwrap_err();

        let mut view = sandbox.volume(storage.join("lower")).mount("");
        for mode in [0o444, 0o200, 0] {
            let file = create(&view.join(mode.to_string()), mode).unwrap();
            file.write_all_at(&[1; 30_000], 0).unwrap();
            file.write_all_at(&[2; 10], 10).unwrap();
            rustix::fs::fallocate(&file, FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE, 20, 20_000)
                .unwrap();
            file.set_len(25_000).unwrap();
        }
        view.remount();
        for mode in [0o444, 0o200, 0] {
            let path = view.join(mode.to_string());
            assert_eq!(fs::read(&path).unwrap(), [&[1; 10][..], &[2; 10], &[0; 20_000], &[1; 4980]].concat());
            assert_eq!(path.metadata().unwrap().mode() & 0o7777, mode);
        }
    });
}

#[test]
fn what_the_storage_lacks_gets_its_own_error_and_leaves_nothing() {
    /// The error number of each attempt.
    fn attempts(folder: &Path, new: &str) -> [Option<i32>; 8] {
        let (path, new) = (folder.join("file"), folder.join(new));
        fs::write(&path, [7; 20_000]).unwrap();
        let file = File::options().write(true).open(&path).unwrap();
        let allocate = |flags| rustix::fs::fallocate(&file, flags, 100, 30_000).map_err(Into::into);
        [
            fs::hard_link(&path, &new),
            symlink("file", &new),
            rustix::fs::mkfifoat(CWD, &new, 0o644.into()).map_err(Into::into),
            rustix::fs::setxattr(&path, "user.note", b"1", XattrFlags::empty()).map_err(Into::into),
            rustix::fs::renameat_with(CWD, &path, CWD, &new, RenameFlags::NOREPLACE).map_err(Into::into),
            fs::set_permissions(&path, fs::Permissions::from_mode(0o600)),
            allocate(FallocateFlags::empty()),
            allocate(FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE),
        ]
        .map(|result| result.err().and_then(|error| error.raw_os_error()))
    }
    run(|sandbox| {
        let storage = Quirks { no_modes: true, ..Quirks::ALL }.mount(sandbox, "odd");
        let expected = attempts(&storage, "new");
        assert!(!expected.contains(&None), "{expected:?}");

        let mut view = sandbox.volume(storage.join("lower")).mount("");
        for new in ["new".into(), "n".repeat(255)] {
            assert_eq!(attempts(&view, &new), expected);
        }
        view.remount();
        assert_eq!(fs::read(view.join("file")).unwrap(), [7; 20_000]);
        assert_eq!(names_in(view.lower()).len(), 3, "the file, the header and its spare");
        view.unmount();
        cryptfs(sandbox, "check", view.lower()).succeeds();
    });
}

#[test]
fn a_lower_folder_that_the_server_replaces_is_told_from_one_that_it_renumbers() {
    run(|sandbox| {
        for node_per_number in [false, true] {
            let storage = Quirks { node_per_number, ..Quirks::default() }
                .mount(sandbox, &format!("odd-{node_per_number}"));
            let view = sandbox.volume(storage.join("lower")).mount("");
            storage.renumber();
            fs::write(view.join("first"), "text").unwrap();

            let swap = "cp -a lower copy; mv lower old; mv copy lower";
            sandbox.command("sh").args(["-ec", swap]).current_dir(&storage.backing).succeeds();
            let error = fs::write(view.join("second"), "text").unwrap_err();
            assert_eq!(error.kind(), std::io::ErrorKind::StaleNetworkFileHandle);
        }
    });
}

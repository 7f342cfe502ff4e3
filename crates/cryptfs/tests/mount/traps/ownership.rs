//! Owners and modes must come out as the caller's would, not as the daemon's.

use std::fs;
use std::os::unix::fs::{FileExt, MetadataExt, chown, symlink};
use std::path::Path;

use rustix::fs::{CWD, FallocateFlags, FileType, OFlags, fallocate, mknodat};
use rustix::io::Errno;
use rustix::process::umask;
use test_support::*;

/// A group that is nobody's primary one.
const TEAM: u32 = 5000;

/// Root's daemon, serving everyone.
fn public_view(sandbox: &Sandbox) -> View {
    let view = sandbox.volume("lower").mount("allow_other,suid");
    chmod(&view, 0o777);
    view
}

const KINDS: [&str; 4] = ["file", "folder", "pipe", "link"];

fn create_each_kind(folder: &Path) {
    fs::write(folder.join("file"), "text").unwrap();
    fs::create_dir(folder.join("folder")).unwrap();
    mknodat(CWD, folder.join("pipe"), FileType::Fifo, 0o666.into(), 0).unwrap();
    symlink("file", folder.join("link")).unwrap();
}

fn owners(folder: &Path) -> [(u32, u32); 4] {
    KINDS.map(|name| stat(folder.join(name))).map(|found| (found.uid(), found.gid()))
}

fn modes(folder: &Path) -> [String; 4] {
    KINDS.map(|name| mode(folder.join(name)))
}

#[test]
fn new_entries_belong_to_their_creator() {
    run(|sandbox| {
        let (mut view, user) = (public_view(sandbox), User::www_data());
        user.run(|| create_each_kind(&view));
        let unnamed = user.run(|| open(&view, OFlags::RDWR | OFlags::TMPFILE).unwrap().metadata().unwrap());
        assert_eq!((unnamed.uid(), unnamed.gid()), (user.uid, user.gid));
        create_each_kind(&view.join("folder"));
        now_and_after_remount(&mut view, |view| {
            assert_eq!(owners(view), [(user.uid, user.gid); 4]);
            assert_eq!(owners(&view.join("folder")), [(0, 0); 4]);
        });
    });
}

fn the_callers_umask_applies_and_not_the_daemons(sandbox: &Sandbox) {
    let mut view = sandbox.volume("lower").mount("");
    for mask in [0, 0o077] {
        let folder = view.join(mask.to_string());
        umask(mask.into());
        fs::create_dir(&folder).unwrap();
        create_each_kind(&folder);
    }
    now_and_after_remount(&mut view, |view| {
        assert_eq!(modes(&view.join(0.to_string())), ["666", "777", "666", "777"]);
        assert_eq!(modes(&view.join(0o077.to_string())), ["600", "700", "600", "777"]);
    });
}

fn a_default_acl_is_inherited_and_overrides_the_umask(sandbox: &Sandbox) {
    let mut view = sandbox.volume("lower").mount("");
    let default = "user::rwx,user:www-data:rwx,group::r-x,other::---";
    sandbox.command(require_tool("setfacl")).args(["-dm", default]).arg(&*view).succeeds();
    umask(0o077.into());
    create_each_kind(&view);
    now_and_after_remount(&mut view, |view| {
        assert_eq!(modes(view), ["660", "770", "660", "777"]);
        let acl = |name| sandbox.command(require_tool("getfacl")).arg("-cE").arg(view.join(name)).succeeds();
        assert_eq!(acl("file"), "user::rw-\nuser:www-data:rwx\ngroup::r-x\nmask::rw-\nother::---\n\n");
        assert!(acl("folder").contains("default:user:www-data:rwx"));
    });
}

#[test]
fn a_setgid_folder_passes_its_group_on() {
    run(|sandbox| {
        let (mut view, user) = (public_view(sandbox), User::www_data());
        chown(&view, None, Some(TEAM)).unwrap();
        chmod(&view, 0o2777);
        user.run(|| create_each_kind(&view));
        for (name, groups) in [("member's", &[TEAM][..]), ("stranger's", &[])] {
            let create = || mknodat(CWD, view.join(name), FileType::RegularFile, 0o2755.into(), 0).unwrap();
            user.clone().with_groups(groups).run(create);
        }
        now_and_after_remount(&mut view, |view| {
            assert_eq!(owners(view), [(user.uid, TEAM); 4]);
            assert_eq!(modes(view), ["644", "2755", "644", "777"]);
            assert_eq!(["member's", "stranger's"].map(|name| mode(view.join(name))), ["2755", "755"]);
        });
    });
}

#[test]
fn supplementary_groups_count() {
    run(|sandbox| {
        let (mut view, user) = (public_view(sandbox), User::www_data());
        let (folder, long) = (view.join("team"), "l".repeat(255));
        fs::create_dir(&folder).unwrap();
        chown(&folder, None, Some(TEAM)).unwrap();
        chmod(&folder, 0o770);
        user.run(|| assert_fails(fs::write(folder.join("file"), ""), Errno::ACCESS));
        user.clone().with_groups(&[TEAM - 1, TEAM]).run(|| {
            create_each_kind(&folder);
            fs::rename(folder.join("pipe"), folder.join(&long)).unwrap();
            chown(folder.join("file"), None, Some(TEAM)).unwrap();
            chmod(folder.join("file"), 0o2750);
            assert_fails(chown(folder.join("file"), None, Some(TEAM + 1)), Errno::PERM);
        });
        now_and_after_remount(&mut view, |_| {
            let file = folder.join("file");
            assert_eq!((stat(&file).uid(), stat(&file).gid(), mode(&file)), (user.uid, TEAM, "2750".into()));
            User::nobody().with_groups(&[TEAM]).run(|| {
                assert_eq!(list(&folder), ["file", "folder", "link", &long]);
                assert_holds(&file, "text");
            });
        });
    });
}

#[test]
fn a_users_daemon_has_the_users_supplementary_groups() {
    run(|sandbox| {
        User::nobody().with_groups(&[TEAM]).run(|| {
            let mut view = sandbox.volume("lower").mount("");
            fs::write(view.join("file"), "").unwrap();
            chown(view.join("file"), None, Some(TEAM)).unwrap();
            now_and_after_remount(&mut view, |view| assert_eq!(stat(view.join("file")).gid(), TEAM));
        });
    });
}

#[test]
fn a_stranger_to_the_group_loses_the_setgid_bit_by_setting_an_acl() {
    run(|sandbox| {
        let (mut view, user) = (public_view(sandbox), User::www_data());
        let file = view.join("file");
        fs::write(&file, "").unwrap();
        chown(&file, Some(user.uid), Some(TEAM)).unwrap();
        chmod(&file, 0o2755);
        let setfacl = require_tool("setfacl");
        user.run(|| sandbox.command(setfacl).args(["-m", "user:nobody:r-x"]).arg(&file).succeeds());
        now_and_after_remount(&mut view, |_| assert_eq!(mode(&file), "755"));
    });
}

type Change = (&'static str, fn(&Path));

const CHANGES: [Change; 5] = [
    ("write", |path| open_rw(path).write_all_at(b"x", 1).unwrap()),
    ("truncate", |path| open_rw(path).set_len(1).unwrap()),
    ("o_trunc", |path| drop(open(path, OFlags::WRONLY | OFlags::TRUNC).unwrap())),
    ("fallocate", |path| fallocate(open_rw(path), FallocateFlags::empty(), 0, 10_000).unwrap()),
    ("chown", |path| chown(path, None, Some(rustix::process::getegid().as_raw())).unwrap()),
];

/// Gives `user` a setuid and setgid file for each change, and checks the modes once they are made.
fn assert_modes_after_changes(view: &mut View, user: &User, expected: [&str; 5]) {
    for (name, change) in CHANGES {
        let path = view.join(name);
        user.run(|| {
            write_synced(&path, "text");
            chmod(&path, 0o6755);
            assert_eq!(mode(&path), "6755");
            change(&path);
        });
    }
    now_and_after_remount(view, |view| {
        let found = user.run(|| CHANGES.map(|(name, _)| mode(view.join(name))));
        assert_eq!(found, expected, "after {:?}", CHANGES.map(|(name, _)| name));
    });
}

#[test]
fn setuid_bits_drop_when_a_user_changes_a_file_under_roots_daemon() {
    run(|sandbox| assert_modes_after_changes(&mut public_view(sandbox), &User::nobody(), ["755"; 5]));
}

#[test]
fn setuid_bits_drop_when_a_user_changes_a_file_under_their_own_daemon() {
    run(|sandbox| {
        let mut view = User::nobody().run(|| sandbox.volume("lower").mount(""));
        assert_modes_after_changes(&mut view, &User::nobody(), ["755"; 5]);
    });
}

#[test]
fn setuid_bits_stay_when_root_changes_a_file_except_by_chown() {
    let expected = ["6755", "6755", "6755", "6755", "755"];
    run(|sandbox| assert_modes_after_changes(&mut public_view(sandbox), &User::current(), expected));
}

test_as_root_and_user!(
    the_callers_umask_applies_and_not_the_daemons,
    a_default_acl_is_inherited_and_overrides_the_umask,
);

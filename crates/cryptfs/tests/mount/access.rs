//! Who gets into a view, and what permission bits and ACLs allow there.

use std::fs;
use std::os::unix::fs::chown;
use std::path::Path;

use rustix::fs::{Access, OFlags};
use rustix::io::Errno;
use test_support::*;

/// Files that anyone could use if permission bits decided, with the kernel's caches warm.
fn open_to_all(sandbox: &Sandbox, options: &str) -> View {
    let view = sandbox.volume("lower").mount(options);
    fs::write(view.join("file"), "text").unwrap();
    chmod(&view, 0o777);
    chmod(view.join("file"), 0o666);
    assert_eq!(list(&view), ["file"]);
    assert_holds(view.join("file"), "text");
    view
}

fn assert_kept_out(view: &Path) {
    assert_fails(fs::read_dir(view), Errno::ACCESS);
    assert_fails(fs::metadata(view.join("file")), Errno::ACCESS);
    assert_fails(fs::read(view.join("file")), Errno::ACCESS);
    assert_fails(fs::write(view.join("new"), ""), Errno::ACCESS);
    assert_fails(fs::remove_file(view.join("file")), Errno::ACCESS);
    assert_fails(attribute(view.join("file"), "user.a"), Errno::ACCESS);
}

#[test]
fn a_users_view_keeps_out_other_users_and_root() {
    run(|sandbox| {
        let view = User::nobody().run(|| open_to_all(sandbox, ""));
        User::www_data().with_groups(&[User::nobody().gid]).run(|| assert_kept_out(&view));
        assert_kept_out(&view);
        User::nobody().run(|| assert_holds(view.join("file"), "text"));
    });
}

/// The kernel takes a new mount's root folder to be root's until it has asked for the attributes.
#[test]
fn a_user_owns_the_root_of_their_view_from_the_first_call() {
    run(|sandbox| {
        User::nobody().run(|| {
            let view = sandbox.volume("lower").mount("");
            chmod(&view, 0o710);
            assert_eq!(mode(&view), "710");
        });
    });
}

#[test]
fn roots_view_keeps_out_users() {
    run(|sandbox| {
        let view = open_to_all(sandbox, "");
        User::nobody().run(|| assert_kept_out(&view));
        assert_holds(view.join("file"), "text");
    });
}

#[test]
fn a_user_can_open_a_view_to_others() {
    run(|sandbox| {
        sandbox.permit_allow_other();
        let view = User::nobody().run(|| open_to_all(sandbox, "allow_other"));
        User::www_data().run(|| {
            assert_holds(view.join("file"), "text");
            fs::write(view.join("file"), "changed").unwrap();
        });
        User::nobody().run(|| chmod(view.join("file"), 0o600));
        User::www_data().run(|| assert_fails(fs::read(view.join("file")), Errno::ACCESS));
        assert_holds(view.join("file"), "changed");
    });
}

/// Whether `user` can read and write the file, by `open` and by `access` alike.
fn rights(user: &User, file: &Path) -> [bool; 2] {
    user.run(|| {
        [(OFlags::RDONLY, Access::READ_OK), (OFlags::WRONLY, Access::WRITE_OK)].map(|(flags, access)| {
            let refusal = errno(open(file, flags));
            assert!(matches!(refusal, None | Some(Errno::ACCESS)), "{refusal:?}");
            assert_eq!(errno(rustix::fs::access(file, access)), refusal);
            refusal.is_none()
        })
    })
}

#[test]
fn allow_other_follows_the_permission_bits() {
    run(|sandbox| {
        let mut view = open_to_all(sandbox, "allow_other");
        let (owner, other, file) = (User::nobody(), User::www_data(), view.join("file"));
        let member = other.clone().with_groups(&[5000]);
        chown(&file, Some(owner.uid), Some(5000)).unwrap();
        chmod(&file, 0o640);
        now_and_after_remount(&mut view, |_| {
            assert_eq!(rights(&owner, &file), [true, true]);
            assert_eq!(rights(&member, &file), [true, false]);
            assert_eq!(rights(&other, &file), [false, false]);
        });
        other.run(|| {
            assert_fails(rustix::fs::chmod(&file, 0o666.into()), Errno::PERM);
            assert_fails(chown(&file, Some(other.uid), None), Errno::PERM);
            assert_fails(set_attribute(&file, "user.a", ""), Errno::ACCESS);
        });

        chmod(&view, 0o1777);
        other.run(|| assert_fails(fs::remove_file(&file), Errno::PERM));
        chmod(&view, 0o755);
        owner.run(|| assert_fails(fs::remove_file(&file), Errno::ACCESS));
        chmod(&view, 0o700);
        assert_eq!(rights(&owner, &file), [false, false]);
    });
}

#[test]
fn allow_other_follows_acls() {
    run(|sandbox| {
        let mut view = open_to_all(sandbox, "allow_other");
        let (named, other, file) = (User::nobody(), User::www_data(), view.join("file"));
        let setfacl = |arguments: &[&str]| {
            sandbox.command(require_tool("setfacl")).args(arguments).arg(&file).succeeds();
        };
        chmod(&file, 0o600);
        assert_eq!(rights(&named, &file), [false, false]);
        setfacl(&["-m", "user:nobody:rw,group:5000:r"]);
        now_and_after_remount(&mut view, |_| {
            assert_eq!(mode(&file), "660");
            assert_eq!(rights(&named, &file), [true, true]);
            assert_eq!(rights(&other.clone().with_groups(&[5000]), &file), [true, false]);
            assert_eq!(rights(&other, &file), [false, false]);
        });
        // The group bits are the ACL's mask.
        chmod(&file, 0o640);
        now_and_after_remount(&mut view, |_| assert_eq!(rights(&named, &file), [true, false]));
        setfacl(&["-b"]);
        now_and_after_remount(&mut view, |_| assert_eq!(rights(&named, &file), [false, false]));
    });
}

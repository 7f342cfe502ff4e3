//! A move that this user could not finish does not begin.

use std::fs;
use std::os::unix::fs::{MetadataExt, chown};
use std::path::Path;

use rustix::fs::{CWD, FileType, Mode, XattrFlags, makedev, mknodat, setxattr};
use test_support::{Run, Shell, User, as_root, chmod};

use super::sample::*;

#[track_caller]
fn refuses(shell: &Shell, line: &str, words: &[&str]) {
    let before = snapshot(shell.path("dir"));
    shell.as_user(|user| user.run(line).fails(1, words));
    assert_same(&snapshot(shell.path("dir")), &before);
}

fn give(path: &Path, user: &User, mode: u32) {
    chown(path, Some(user.uid), Some(user.gid)).unwrap();
    chmod(path, mode);
}

#[test]
fn what_a_colleague_keeps_from_this_user_is_refused_whatever_the_flags() {
    as_root(|root| {
        let (me, colleague, dir) = (User::nobody(), User::www_data(), root.path("dir"));
        root.write("dir/theirs/file", "text");
        root.program("chown -R nobody:nogroup dir").succeeds();
        for verb in ["encrypt --kdf-cost low", "rekey", "decrypt"] {
            let line = &format!("{verb} {} --allow-metadata-loss --force", dir.display());
            let file = everything_in(&dir).into_iter().find(|it| it.parent().unwrap().parent() == Some(&dir));
            let (file, folder) = (file.as_ref().unwrap(), file.as_ref().unwrap().parent().unwrap());
            give(file, &colleague, 0o644);
            give(folder, &colleague, 0o755);
            refuses(root, line, &["dir/theirs is another user's folder"]);
            chmod(folder, 0o1777);
            refuses(root, line, &["theirs/file", "sticky"]);
            chmod(folder, 0o777);
            chmod(file, 0o600);
            refuses(root, line, &["theirs/file", "may not read"]);
            chmod(file, 0o644);
            if verb == "rekey" {
                give(&dir.join("cryptfs.toml.spare"), &colleague, 0o644);
                refuses(root, line, &["cryptfs.toml.spare", "another user's"]);
                give(&dir.join("cryptfs.toml.spare"), &me, 0o600);
            }
            root.as_user(|user| assert_eq!(user.run(line).code, Some(0)));
        }
        assert_eq!(root.read("dir/theirs/file"), "text");

        let line = &format!("encrypt {} {NEW} --allow-metadata-loss", dir.display());
        mknodat(CWD, dir.join("null"), FileType::CharacterDevice, Mode::RUSR, makedev(1, 3)).unwrap();
        refuses(root, line, &["null is a device"]);
    });
}

#[test]
fn an_immutable_or_append_only_entry_is_refused_even_for_root() {
    as_root(|shell| {
        let dir = shell.sandbox.ext4("disk", 32).join("dir");
        shell.write(dir.join("folder").join(long_name()), "text");
        for verb in ["encrypt --kdf-cost low", "rekey", "decrypt"] {
            let line = &format!("{verb} {}", dir.display());
            // These are the root, the folder, the file, and then its side file and both headers.
            for (path, flag) in everything_in(&dir).iter().zip(["a", "i"].iter().cycle()) {
                let before = snapshot(&dir);
                shell.program(&format!("chattr +{flag}")).arg(path).succeeds();
                shell.run(line).fails(1, &["chattr"]);
                shell.program(&format!("chattr -{flag}")).arg(path).succeeds();
                assert_same(&snapshot(&dir), &before);
            }
            shell.ok(line);
        }
    });
}

#[test]
fn own_entries_that_are_unreadable_move_with_their_attributes() {
    as_root(|root| {
        let dir = root.as_user(|shell| {
            shell.write("dir/closed/file", "text");
            shell.write("dir/write-only", "text");
            fs::hard_link(shell.path("dir/write-only"), shell.path("dir/twin")).unwrap();
            for (name, mode) in [("closed/file", 0), ("closed", 0), ("write-only", 0o200)] {
                setxattr(shell.path("dir").join(name), "user.a", b"b", XattrFlags::empty()).unwrap();
                chmod(shell.path("dir").join(name), mode);
            }
            shell.path("dir")
        });
        let expected = snapshot(&dir);
        root.as_user(|shell| {
            [&format!("encrypt dir {NEW}"), "rekey dir", "decrypt dir"].map(|line| shell.ok(line))
        });
        assert_same(&snapshot(&dir), &expected);
        assert_eq!(dir.join("twin").metadata().unwrap().nlink(), 2);
    });
}

//! Two keys that are mounted at once.

use std::fs::{self};
use std::io::ErrorKind;
use std::os::unix::fs::symlink;
use std::path::Path;

use rustix::fs::{Mode, XattrFlags};
use test_support::{Outcome, User, as_root, chmod, eventually, is_mounted};

use super::{add_key, long_name, stored};
use crate::check::fixture::{Tree, put, tree};

/// The same names for every key.
fn fill(view: &Path, text: &str) -> Tree {
    let long = long_name();
    for name in ["note", "folder/note", &long, &format!("{long}s/{long}")] {
        put(view, name, text);
    }
    symlink(text, view.join("link")).unwrap();
    rustix::fs::setxattr(view, "user.owner", text.as_bytes(), XattrFlags::empty()).unwrap();
    tree(view)
}

/// The names of the root's attributes, and the value of the one.
fn attributes(view: &Path) -> (Vec<u8>, Vec<u8>) {
    let (mut names, mut value) = ([0; 200], [0; 200]);
    let names_len = rustix::fs::listxattr(view, &mut names).unwrap();
    let value_len = rustix::fs::getxattr(view, "user.owner", &mut value).unwrap();
    (names[..names_len].into(), value[..value_len].into())
}

#[test]
fn two_users_with_equal_names_neither_see_nor_disturb_each_other() {
    as_root(|shell| {
        rustix::process::umask(Mode::from_raw_mode(0o077));
        let lower = shell.sandbox.folder("shared");
        chmod(&lower, 0o777);
        let people = [("ann", User::nobody()), ("bob", User::www_data())].map(|(name, user)| {
            let view = user.run(|| shell.sandbox.folder(name)).join("view");
            let command = |line: &str| {
                let mut command = shell.command(&format!("{line} --name {name}"));
                command.current_dir("/").arg(&lower);
                command
            };
            let daemon = user.run(|| {
                Outcome::of(&mut command("init --kdf-cost low")).quiet_success();
                command("mount --foreground").arg(&view).spawn().unwrap()
            });
            eventually("it is mounted", || is_mounted(&view));
            (name, user, view, daemon)
        });
        let [(_, ann, anns_view, _), (_, bob, bobs_view, _)] = &people;

        let anns = ann.run(|| fill(anns_view, "ann"));
        let open = ann.run(|| fs::File::options().append(true).open(anns_view.join("note")).unwrap());
        bob.run(|| {
            assert!(tree(bobs_view).is_empty() && !bobs_view.join("note").exists());
            let bobs = fill(bobs_view, "bob");
            assert!(bobs.keys().eq(anns.keys()) && bobs.values().all(|it| it.is_empty() || it == b"bob"));
            assert_eq!(attributes(bobs_view), (b"user.owner\0".into(), b"bob".into()));
        });
        // A side file that is closed to the other user, as a restore can leave it.
        let side = bob.run(|| stored(&lower, &bobs_view.join(long_name()))).with_extension("name");
        chmod(side, 0o600);
        let anns_is_intact = || {
            assert_eq!(tree(anns_view), anns);
            assert_eq!(attributes(anns_view), (b"user.owner\0".into(), b"ann".into()));
        };
        ann.run(anns_is_intact);
        bob.run(|| {
            fs::rename(bobs_view.join("note"), bobs_view.join(long_name())).unwrap();
            fs::remove_file(bobs_view.join(long_name())).unwrap();
            fs::remove_dir_all(bobs_view.join("folder")).unwrap();
        });
        ann.run(anns_is_intact);
        drop(open);

        for (_, user, view, daemon) in people {
            user.run(|| Outcome::of(shell.command("unmount").current_dir("/").arg(&view)).quiet_success());
            let log = String::from_utf8(daemon.wait_with_output().unwrap().stderr).unwrap();
            assert!(log.lines().count() == 2 && log.lines().all(|line| line.contains(": note: ")), "{log}");
        }
    });
}

#[test]
fn a_folder_that_holds_another_keys_files_is_not_empty() {
    as_root(|shell| {
        let (lower, mut theirs) = (shell.path("lower"), Vec::new());
        add_key(shell, "", |view| {
            put(view, "note", "text");
            put(view, long_name(), "text");
            let [short, long] = ["note".into(), long_name()].map(|name| stored(&lower, &view.join(name)));
            theirs = vec![vec![short], vec![long.with_extension("name"), long]];
        });
        add_key(shell, "work", |view| {
            fs::create_dir(view.join("empty")).unwrap();
            for (number, files) in theirs.iter().enumerate() {
                let folder = view.join(number.to_string());
                fs::create_dir(&folder).unwrap();
                let below = stored(&lower, &folder);
                fs::write(below.join(".DS_Store"), "litter").unwrap();
                files.iter().for_each(|it| fs::rename(it, below.join(it.file_name().unwrap())).unwrap());

                assert!(tree(&folder).is_empty());
                let before = tree(&lower);
                for refused in [fs::remove_dir(&folder), fs::rename(view.join("empty"), &folder)] {
                    assert_eq!(refused.unwrap_err().kind(), ErrorKind::DirectoryNotEmpty);
                }
                assert_eq!(tree(&lower), before);
            }
        });
    });
}

//! The frozen volume whose files tell holes from lost pages.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use test_support::as_root;

use super::reader::{assert_kept, read};
use super::{MARKED, unpack};
use crate::offline::sample::{assert_same, snapshot, stored, through_mount, without_root};

#[test]
fn it_shows_whole_to_a_mount_and_to_the_second_reader() {
    as_root(|shell| {
        unpack(shell, MARKED);
        let clear = without_root(snapshot(shell.path("clear")));
        assert_same(&without_root(through_mount(shell, "volume")), &clear);
        assert!(shell.ok("check volume").contains(": 0 faults"));
        read(shell, "passphrase", "copy").quiet_success();
        assert_kept(shell, "copy", "clear");
    });
}

#[test]
fn pages_that_are_zeroed_in_it_are_lost() {
    as_root(|shell| {
        unpack(shell, MARKED);
        let zeroed = [("dense", 2), ("sparse", 12), ("punched", 1), ("filled", 2), ("small", 0)];
        for (name, page) in zeroed {
            let file = File::options().write(true).open(stored(shell, "volume", name)).unwrap();
            file.write_all_at(&[0; 4096], page * 4096).unwrap();
        }
        let (checked, second) = (shell.run("check volume"), read(shell, "passphrase", "copy"));
        assert_eq!(checked.stdout.matches("zero-page").count(), zeroed.len(), "{checked:#?}");
        assert_eq!(second.stderr.lines().count(), zeroed.len(), "{second:#?}");
        shell.ok("mount volume view");
        for (name, _) in zeroed {
            assert_eq!(fs::read(shell.path("view").join(name)).unwrap_err().raw_os_error(), Some(libc::EIO));
        }
        shell.ok("unmount view");
    });
}

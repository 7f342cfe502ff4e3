//! The frozen container.

use test_support::{Run, as_root};

use super::reader::read;
use super::{CONTAINER, unpack};

#[test]
fn it_shows_whole_to_a_mount_and_its_image_to_the_second_reader() {
    as_root(|shell| {
        unpack(shell, CONTAINER);
        assert!(shell.ok("check volume").contains(": 0 faults"));
        read(shell, "passphrase", "copy").quiet_success();
        shell.program("e2fsck -fn copy/container.ext4").succeeds();
        shell.ok("mount volume view");
        shell.program("diff -r --no-dereference clear view").succeeds();
    });
}

//! Other people's file system test suites.

use std::fs;

use test_support::*;

#[test]
fn pjdfstest() {
    run_within(LONG, |sandbox| {
        let volume = sandbox.gocryptfs_volume("lower", "");
        sandbox.pjdfstest(&volume.for_cryptfs().mount("allow_other,suid,dev"));
        volume.assert_fsck_is_clean();
    });
}

fn fsx(operations: u32, seed: u32, variant: &str, options: &str) {
    run_within(LONG, |sandbox| {
        let volume = sandbox.gocryptfs_volume(sandbox.tmpfs("disk", 64), variant);
        let view = volume.for_cryptfs().mount(options);
        sandbox.fsx(&view.join("fsx.dat"), operations, seed);
        let cached = fs::read(view.join("fsx.dat")).unwrap();
        drop(view);
        assert_holds(volume.mount_with_gocryptfs().join("fsx.dat"), cached);
    });
}

#[test]
fn fsx_leaves_a_file_that_gocryptfs_reads() {
    fsx(4000, 1, "", "");
}

#[test]
fn fsx_under_xchacha_in_shared_mode() {
    fsx(1000, 2, "-xchacha", "shared");
}

//! Other people's file system test suites.

use std::fs;

use test_support::*;

#[test]
fn pjdfstest() {
    run_within(LONG, |sandbox| {
        sandbox.pjdfstest(&sandbox.volume("lower").mount("allow_other,suid,dev"));
    });
}

#[test]
fn pjdfstest_in_shared_mode() {
    run_within(LONG, |sandbox| {
        sandbox.pjdfstest(&sandbox.volume("lower").mount("allow_other,suid,dev,shared"));
    });
}

fn fsx(operations: u32, seed: u32, cipher: &str, options: &str) {
    run_within(LONG, |sandbox| {
        let mut view = sandbox.volume_with(sandbox.tmpfs("disk", 64), &["--cipher", cipher]).mount(options);
        let file = view.join("fsx.dat");
        sandbox.fsx(&file, operations, seed);
        let cached = fs::read(&file).unwrap();
        view.remount();
        assert_holds(file, cached);
    });
}

#[test]
fn fsx_under_aegis() {
    fsx(short_or_full(10_000, 100_000), 1, "aegis-256", "");
}

#[test]
fn fsx_under_xchacha() {
    fsx(1000, 2, "xchacha20-poly1305", "");
}

#[test]
fn fsx_in_shared_mode() {
    fsx(short_or_full(2000, 20_000), 3, "aegis-256", "shared");
}

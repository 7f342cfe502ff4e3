//! A file that is replaced or emptied while others use it, however the calls interleave.

use std::fs::{self, File};
use std::sync::Barrier;
use std::thread;

use rustix::fs::FallocateFlags;
use test_support::{LONG, MIB, open_rw, stat, stored_by};

use crate::run;

#[test]
fn a_large_file_opens_while_it_is_replaced_again_and_again() {
    run(LONG, |sandbox| {
        let view = sandbox.volume("lower").mount("");
        let target = view.join("target");
        let replace = |name: String| {
            let file = File::create(view.join(&name)).unwrap();
            rustix::fs::fallocate(file, FallocateFlags::empty(), 0, 2 * MIB as u64).unwrap();
            fs::rename(view.join(name), &target).unwrap();
        };
        replace("first".into());
        thread::scope(|scope| {
            let write = |writer: u32| scope.spawn(move || (0..100).for_each(|_| replace(writer.to_string())));
            let writers: Vec<_> = (0..4).map(write).collect();
            let read = || {
                while !writers.iter().all(|writer| writer.is_finished()) {
                    assert_eq!(File::open(&target).unwrap().metadata().unwrap().len(), 2 * MIB as u64);
                }
            };
            thread::scope(|scope| (0..8).for_each(|_| drop(scope.spawn(read))));
        });
    });
}

/// With `FUSE_ATOMIC_O_TRUNC` the kernel sets its size to zero a second time, and tells nobody.
#[test]
fn a_file_that_is_grown_while_it_is_opened_with_o_trunc_has_one_size() {
    run(LONG, |sandbox| {
        let view = sandbox.volume("lower").mount("");
        let path = view.join("file");
        let stored = stored_by(&view, || drop(File::create(&path).unwrap()));
        let file = open_rw(&path);
        for round in 0..1500 {
            let start = Barrier::new(3);
            thread::scope(|scope| {
                for _ in 0..2 {
                    scope.spawn(|| (start.wait(), file.set_len(100).unwrap()));
                }
                start.wait();
                File::create(&path).unwrap();
            });
            assert_eq!(stat(&path).len() == 0, stat(&stored).len() == 0, "round {round}");
        }
    });
}

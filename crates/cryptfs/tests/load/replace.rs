//! A name that is replaced by renames always leads to some file, however the calls interleave.

use std::fs::{self, File};
use std::thread;

use rustix::fs::FallocateFlags;

use crate::common::{LONG, MIB};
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

use std::thread;

use cryptfs_format::gocryptfs::{Names, Settings};
use wrapfs::internal::Driver;

const THREADS: u64 = 4;
const ROUNDS: u64 = 60;

/// Each thread has its own stripes, which share blocks with the others' and arrive out of order.
#[test]
fn threads_that_grow_and_read_one_file_lose_no_byte() {
    let lower = tempfile::tempdir().unwrap();
    let layer = crate::layer_with(Settings { names: Names::Plain, ..Settings::default() });
    let driver = Driver::new(layer, lower.path(), false).unwrap();
    let file = &driver.create("file").unwrap();
    for stripe in [100, 4096, 9000] {
        file.set_size(0).unwrap();
        let bytes = move |number: u64| vec![number as u8 + 1; stripe as usize];
        thread::scope(|scope| {
            for thread in 0..THREADS {
                scope.spawn(move || {
                    for number in (0..ROUNDS).map(|round| round * THREADS + thread) {
                        let range = number * stripe..(number + 1) * stripe;
                        file.write(&bytes(number), range.start).unwrap();
                        file.punch_hole(range.clone()).unwrap();
                        assert!(file.read(range.clone()).unwrap() == vec![0; stripe as usize]);
                        file.write(&bytes(number), range.start).unwrap();
                        assert!(
                            file.read(range.start..range.end + stripe).unwrap().starts_with(&bytes(number))
                        );
                    }
                });
            }
        });
        assert!(file.read(0..1 << 22).unwrap() == Vec::from_iter((0..ROUNDS * THREADS).flat_map(bytes)));
    }
}

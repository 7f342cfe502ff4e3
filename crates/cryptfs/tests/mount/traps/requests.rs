//! Replies that must not be cut short.

use std::fs;
use std::thread;
use std::time::Duration;

use test_support::*;

/// The kernel takes an empty reply for the end of the folder.
#[test]
fn a_listing_goes_on_past_a_batch_of_invisible_entries() {
    run(|sandbox| {
        // tmpfs lists in the order of creation or its reverse, so the batches lie in between.
        let mut view = sandbox.volume(sandbox.tmpfs("disk", 64)).mount("");
        let names = ["a", "b", "c"];
        for name in names {
            fs::write(view.join(name), "").unwrap();
            for number in 0..3000 {
                fs::write(view.lower().join(format!("._{name}{number}{}", "x".repeat(100))), "").unwrap();
            }
        }
        now_and_after_remount(&mut view, |view| assert_eq!(list(view), names));
    });
}

/// Stopping a process interrupts its system calls, as a debugger or a suspend does.
#[test]
fn a_daemon_that_is_interrupted_again_and_again_fails_no_request() {
    with_view(|view| {
        let (daemon, bytes) = (view.daemon(), noise(1, 30 * PAGE));
        let paths: Vec<_> = (0..100).map(|number| view.join(number.to_string())).collect();
        thread::scope(|scope| {
            let worker = scope.spawn(|| paths.iter().for_each(|path| write_synced(path, &bytes)));
            while !worker.is_finished() {
                drop(daemon.pause());
                thread::sleep(Duration::from_millis(2));
            }
        });
        now_and_after_remount(view, |_| paths.iter().for_each(|path| assert_holds(path, &bytes)));
    });
}

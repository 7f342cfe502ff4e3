//! A wrong ending may be another machine's write, its crash, or damage. sshfs has no locks to tell which.

use std::fs::{self, File};
use std::io::Write;

use rustix::io::Errno;
use test_support::*;

use crate::sftp::Sftp;
use crate::storage::{Client, Server, two_machines};

#[test]
fn a_file_that_another_machine_is_growing_reads_without_an_error() {
    run(|sandbox| {
        let [here, there] = two_machines(sandbox, &Sftp::new(sandbox));
        let bytes = noise(1, 300 * 1000);
        let mut file = File::create(there.join("file")).unwrap();
        std::thread::scope(|scope| {
            let writer = scope.spawn(|| {
                for piece in bytes.chunks(1000) {
                    file.write_all(piece).and_then(|()| file.sync_data()).unwrap();
                    std::thread::sleep(std::time::Duration::from_millis(3));
                }
            });
            while !writer.is_finished() {
                assert!(bytes.starts_with(&fs::read(here.join("file")).unwrap()));
            }
        });
    });
}

#[test]
fn the_log_of_a_live_mount_is_left_alone_and_that_of_a_dead_one_is_replayed() {
    run(|sandbox| {
        let server = Sftp::new(sandbox);
        let [_, there] = two_machines(sandbox, &server);
        // A new client has nothing in its cache.
        let mount =
            |name| Volume::at(sandbox, Client::new(sandbox, &server, name).point.join("volume")).mount("");
        let (on_server, bytes) = (server.folder().join("volume"), noise(1, 9 * PAGE));
        let stored = added_by(&on_server, || write_synced(there.join("file"), &bytes)).remove(0);
        // This keeps the daemon from removing its intent log as idle.
        let _writer = open_rw(there.join("file"));
        // The write has arrived only in part.
        open_rw(on_server.join(stored)).set_len(4 * 4096 + 100).unwrap();
        assert_fails(fs::read(mount("third").join("file")), Errno::IO);

        there.daemon().kill();
        rustix::mount::unmount(&*there, rustix::mount::UnmountFlags::DETACH).unwrap();
        assert_holds(mount("fourth").join("file"), &bytes[..4 * PAGE]);
        assert_eq!(intent_logs(&on_server).len(), 0);
    });
}

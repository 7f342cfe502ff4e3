//! The server goes away and comes back, or fills up.

use std::fs::{self, File};
use std::io::{Read, Write};

use rustix::io::Errno;
use test_support::*;

use crate::gluster::{Caches, Gluster};
use crate::sftp::Sftp;
use crate::storage::{Client, Server, assert_check_is_clean, test_on_each_storage, two_machines};

fn views_give_errors_and_then_recover(sandbox: &Sandbox, server: &mut dyn Server) {
    let mut views = two_machines(sandbox, server);
    let (path, contents) = ("folder/deeper/file", noise(1, 3 * PAGE));
    fs::create_dir_all(views[0].join("folder/deeper")).unwrap();
    write_synced(views[0].join(path), &contents);
    assert_holds(views[1].join(path), &contents);
    // Its lower descriptor may die with the connection, and must not be what later opens get.
    let _reader = File::open(views[1].join(path)).unwrap();
    let mut writer = File::create(views[0].join("log")).unwrap();
    writer.write_all(b"kept").unwrap();
    writer.sync_all().unwrap();
    let daemons = views.each_ref().map(|view| view.daemon().pid());

    server.stop();
    assert!(writer.write_all(b" and lost").and_then(|()| writer.sync_all()).is_err());
    for view in &views {
        assert!(fs::read(view.join(path)).is_err());
        assert!(fs::write(view.join("folder/new"), "text").is_err());
        // A sync tool above would take that for a deletion.
        assert_ne!(errno(fs::metadata(view.join("folder/unknown"))), Some(Errno::NOENT));
    }

    // A server that this process starts would flush its copy of the descriptor, and so wait for itself.
    drop(writer);
    server.start();
    for (n, view) in views.iter().enumerate() {
        eventually_eq(|| fs::read(view.join(path)).is_ok_and(|found| found == contents), true);
        eventually("it takes writes", || fs::write(view.join(format!("folder/new-{n}")), "text").is_ok());
    }
    for view in &views {
        assert_holds(view.join("log"), "kept");
        assert_holds(view.join("folder/new-1"), "text");
    }
    assert_eq!(list(views[1].join("folder")), ["deeper", "new-0", "new-1"]);
    assert_eq!(views.each_ref().map(|view| view.daemon().pid()), daemons);
    assert_check_is_clean(sandbox, server);
    // If the client took the last write and failed later, that is a loss.
    assert!(views[0].try_unmount().err().is_none_or(|error| error.contains("writes were lost")));
}

test_on_each_storage!(views_give_errors_and_then_recover);

#[test]
fn a_full_server_is_reported_and_costs_nothing_that_was_synced() {
    run(|sandbox| {
        sandbox.tmpfs("sftp", 2);
        let [mut view, other] = two_machines(sandbox, &Sftp::new(sandbox));
        let mut file = File::create(view.join("file")).unwrap();
        file.write_all(&noise(1, 5000)).unwrap();
        file.sync_all().unwrap();
        // sftp-server takes many seconds to work off a backlog of small writes.
        assert!((0..1000).any(|_| file.write_all(&[1; 100_000]).is_err()));
        drop(file);
        let mut synced = vec![0; 5000];
        File::open(other.join("file")).unwrap().read_exact(&mut synced).unwrap();
        assert_same(&synced, &noise(1, 5000), "the synced part");

        let mut small = File::create(view.join("small")).unwrap();
        assert!(small.write_all(&[1; 500_000]).and(nix::unistd::close(small).map_err(Into::into)).is_err());
        fs::remove_file(view.join("file")).unwrap();
        eventually("there is room", || fs::write(view.join("small"), [1; 500_000]).is_ok());
        view.unmount_after_a_loss();
    });
}

/// Without its write-behind cache, GlusterFS fails the `write` itself, and a shell looks at nothing else.
#[test]
fn a_write_that_a_full_gluster_refuses_fails_in_the_view() {
    run(|sandbox| {
        sandbox.tmpfs("brick", 2);
        let server = Gluster::new(sandbox, Caches::Off);
        let client = Client::new(sandbox, &server, "client");
        let view = sandbox.volume(client.point.join("volume")).mount("");
        let files = [client.point.join("plain"), view.join("file")].map(|path| File::create(path).unwrap());
        assert_fails(fs::write(server.folder().join("filler"), vec![1; 2 * MIB]), Errno::NOSPC);
        for mut file in files {
            assert_fails(file.write_all(b"text"), Errno::NOSPC);
        }
    });
}

/// sshfs takes the write and fails the `close`, at which a shell never looks.
#[test]
fn a_write_that_only_close_could_report_shows_in_status_and_fails_unmount() {
    run(|sandbox| {
        sandbox.tmpfs("sftp", 1);
        let server = Sftp::new(sandbox);
        let [mut view, _] = two_machines(sandbox, &server);
        assert_fails(fs::write(server.folder().join("filler"), vec![1; MIB]), Errno::NOSPC);
        sandbox.command("sh").args(["-c", r#"echo text >"$0""#]).arg(view.join("file")).succeeds();
        let status = sandbox.cryptfs().arg("status").arg(&*view).succeeds();
        assert!(status.contains("writes were lost"), "{status}");
        view.unmount_after_a_loss();
    });
}

//! What one machine closed, the other sees at its next open. None of these tests waits for it.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::FileExt;

use rustix::fs::OFlags;
use rustix::io::Errno;
use test_support::*;

use crate::gluster::{Caches, Gluster};
use crate::storage::{Server, assert_check_is_clean, test_on_each_storage, two_machines};

fn what_was_closed_is_seen_at_the_next_open(sandbox: &Sandbox, server: &mut dyn Server) {
    let views = two_machines(sandbox, server);
    let status = sandbox.cryptfs().args(["status", "--json"]).succeeds();
    let status: serde_json::Value = serde_json::from_str(&status).unwrap();
    assert_eq!([0, 1].map(|n| status["mounts"][n]["shared"].as_bool()), [Some(true); 2]);

    for (n, name) in ["short".into(), "long".repeat(60)].into_iter().enumerate() {
        let (writer, reader) = (&views[n], &views[1 - n]);
        let path = format!("folder-{n}/{name}");
        let (written, read) = (writer.join(&path), reader.join(&path));
        assert_fails(File::open(&read), Errno::NOENT);
        fs::create_dir(written.parent().unwrap()).unwrap();
        assert_fails(File::open(&read), Errno::NOENT);
        fs::write(&written, noise(1, 3 * PAGE)).unwrap();
        assert_holds(&read, noise(1, 3 * PAGE));

        // A descriptor that stays open must not hide changes from later opens. The size and the mtime's seconds do not change.
        let _lasting = File::open(&read).unwrap();
        for (seed, len) in [(2, 3 * PAGE), (3, 3 * PAGE), (4, MIB + 1), (5, 10), (6, 0), (7, PAGE)] {
            fs::write(&written, noise(seed, len)).unwrap();
            assert_holds(&read, noise(seed, len));
        }
        open_rw(&written).write_all_at(&noise(8, PAGE), 0).unwrap();
        assert_holds(&read, noise(8, PAGE));
        for seed in 9..12 {
            fs::write(writer.join("new"), noise(seed, PAGE)).unwrap();
            fs::rename(writer.join("new"), &written).unwrap();
            assert_holds(&read, noise(seed, PAGE));
        }
        let file = open_rw(&written);
        let mut mapping = map_shared(&file);
        mapping.copy_from_slice(&noise(12, PAGE));
        drop((mapping, file));
        assert_holds(&read, noise(12, PAGE));
        fs::remove_file(&written).unwrap();
        assert_fails(File::open(&read), Errno::NOENT);
    }
    assert_check_is_clean(sandbox, server);
}

fn appends_by_turns_all_land_at_the_end(sandbox: &Sandbox, server: &mut dyn Server) {
    let views = two_machines(sandbox, server);
    let mut expected = Vec::new();
    for n in 0..20 {
        let mut log =
            open(views[n % 2].join("log"), OFlags::WRONLY | OFlags::APPEND | OFlags::CREATE).unwrap();
        log.write_all(&noise(n as u64, 700)).unwrap();
        expected.extend(noise(n as u64, 700));
    }
    views.iter().for_each(|view| assert_holds(view.join("log"), &expected));
}

/// Network clients keep a deleted file under a hidden name for as long as it is open below.
fn a_folder_can_be_removed_as_soon_as_its_files_are_closed(sandbox: &Sandbox, server: &mut dyn Server) {
    let client = crate::storage::Client::new(sandbox, server, "client");
    let view = sandbox.volume(client.point.join("volume")).mount("");
    client.network.set_round_trip(std::time::Duration::from_millis(2));
    for _ in 0..10 {
        fs::create_dir(view.join("folder")).unwrap();
        fs::write(view.join("folder/file"), "text").unwrap();
        fs::remove_file(view.join("folder/file")).unwrap();
        fs::remove_dir(view.join("folder")).unwrap();
    }
}

fn a_machine_sees_its_own_writes_at_once(sandbox: &Sandbox, server: &mut dyn Server) {
    let [view, other] = two_machines(sandbox, server);
    let (path, expected) = (view.join("file"), noise(1, 30 * 1000));
    let mut writer = File::create_new(&path).unwrap();
    let reader = open(&path, OFlags::RDONLY | OFlags::DIRECT).unwrap();
    for (n, piece) in expected.chunks(1000).enumerate() {
        writer.write_all(piece).unwrap();
        let len = (n + 1) * 1000;
        match n % 3 {
            0 => assert_eq!(stat(&path).len(), len as u64),
            1 => assert_eq!(
                fs::read_dir(&view).unwrap().next().unwrap().unwrap().metadata().unwrap().len(),
                len as u64
            ),
            _ => {
                let mut found = vec![0; len];
                reader.read_exact_at(&mut found, 0).unwrap();
                assert_same(&found, &expected[..len], n);
            }
        }
    }
    writer.write_all(b"end").unwrap();
    writer.set_modified(std::time::UNIX_EPOCH + LONG).unwrap();
    drop(writer);
    assert_eq!(
        File::open(other.join("file")).unwrap().metadata().unwrap().modified().unwrap(),
        std::time::UNIX_EPOCH + LONG
    );
}

/// sshfs cannot punch holes.
#[test]
fn fsx_passes_on_gluster_and_the_other_machine_agrees() {
    run(|sandbox| {
        let [view, other] = two_machines(sandbox, &Gluster::new(sandbox, Caches::Coherent));
        sandbox.fsx(&view.join("fsx.dat"), 500, 1);
        assert_holds(other.join("fsx.dat"), fs::read(view.join("fsx.dat")).unwrap());
    });
}

test_on_each_storage!(
    a_machine_sees_its_own_writes_at_once,
    what_was_closed_is_seen_at_the_next_open,
    appends_by_turns_all_land_at_the_end,
    a_folder_can_be_removed_as_soon_as_its_files_are_closed,
);

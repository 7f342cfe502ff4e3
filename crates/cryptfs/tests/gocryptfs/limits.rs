//! What the format has no room for, and what it does to attributes outside `user.`.

use std::fs;
use std::os::unix::fs::{FileExt, symlink};

use rustix::io::Errno;
use test_support::*;

#[test]
fn with_plain_names_nothing_reaches_the_configuration() {
    run(|sandbox| {
        let volume = sandbox.gocryptfs_volume("lower", "-plaintextnames");
        let stored = volume.lower().join("gocryptfs.conf");
        let (before, view) = (fs::read(&stored).unwrap(), volume.for_cryptfs().mount(""));
        let (config, other) = (view.join("gocryptfs.conf"), view.join("GOCRYPTFS.CONF"));
        fs::write(&other, "mine").unwrap();
        assert_eq!(list(&view), ["GOCRYPTFS.CONF"]);
        assert_fails(fs::write(&config, ""), Errno::PERM);
        assert_fails(fs::remove_file(&config), Errno::PERM);
        assert_fails(fs::rename(&other, &config), Errno::PERM);
        assert_holds(other, "mine");
        assert_holds(stored, before);
    });
}

#[test]
fn what_is_too_long_to_store_is_refused_and_leaves_nothing() {
    run(|sandbox| {
        let volume = sandbox.gocryptfs_volume("lower", "");
        let view = volume.for_cryptfs().mount("");
        let link = view.join("n".repeat(255));
        assert_fails(symlink("t".repeat(3040), &link), Errno::NAMETOOLONG);
        assert_eq!(list(volume.lower()), ["gocryptfs.conf", "gocryptfs.diriv"]);
        symlink("t".repeat(3039), &link).unwrap();
        assert_fails(set_attribute(&view, &format!("user.{}", "a".repeat(171)), ""), Errno::RANGE);
        assert_fails(open_rw(view.join("file")).set_len(i64::MAX as u64), Errno::FBIG);
    });
}

/// The lower file system cannot drop them at a write, as it sees only an encrypted name.
#[test]
fn a_files_capabilities_are_encrypted_and_go_when_it_is_changed() {
    const NAME: &str = "security.capability";
    let net_raw = [0x0200_0001_u32, 1 << 13, 0, 0, 0].map(u32::to_le_bytes).concat();
    run(|sandbox| {
        for options in ["suid", "suid,shared"] {
            let volume = sandbox.gocryptfs_volume(options, "-plaintextnames");
            let view = volume.for_cryptfs().mount(options);
            let changes: [fn(fs::File); 2] =
                [|file| file.write_all_at(b"new", 0).unwrap(), |file| file.set_len(1).unwrap()];
            for change in changes {
                write_synced(view.join("program"), "old");
                set_attribute(view.join("program"), NAME, &net_raw).unwrap();
                assert_eq!(attribute(view.join("program"), NAME).unwrap(), net_raw);
                assert_fails(attribute(volume.lower().join("program"), NAME), Errno::NODATA);
                change(open_rw(view.join("program")));
                assert_fails(attribute(view.join("program"), NAME), Errno::NODATA);
            }
        }
    });
}

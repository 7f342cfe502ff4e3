//! The generator that tells systemd about DIR. tests/debian/parts/fstab.sh boots with it.

use std::fs;

use test_support::{Run, require_tool};

use crate::machine::{installed, set_fstab};

const GENERATOR: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/../../dist/systemd/system-generators/cryptfs-fstab-generator");

#[test]
fn each_view_waits_for_its_storage_and_nofail_asserts_it() {
    installed(|root| {
        require_tool("systemd-escape");
        let units = root.sandbox.folder(root.path("units"));
        let generate = || root.sandbox.command(GENERATOR).arg(&units).succeeds();
        generate();
        set_fstab(
            "/dev/sda1 /media ext4 nofail 0 0\n\
             /media/a\\012ExecStart=b /newline fuse.cryptfs nofail 0 0\n\
             /media/my\\040vault%n /srv/a-b fuse.cryptfs noatime,nofail 0 0\n\
             /nas/vault /team cryptfs _netdev,x-nofail 0 0\n\
             /nas/own /own cryptfs nofail,setuid=ann 0 0\n",
        );
        generate();
        assert_eq!(fs::read_dir(&units).unwrap().count(), 3);
        assert!(!root.read("units/own.mount.d/cryptfs.conf").contains("Assert"));
        assert_eq!(
            root.read(r"units/srv-a\x2db.mount.d/cryptfs.conf"),
            "[Unit]\nRequiresMountsFor=\"/media/my vault%%n\"\nAssertPathExists=/media/my vault%%n\n"
        );
        assert_eq!(
            root.read("units/team.mount.d/cryptfs.conf"),
            "[Unit]\nRequiresMountsFor=\"/nas/vault\"\n"
        );
    });
}

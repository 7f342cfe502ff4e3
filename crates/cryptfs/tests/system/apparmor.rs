//! The script that adds the AppArmor rules, on a policy folder of the test's own.
//! tests/debian/parts/apparmor.sh has a kernel enforce them.

use std::fs;

use test_support::{Run, Shell, as_root};

const SET_UP: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../dist/apparmor/set-up");
const PROFILE: &str = "etc/apparmor.d/cryptfs";
const LOCAL: &str = "etc/apparmor.d/local/fusermount3";

fn set_up(root: &Shell, action: &str) {
    root.sandbox.command(SET_UP).arg(action).env("DPKG_ROOT", root.path("")).succeeds();
}

#[test]
fn rules_are_added_only_where_needed_and_removed_whole() {
    as_root(|root| {
        root.write("etc/apparmor.d/abi/3.0", "");
        root.write(LOCAL, "# Mine");
        set_up(root, "add");
        assert!(!root.path(PROFILE).is_symlink());
        assert_eq!(root.read(LOCAL), "# Mine");

        root.write("etc/apparmor.d/abi/4.0", "");
        root.write("etc/apparmor.d/fusermount3", "");
        set_up(root, "add");
        set_up(root, "add");
        assert_eq!(fs::read_link(root.path(PROFILE)).unwrap(), *"/usr/share/cryptfs/apparmor/cryptfs");
        assert_eq!(
            root.read(LOCAL),
            "# Mine\ninclude if exists \"/usr/share/cryptfs/apparmor/fusermount3-rules\"\n"
        );

        set_up(root, "remove");
        assert!(!root.path(PROFILE).is_symlink());
        assert_eq!(root.read(LOCAL), "# Mine\n");
    });
}

#[test]
fn an_administrators_own_profile_stays() {
    as_root(|root| {
        root.write("etc/apparmor.d/abi/4.0", "");
        root.write(PROFILE, "mine");
        set_up(root, "add");
        set_up(root, "remove");
        assert_eq!(root.read(PROFILE), "mine");
    });
}

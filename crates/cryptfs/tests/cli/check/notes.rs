//! What is no damage, and worth knowing all the same: folders that cannot be removed, and long stored paths.

use std::fs;
use std::path::Path;

use rustix::io::Errno;
use test_support::{Shell, as_both, as_root, assert_fails};

use super::fixture::{Fixture, put};

/// Runs `test` on a volume of each format, while that is mounted on `view`.
fn in_both_formats(shell: &Shell, fill: impl Fn(&Path), test: impl Fn(&Fixture)) {
    shell.ok("init --kdf-cost low native");
    shell.sandbox.gocryptfs_volume(shell.path("gocryptfs"), "");
    for lower in ["native", "gocryptfs"] {
        assert_eq!(shell.run(&format!("mount {lower} view")).code, Some(0));
        test(&Fixture::through(shell, lower, &shell.path("view"), &fill));
        shell.ok("unmount view");
    }
}

#[test]
fn what_keeps_an_empty_folder_is_named_at_once_and_moving_it_frees_the_folder() {
    as_root(|shell| {
        let blockers = [
            (
                "rsync",
                ".oodIboPikkvjaJ5enxjBBoSZMCNpUOYYryXwvVobw8PT0GhkoYNMx1c.RvHEsc",
                "unfinished transfer",
            ),
            ("nfs", ".nfs000000000012d68700000001", "still open"),
            ("tool", ".rsync-partial/file", "another program's"),
            ("litter", "._folder/file", "another program's"),
        ];
        let fill = |view: &Path| blockers.iter().for_each(|it| fs::create_dir(view.join(it.0)).unwrap());
        in_both_formats(shell, fill, |fixture| {
            for (folder, blocker, words) in blockers {
                put(fixture.stored(folder), blocker, "someone's");
                let clear = shell.path("view").join(folder);
                assert_fails(fs::remove_dir_all(&clear), Errno::NOTEMPTY);

                let report = fixture.check("", 0);
                assert_eq!(report.findings(), [format!("{folder}/? in-the-way")]);
                let field = |name: &str| report.0["findings"][0][name].as_str().unwrap();
                assert!(field("message").contains(words), "{report:?}");
                let aside = fixture.lower().with_extension(folder);
                fs::rename(fixture.lower().join(field("stored")), aside).unwrap();
                fs::remove_dir(clear).unwrap();
            }
        });
    });
}

#[test]
fn paths_past_a_tools_limit_get_one_note() {
    as_both(|shell| {
        // Each of these names is stored in 55 characters, so seven levels come to 400 with this folder's name.
        let seven = "a/b/c/d/e/f/g";
        let fixture = Fixture::at(shell, "12345678", "", |view| put(view, seven, "text"));
        assert_eq!(fixture.check("", 0).findings(), [""; 0]);

        fs::rename(fixture.lower(), shell.path("123456789")).unwrap();
        let lengths = || {
            let report: serde_json::Value =
                serde_json::from_str(&shell.ok("check --json 123456789")).unwrap();
            let findings = report["findings"].as_array().unwrap().iter();
            Vec::from_iter(
                findings.map(|it| ["limit", "count", "longest"].map(|name| it[name].as_u64().unwrap())),
            )
        };
        assert_eq!(lengths(), [[400, 1, 401]]);

        let deep = "x/".repeat(72);
        (0..3).for_each(|number| shell.write(format!("clear/{deep}{number}"), ""));
        shell.ok("import 123456789 clear");
        assert_eq!(lengths(), [[400, 70, 4097], [4095, 3, 4097]]);
        let text = shell.ok("check 123456789");
        assert!(text.lines().count() < 10 && text.contains("OneDrive") && text.contains("rsync"), "{text}");
        assert_eq!(shell.ok("check -q 123456789"), "");
    });
}

#[test]
fn a_gocryptfs_folders_iv_counts_as_a_path() {
    as_root(|shell| {
        // The deepest folder's path has 400 characters in gocryptfs's format.
        in_both_formats(
            shell,
            |view| fs::create_dir_all(view.join("x/".repeat(17))).unwrap(),
            |fixture| {
                let report = fixture.check("", 0);
                let longest = if fixture.lower().ends_with("native") { 6 + 17 * 56 } else { 416 };
                assert_eq!(report.findings(), [format!("{}x long-path", "x/".repeat(16))]);
                assert_eq!(report.0["findings"][0]["longest"], longest);
            },
        );
    });
}

//! `cryptfs status`, and the warning about clear files.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use serde_json::{Value, json};
use test_support::{MOUNT_NEW, Run, User, as_both, as_root};

#[test]
fn it_describes_each_view() {
    as_root(|shell| {
        assert_eq!(shell.ok("status"), "No Cryptfs view is mounted.\n");
        assert_eq!(
            serde_json::from_str::<Value>(&shell.ok("status --json")).unwrap(),
            json!({ "mounts": [] })
        );
        shell.refuses("status --json view", &["not a Cryptfs view"]);

        shell.ok("mount --init --kdf-cost low lower view --cipher aegis-256 -o shared,strict");
        let (view, lower, pid) = (shell.path("view"), shell.path("lower"), shell.daemon("view").pid());
        let expected = json!({
            "view": view, "lower": lower, "user": "root", "uid": 0, "state": "mounted", "pid": pid,
            "cipher": "aegis-256", "scope": "user", "options": ["rw", "nosuid", "nodev", "strict"], "shared": true,
            "shared_because": "the mount's options ask for it",
            "format": "cryptfs", "container": false, "warnings": [], "name": null, "ciphertext": null, "idle_seconds": null, "expires": null,
            "access": [{ "kind": "user", "id": 0, "name": "root", "granted": false, "read_only": false, "until": null }],
        });
        assert_eq!(shell.status("view"), expected);
        let (view, lower) = (view.display(), lower.display());
        let expected = format!(
            "{view}\n  state:   mounted\n  lower:   {lower}\n  access:  user root has the key\n  user:    root\n  \
             scope:   user\n  options: rw,nosuid,nodev,strict\n  shared:  yes\n  because: the mount's options ask for it\n  \
             format:  cryptfs\n  cipher:  aegis-256\n  pid:     {pid}\n"
        );
        assert_eq!(shell.ok("status"), expected);

        shell.ok("mount --init --kdf-cost low other");
        assert_eq!(shell.ok("status").matches("state:").count(), 2);
        assert_eq!(shell.ok("status view"), expected);
    });
}

#[test]
fn it_counts_and_times_requests_when_asked() {
    as_root(|shell| {
        shell.ok(MOUNT_NEW);
        (0..7).for_each(|number| std::fs::create_dir(shell.path(format!("view/{number}"))).unwrap());
        // A request is counted just after its answer.
        test_support::eventually("seven are counted", || {
            let text = shell.ok("status --requests");
            text.lines().any(|line| line.split_whitespace().take(2).eq(["mkdir", "7"]))
        });
        let status: Value = serde_json::from_str(&shell.ok("status --requests --json view")).unwrap();
        let kinds = status["mounts"][0]["requests"].as_array().unwrap();
        assert!(kinds.iter().all(|kind| kind["kind"] != "rename"));
        let mkdir = kinds.iter().find(|kind| kind["kind"] == "mkdir").unwrap();
        let times = ["median_ns", "p99_ns", "max_ns", "total_ns"].map(|field| mkdir[field].as_u64().unwrap());
        assert!(mkdir["count"] == 7 && times[0] > 0 && times.is_sorted(), "{mkdir}");
    });
}

#[test]
fn root_sees_all_of_a_users_view_and_a_stranger_only_what_is_public() {
    as_root(|root| {
        let own = root.as_user(|shell| {
            shell.ok(MOUNT_NEW);
            shell.write("lower/diary", "clear");
            shell.status("view")
        });
        assert_eq!((&own["user"], own["warnings"].as_array().unwrap().len()), (&json!("nobody"), 1));
        assert_eq!(root.status("../user/view"), own);

        let mut public = own;
        for private in ["format", "cipher", "container", "scope", "shared", "access"] {
            public[private] = Value::Null;
        }
        public["warnings"] = json!([]);
        assert_eq!(User::www_data().run(|| root.status("../user/view")), public);
    });
}

#[test]
fn awkward_paths_are_escaped_and_lose_nothing() {
    as_both(|shell| {
        let lower = OsStr::from_bytes(b"l, \\040\"\n\x1b[2J\xff");
        let view = OsStr::from_bytes(b"v, \\040\t\n\xc2\x9b\xfe");
        let created = shell.command("mount --init --kdf-cost low").args([lower, view]).succeeds();
        let text = shell.command("status").arg(view).succeeds();
        assert!(
            text.contains(r#"l, \040"\n\u{1b}[2J\xff"#) && text.contains(r"v, \040\t\n\u{9b}\xfe"),
            "{text}"
        );
        let all = created + &text + &shell.ok("status --json");
        assert!(!all.contains(|character: char| character.is_control() && character != '\n'), "{all:?}");

        let status = shell.status(view);
        for (field, name) in [("lower", lower), ("view", view)] {
            let path = shell.path(name);
            let hex: String = path.as_os_str().as_bytes().iter().map(|byte| format!("{byte:02x}")).collect();
            assert_eq!(status[format!("{field}_hex")], hex);
            assert_eq!(status[field], *path.to_string_lossy());
        }
        shell.command("unmount").arg(view).succeeds();
    });
}

#[test]
fn mount_and_status_warn_of_clear_files() {
    as_both(|shell| {
        shell.ok(MOUNT_NEW);
        shell.write("view/encrypted", "");
        shell.write("lower/.DS_Store", "");
        assert_eq!(shell.status("view")["warnings"], json!([]));
        shell.write("lower/a\x1b[2J", "");
        assert!(shell.ok("status view").contains(r"unencrypted files: a\u{1b}[2J"));
        shell.ok("unmount view");

        for number in 0..7 {
            shell.write(format!("lower/letter{number}"), "");
        }
        let words = r"unencrypted files: a\u{1b}[2J, letter0, letter1, letter2, letter3 and 3 more";
        shell.run("mount lower lower").warns(&[words, "cryptfs adopt"]);
        assert!(shell.status("lower")["warnings"][0].as_str().unwrap().ends_with(words));
    });
}

#[test]
fn it_warns_when_the_lower_folder_was_deleted_but_not_when_it_was_moved() {
    as_both(|shell| {
        shell.ok(MOUNT_NEW);
        shell.write("view/note", "text");
        shell.program("mv lower moved").succeeds();
        assert_eq!(shell.status("view")["warnings"], json!([]));
        shell.program("rm -r moved").succeeds();
        // A new folder at the old path is not the one that the daemon has.
        shell.program("mkdir lower").succeeds();
        assert!(shell.status("view")["warnings"][0].as_str().unwrap().contains("lower has been deleted"));
        assert!(shell.ok("status view").contains("hint:"));
        shell.ok("unmount view");
    });
}

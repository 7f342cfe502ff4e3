//! `ls`, `cat`, `locate`, and one stored file by itself.

use std::fs;

use serde_json::Value;
use test_support::{as_both, as_root, flip, noise};

use super::copying::imported;
use super::sample::*;
use crate::check::fixture::misspell;

#[test]
fn ls_lists_in_order_with_details_and_as_json() {
    as_both(|shell| {
        shell.write("clear/folder/odd\x1b[2J\n", "");
        imported(shell, small);
        let long = long_name();
        assert_eq!(shell.ok("ls lower"), format!("folder\n{long}\ntwin\n"));
        assert_eq!(shell.ok("ls lower /folder/"), "link\nodd\\u{1b}[2J\\n\nsecret\n");
        assert_eq!(shell.ok("ls lower folder/secret"), "folder/secret\n");
        let lines = shell.ok("ls -lR lower");
        let line = |n: usize| Vec::from_iter(lines.lines().nth(n).unwrap().split_whitespace());
        assert_eq!((line(0)[0], line(0)[5]), ("drwxr-x---", "folder"));
        assert_eq!(line(1)[3..], ["13", "2009-02-13T23:31:30Z", "folder/link", "->", "folder/secret"]);

        let json: Value = serde_json::from_str(&shell.ok("ls -R --json lower")).unwrap();
        let twin = &json["entries"][5];
        assert_eq!(json["entries"][2]["path"], "folder/odd\x1b[2J\n");
        assert_eq!((&twin["kind"], &twin["size"], &twin["links"]), (&"file".into(), &17.into(), &2.into()));
        assert!(shell.path("lower").join(twin["stored"].as_str().unwrap()).is_file());
    });
}

#[test]
fn locate_goes_both_ways() {
    as_root(|shell| {
        imported(shell, small);
        for clear in ["folder/link", &long_name(), "."] {
            let inner = shell.ok(&format!("locate lower {clear}"));
            let whole = shell.path("lower").join(inner.trim_end());
            assert!(whole.symlink_metadata().is_ok());
            assert_eq!(shell.ok(&format!("locate lower {inner}")), format!("{clear}\n"));
            if clear != "." {
                let both = shell.ok(&format!("locate lower lower/{inner} {}", whole.display()));
                assert_eq!(both, format!("{clear}\n{clear}\n"));
            }
        }
        let json: Value = serde_json::from_str(&shell.ok("locate --json lower twin")).unwrap();
        assert_eq!(
            shell.path("lower").join(json["entries"][0]["stored"].as_str().unwrap()),
            stored(shell, "lower", "twin")
        );
        shell.run("locate lower missing").fails(1, &["has no missing"]);
        shell.run("locate lower cryptfs.toml").fails(1, &["no clear path"]);
    });
}

#[test]
fn cat_refuses_what_is_no_file_and_reads_past_damage() {
    as_root(|shell| {
        shell.write("clear/text", "x".repeat(3 * 4048));
        imported(shell, small);
        shell.run("cat lower folder").fails(1, &["not a regular file"]);
        shell.run("cat lower folder/link").fails(1, &["links are not followed"]);
        shell.run("cat lower").fails(2, &["no file"]);
        shell.run_with("cat lower twin", "wrong").fails(12, &[]);

        flip(&stored(shell, "lower", "text"), 50);
        misspell(&stored(shell, "lower", "folder/secret"), &[20]);
        let outcome = shell.run("cat lower text twin");
        assert_eq!(outcome.code, Some(26));
        assert!(outcome.stdout == "\0".repeat(4048) + &"x".repeat(2 * 4048) + SECRET);
        let outcome = shell.run("ls lower folder");
        let made_up = outcome.stdout.strip_prefix("link\n").unwrap();
        assert_eq!(
            (outcome.code, shell.ok(&format!("cat lower folder/{made_up}"))),
            (Some(26), SECRET.into())
        );
    });
}

#[test]
fn one_stored_file_and_the_header_or_the_recovery_key_give_its_name_and_contents() {
    as_root(|shell| {
        small(shell, "clear");
        let created = shell.run(&format!("init {NEW} lower"));
        let other = shell.run(&format!("init {NEW} other"));
        shell.ok("import lower clear");
        let [file, long] = ["folder/secret", &long_name()].map(|clear| {
            let from = stored(shell, "lower", clear);
            let to = format!("backup/{}", from.file_name().unwrap().to_str().unwrap());
            shell.write(&to, fs::read(from).unwrap());
            to
        });
        // Where it lies, the header is found by itself.
        assert_eq!(shell.ok(&format!("cat {}", stored(shell, "lower", "folder/secret").display())), SECRET);
        fs::rename(shell.path("lower/cryptfs.toml"), shell.path("header")).unwrap();
        fs::remove_dir_all(shell.path("lower")).unwrap();

        for (number, (way, secret)) in
            [("--header header", test_support::PASSPHRASE), ("--recovery-key", created.recovery_key())]
                .iter()
                .enumerate()
        {
            let run = |line: &str| shell.run_with(&format!("{line} {way}"), secret);
            assert_eq!(run(&format!("ls {file}")).quiet_success(), "secret\n");
            assert_eq!(run(&format!("cat {file}")).quiet_success(), SECRET);
            run(&format!("export {file} out{number}")).quiet_success();
            assert_eq!(shell.read(&format!("out{number}/secret")), SECRET);

            // Its name was too long to stand alone, so it comes out under the stored one.
            run(&format!("export {long} long{number}")).warns(&[".name"]);
            let copy = shell.path(long.replace("backup", &format!("long{number}")));
            assert!(fs::read(copy).unwrap() == noise(1, 9000));
        }
        shell.run_with(&format!("cat {file} --recovery-key"), other.recovery_key()).fails(12, &[]);
        shell.run(&format!("cat {file} --header other/cryptfs.toml")).fails(12, &[]);
        shell.refuses(&format!("cat {file}"), &["--header", "--recovery-key"]);
    });
}

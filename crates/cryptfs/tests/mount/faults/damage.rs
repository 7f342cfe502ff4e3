//! Damage costs the page or entry that it hit, is logged once, and can be deleted.

use std::fs;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::Path;
use std::process::Stdio;

use rustix::io::Errno;
use test_support::*;

use super::{STORED_PAGE, failing_pages, put_page, stored_page};

/// Mounts `volume` for the length of `work`, and gives the errors and warnings that were logged.
fn logged(sandbox: &Sandbox, volume: &Volume, work: impl FnOnce(&Path)) -> Vec<String> {
    let view = sandbox.folder("logged");
    let mut mount = sandbox.cryptfs();
    mount.args(["mount", "--foreground", "--passphrase-file"]).arg(sandbox.passphrase_file());
    let daemon = mount.arg(volume.lower()).arg(&view).stderr(Stdio::piped()).spawn().unwrap();
    eventually("it is mounted", || {
        is_mounted(&view) && sandbox.cryptfs().arg("status").succeeds().contains("cipher:")
    });
    work(&view);
    sandbox.cryptfs().arg("unmount").arg(&view).succeeds();
    let log = String::from_utf8(daemon.wait_with_output().unwrap().stderr).unwrap();
    assert!(!log.contains("secret"), "a clear name is in the log: {log}");
    log.lines().filter(|line| !line.contains(": note: ")).map(String::from).collect()
}

#[track_caller]
fn assert_one_line(lines: &[String], words: &str) {
    assert!(lines.len() == 1 && lines[0].contains(words), "expected {words:?} once in {lines:#?}");
}

/// Another base64url character in the place of one.
fn misspelt(text: impl Into<std::ffi::OsString>, at: usize) -> std::ffi::OsString {
    let mut bytes = text.into().into_vec();
    bytes[at] = if bytes[at] == b'A' { b'B' } else { b'A' };
    std::ffi::OsString::from_vec(bytes)
}

#[test]
fn a_flipped_foreign_or_misplaced_page_fails_alone_and_is_logged_once() {
    run(|sandbox| {
        let mut view = sandbox.volume("lower").mount("");
        let bytes = noise(1, 40 * PAGE + 7);
        let other = stored_by(&view, || write_synced(view.join("other"), &bytes));
        for (index, kind) in [(0, "flipped"), (20, "flipped"), (0, "foreign"), (40, "foreign"), (9, "moved")]
        {
            let stored = stored_by(&view, || write_synced(view.join("secret"), &bytes));
            view.unmount();
            let mut page = match kind {
                "foreign" => stored_page(&other, index),
                "moved" => stored_page(&stored, index + 1),
                _ => stored_page(&stored, index),
            };
            page[STORED_PAGE / 2] ^= u8::from(kind == "flipped");
            put_page(&stored, index, &page);

            let lines = logged(sandbox, view.volume(), |view| {
                for _ in 0..3 {
                    assert_fails(fs::read(view.join("secret")), Errno::IO);
                }
                assert_eq!(failing_pages(&view.join("secret"), &bytes), [index]);
                assert_holds(view.join("other"), &bytes);
                fs::rename(view.join("secret"), view.join("secret 2")).unwrap();
                fs::rename(view.join("secret 2"), view.join("secret")).unwrap();
            });
            assert_one_line(&lines, &format!("page {index} "));
            assert_one_line(&lines, &format!("inode={}", stat(&stored).ino()));
            view.mount();
            fs::remove_file(view.join("secret")).unwrap();
        }
    });
}

#[test]
fn a_file_cut_short_fails_at_its_end_with_one_message_and_a_stump_can_be_deleted() {
    run(|sandbox| {
        let mut view = sandbox.volume("lower").mount("");
        let bytes = noise(1, 5 * PAGE);
        let stored = stored_by(&view, || write_synced(view.join("secret"), &bytes));
        view.unmount();
        open_rw(&stored).set_len(2 * STORED_PAGE as u64).unwrap();
        let lines = logged(sandbox, view.volume(), |view| {
            assert_fails(fs::read(view.join("secret")), Errno::IO);
            assert_eq!(failing_pages(&view.join("secret"), &bytes[..2 * PAGE]), [1]);
        });
        assert_one_line(&lines, "cut short");
        assert_one_line(&lines, "let the transfer finish");

        open_rw(&stored).set_len(100).unwrap();
        let lines = logged(sandbox, view.volume(), |view| {
            assert_fails(fs::read(view.join("secret")), Errno::IO);
            fs::remove_file(view.join("secret")).unwrap();
        });
        assert_one_line(&lines, "shorter than one page");
    });
}

#[test]
fn a_forged_link_fails_alone_and_can_be_deleted() {
    run(|sandbox| {
        let mut view = sandbox.volume("lower").mount("");
        symlink("target", view.join("other")).unwrap();
        let stored = stored_by(&view, || symlink("secret target", view.join("secret")).unwrap());
        view.unmount();
        let forged = misspelt(fs::read_link(&stored).unwrap(), 30);
        fs::remove_file(&stored).unwrap();
        symlink(forged, &stored).unwrap();
        let lines = logged(sandbox, view.volume(), |view| {
            assert_eq!(list(view), ["other", "secret"]);
            assert_fails(fs::read_link(view.join("secret")), Errno::IO);
            assert_fails(fs::read(view.join("secret")), Errno::IO);
            assert_eq!(fs::read_link(view.join("other")).unwrap(), Path::new("target"));
            fs::remove_file(view.join("secret")).unwrap();
        });
        assert_one_line(&lines, "target does not authenticate");
    });
}

#[test]
fn a_forged_attribute_fails_alone_and_can_be_removed() {
    run(|sandbox| {
        let mut view = sandbox.volume("lower").mount("");
        let stored = stored_by(&view, || write_synced(view.join("file"), "text"));
        set_attribute(view.join("file"), "user.secret", "value").unwrap();
        let name = attribute_names(&stored).remove(0).into_string().unwrap();
        set_attribute(view.join("file"), "user.other", "value").unwrap();
        view.unmount();
        let mut value = attribute(&stored, &name).unwrap();
        *value.last_mut().unwrap() ^= 1;
        set_attribute(&stored, &name, &value).unwrap();
        let lines = logged(sandbox, view.volume(), |view| {
            let file = view.join("file");
            assert_fails(attribute(&file, "user.secret"), Errno::IO);
            assert_eq!(attribute(&file, "user.other").unwrap(), b"value");
            assert_holds(&file, "text");
            rustix::fs::removexattr(&file, "user.secret").unwrap();
        });
        assert_one_line(&lines, "attribute does not authenticate");

        set_attribute(&stored, misspelt(&name, 9).to_str().unwrap(), &value).unwrap();
        set_attribute(&stored, "user.com.example.sync", "a tool's own").unwrap();
        let lines = logged(sandbox, view.volume(), |view| {
            assert_eq!(attribute_names(view.join("file")), ["user.other"]);
        });
        assert_one_line(&lines, "attribute is hidden");
    });
}

#[test]
fn a_forged_name_costs_its_entry_only_the_name_and_is_logged_once() {
    run(|sandbox| {
        let mut view = sandbox.volume("lower").mount("");
        let mut stranger = sandbox.volume("stranger").mount("");
        let foreign = stored_by(&stranger, || write_synced(stranger.join("file"), ""));
        stranger.unmount();
        fs::rename(&foreign, view.lower().join(foreign.file_name().unwrap())).unwrap();
        write_synced(view.join("other"), "text");
        let stored = stored_by(&view, || write_synced(view.join("secret"), "text"));
        view.unmount();
        let forged = misspelt(stored.file_name().unwrap(), 30);
        fs::rename(&stored, stored.with_file_name(&forged)).unwrap();
        let lines = logged(sandbox, view.volume(), |view| {
            let made_up = list(view).remove(1);
            assert_holds(view.join(&made_up), "text");
            assert_fails(fs::read(view.join("secret")), Errno::NOENT);
            write_synced(view.join("new"), "text");
            assert_eq!(list(view), ["new", "other", made_up.to_str().unwrap()]);
        });
        assert_one_line(&lines, forged.to_str().unwrap());
    });
}

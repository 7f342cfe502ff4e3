//! The first things that an ordinary user does with a volume.

use std::fs;
use std::io::Write;

use test_support::*;

/// A shell ignores an error from `close`, so only the stored bytes show whether the daemon could write.
#[test]
fn a_user_saves_a_file_from_a_shell_in_a_covered_folder() {
    run(|sandbox| {
        User::nobody().run(|| {
            let mut view = sandbox.volume("private").cover("");
            sandbox.command("sh").args(["-c", "echo text >private/doc"]).succeeds();
            fs::write(view.join("large"), noise(1, 3 * MIB)).unwrap();
            now_and_after_remount(&mut view, |view| {
                assert_holds(view.join("doc"), "text\n");
                assert_holds(view.join("large"), noise(1, 3 * MIB));
            });
        });
    });
}

/// The kernel's own threads write back in root's name, and root is not let into a user's view.
#[test]
fn a_users_file_keeps_its_time_when_the_kernel_writes_it_back() {
    run(|sandbox| {
        User::nobody().run(|| {
            let mut view = sandbox.volume("lower").mount("");
            let mut file = open_rw(view.join("file"));
            let modified = |file: &fs::File| file.metadata().unwrap().modified().unwrap();
            let created = modified(&file);
            eventually("a write moves the time", || {
                file.write_all(b"text").is_ok() && modified(&file) > created
            });
            let written = modified(&file);
            rustix::fs::syncfs(&file).unwrap();
            drop(file);
            now_and_after_remount(&mut view, |view| {
                assert_eq!(stat(view.join("file")).modified().unwrap(), written)
            });
        });
    });
}

/// As in `sudo COMMAND >FILE`.
#[test]
fn root_writes_to_a_file_that_a_user_has_opened_for_it() {
    run(|sandbox| {
        let user = User::nobody();
        let mut view = user.run(|| sandbox.volume("lower").mount(""));
        let file = user.run(|| fs::File::create(view.join("file")).unwrap());
        for word in ["one", "two"] {
            sandbox.command("echo").arg(word).stdout(file.try_clone().unwrap()).succeeds();
        }
        drop(file);
        assert_fails(fs::read(view.join("file")), rustix::io::Errno::ACCESS);
        user.run(|| now_and_after_remount(&mut view, |view| assert_holds(view.join("file"), "one\ntwo\n")));
    });
}

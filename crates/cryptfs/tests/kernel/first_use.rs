//! The first things that an ordinary user does with a volume.

use std::fs;

use test_support::{Run, User};

use crate::common::*;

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

//! The usual ways to begin a test of the `cryptfs` program.

use std::path::PathBuf;
use std::time::Duration;

use crate::{Sandbox, View, sandbox, sandbox_within};

/// A time limit for tests that do a great deal of work, on a slow and busy machine.
pub const LONG: Duration = Duration::from_secs(600);

/// A file that Cargo has built along with the running test, by its path in the profile's folder.
pub fn built(path: &str) -> PathBuf {
    // The test program is in `deps` there.
    std::env::current_exe().unwrap().parent().unwrap().with_file_name(path)
}

/// Runs `body` as root in a new [`Sandbox`] around `cryptfs`. This must be all that the test does.
pub fn run(body: impl FnOnce(&Sandbox)) {
    sandbox(built("cryptfs"), body);
}

/// Like [`run`], with another time limit.
pub fn run_within(limit: Duration, body: impl FnOnce(&Sandbox)) {
    sandbox_within(limit, built("cryptfs"), body);
}

/// Runs `body` on a new volume that root has mounted with no options.
pub fn with_view(body: impl FnOnce(&mut View)) {
    run(|sandbox| body(&mut sandbox.volume("lower").mount("")));
}

/// Makes two tests of each named `fn(&Sandbox)`: one where root mounts and works, and one where
/// an ordinary user does.
#[macro_export]
macro_rules! test_as_root_and_user {
    ($($name:ident),+ $(,)?) => {
        mod as_root {
            $(#[test]
            fn $name() {
                $crate::run(super::$name);
            })+
        }
        mod as_user {
            $(#[test]
            fn $name() {
                $crate::run(|sandbox| $crate::User::nobody().run(|| super::$name(sandbox)));
            })+
        }
    };
}

//! Runs real programs on a plain folder and on a view of the same storage, which fills up or loses power.
//!
//! A test fails when a program succeeds in the view and its data is not stored, or when the view holds less than the
//! plain folder does. Programs and daemons run as an ordinary user, and every check comes after a new mount.

mod case;
mod container;
mod disk;
mod full_disk;
mod jobs;
mod power_cut;
mod syncs;

use std::path::Path;
use std::time::Duration;

use test_support::{Sandbox, Volume, sandbox_within, short_or_full};

/// `CRYPTFS_TEST_BINARY` names another build to test, such as an earlier release.
fn run(body: impl FnOnce(&Sandbox)) {
    let binary = std::env::var_os("CRYPTFS_TEST_BINARY").unwrap_or(env!("CARGO_BIN_EXE_cryptfs").into());
    sandbox_within(Duration::from_secs(short_or_full(120, 3600)), binary, body);
}

#[derive(Clone, Copy)]
enum Format {
    Native,
    Gocryptfs,
}

impl Format {
    fn create(self, sandbox: &Sandbox, lower: &Path) -> Volume {
        match self {
            Self::Native => sandbox.volume(lower),
            Self::Gocryptfs => sandbox.gocryptfs_volume(lower, "").for_cryptfs(),
        }
    }
}

#[track_caller]
fn assert_no_faults(faults: &[String]) {
    assert!(faults.is_empty(), "{} faults:\n{}", faults.len(), faults.join("\n"));
}

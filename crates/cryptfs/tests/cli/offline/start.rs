//! Each makes the folder `start`, with which a move begins, from the folder `clear`.

use test_support::{Run, Shell};

use super::migration::written_by_gocryptfs;
use super::sample::NEW;

pub fn clear(shell: &Shell) {
    shell.program("cp -a clear start").succeeds();
}

pub fn native(shell: &Shell) {
    clear(shell);
    shell.ok(&format!("encrypt start {NEW}"));
}

pub fn gocryptfs(shell: &Shell) {
    written_by_gocryptfs(shell, "start", "");
}

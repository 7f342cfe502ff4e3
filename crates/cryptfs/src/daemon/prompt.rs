//! Starts the child that runs the command of `--on-timeout` and derives the key, so the daemon sees no passphrase.
//! `actions::on_timeout` is that child.

use std::ffi::OsString;
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::os;

/// The command of one view, which runs at most once at a time.
pub struct Prompt {
    device: u64,
    command: OsString,
    is_showing: Arc<AtomicBool>,
}

impl Prompt {
    /// For the view with this device number.
    pub fn new(device: u64, command: OsString) -> Self {
        Self { device, command, is_showing: Arc::default() }
    }

    /// Starts the command, unless it still runs from an earlier timeout.
    pub fn show(&self) {
        if self.is_showing.swap(true, Ordering::SeqCst) {
            return;
        }
        let mut child = os::own_program("prompt");
        child.arg(self.device.to_string()).arg("--").arg(&self.command);
        child.stdin(Stdio::null()).stdout(Stdio::null());
        let is_showing = self.is_showing.clone();
        let started = std::thread::Builder::new().spawn(move || {
            if !child.status().is_ok_and(|status| status.success()) {
                tracing::warn!("the command of --on-timeout did not unlock the view");
            }
            is_showing.store(false, Ordering::SeqCst);
        });
        if let Err(error) = started {
            tracing::warn!(%error, "could not start the command of --on-timeout");
            self.is_showing.store(false, Ordering::SeqCst);
        }
    }
}

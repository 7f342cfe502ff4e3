//! What locking, unlocking and growing mean for a container's inner file system.

use std::time::Duration;

use super::KeyManager;
use crate::control::RequestError;
use crate::os::clock::BootTime;

/// Nothing tells when a container is used, so it is asked this many times within its idle time.
const IDLE_CHECKS: u32 = 8;

impl KeyManager {
    /// Mounts the inner file system, if this is a container. After a failure the view is locked.
    pub(super) fn attach(&mut self, grow_to: Option<u64>) -> Result<(), RequestError> {
        let Some(container) = &self.view.container else { return Ok(()) };
        let attach = |size| container.attach(&self.view.args, &self.view.config, size);
        let attached = attach(grow_to);
        if attached.is_err() && (grow_to.is_none() || attach(None).is_err()) {
            let _ = self.lock("as its container could not be mounted");
        }
        self.last_use = (BootTime::now(), BootTime::now());
        Ok(attached?)
    }

    /// Enlarges a container, which is away from its view meanwhile.
    pub fn grow(&mut self, size: u64) -> Result<(), RequestError> {
        if self.is_locked() {
            return Err(RequestError::Locked);
        }
        match self.view.container.as_ref().ok_or(RequestError::NotPermitted)?.detach(false) {
            Err(RequestError::InUse) => Err(RequestError::InUse),
            detached => self.attach(Some(size).filter(|_| detached.is_ok())).and(detached),
        }
    }

    /// Unmounts the inner file system unless it is in use. The daemon then ends.
    pub fn unmount_container(&mut self) -> Result<(), RequestError> {
        self.view.container.as_ref().ok_or(RequestError::NotPermitted)?.unmount()
    }

    /// Whether the view has gone unused for `idle`.
    pub(super) fn is_idle_for(&mut self, idle: Duration) -> bool {
        let Some(container) = &self.view.container else {
            return self.view.mount.idle_times().longest >= idle;
        };
        let (used, asked) = &mut self.last_use;
        if !(*asked + idle / IDLE_CHECKS).has_passed() {
            return false;
        }
        *asked = BootTime::now();
        if container.was_used() {
            *used = *asked;
        }
        (*used + idle).has_passed()
    }

    /// How soon [`is_idle_for`](Self::is_idle_for) has to be asked again.
    pub(super) fn next_idle_check(&self, idle: Duration) -> Duration {
        match self.view.container {
            Some(_) => (self.last_use.1 + idle / IDLE_CHECKS).time_left(),
            None => idle.saturating_sub(self.view.mount.idle_times().current),
        }
    }
}

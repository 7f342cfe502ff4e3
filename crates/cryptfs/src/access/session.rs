//! The processes of one user in one session, with their descendants.

use std::cell::LazyCell;
use std::collections::HashMap;

use parking_lot::Mutex;

use crate::os::process::{Anchor, Process};
use crate::os::programs::name_of;

/// How many processes are remembered. Past that, one loses its access with its parent or with the head.
const REMEMBERED: usize = 256;

/// Once its head has ended, only the processes that it remembers and their descendants belong.
pub struct Session {
    uid: u32,
    /// `None` for all that descends from the head, in any session.
    id: Option<i32>,
    /// The leader. Where that cannot be seen, the oldest ancestor in the session.
    head: Anchor,
    /// Those found to belong. They can lose their ancestors, and the session's ID can pass on once its head has gone.
    seen: Mutex<HashMap<i32, Anchor>>,
}

impl Session {
    /// The session that `process` is in.
    pub fn of(process: &Process) -> Option<Self> {
        let id = process.session?;
        let eldest = || process.lineage().into_iter().take_while(|it| it.session == Some(id)).last();
        // No new process gets the session's ID while `process` is in it.
        let head = Anchor::of_process(id).or_else(|| Anchor::of_process(eldest()?.pid))?;
        Some(Self { uid: process.uid, id: Some(id), head, seen: Mutex::default() })
    }

    /// The session of a command, which is of no use if it ends with that command.
    pub fn outlasting(command: &Process) -> Option<Self> {
        // With `use_pty`, its default, sudo leads a new session for each command.
        let sudo = command
            .parent()
            .filter(|parent| matches!(name_of(parent.pid).as_deref(), Some("sudo" | "sudo-rs")));
        let ends_with_it = [Some(command.pid), sudo.map(|sudo| sudo.pid)];
        Self::of(command).filter(|session| !ends_with_it.contains(&Some(session.head.pid())))
    }

    /// The processes of `uid` that descend from `head`.
    pub fn family(uid: u32, head: i32) -> Option<Self> {
        Some(Self { uid, id: None, head: Anchor::of_process(head)?, seen: Mutex::default() })
    }

    /// The user whose processes these are.
    pub fn uid(&self) -> u32 {
        self.uid
    }

    /// The process that it ends with.
    pub fn head(&self) -> &Anchor {
        &self.head
    }

    /// Whether the two take in the same processes.
    pub fn is(&self, other: &Self) -> bool {
        (self.uid, self.id, self.head.pid()) == (other.uid, other.id, other.head.pid())
            && self.head.is_alive()
    }

    /// Whether `process` belongs without regard to its ancestors.
    fn has_member(&self, process: &Process) -> bool {
        let leader = Some(self.head.pid());
        (process.uid, process.session, self.id) == (self.uid, leader, leader) && self.head.is_alive()
    }

    /// Whether `process` belongs. `lineage` is only asked for where that takes more than a look at it.
    pub fn holds(
        &self,
        process: &Process,
        lineage: &LazyCell<Vec<Process>, impl FnOnce() -> Vec<Process>>,
    ) -> bool {
        let mut seen = self.seen.lock();
        let descends = |from: usize| {
            let process = &lineage[from];
            process.uid == self.uid
                && (self.id.is_none() || process.session == self.id)
                && lineage[from..].iter().any(|ancestor| ancestor.pid == self.head.pid())
                // The head is checked last: only then were the IDs still its own.
                && self.head.is_alive()
        };
        let was_seen = |process: &Process| seen.get(&process.pid).is_some_and(Anchor::is_alive);
        let belongs = |&at: &usize| self.has_member(&lineage[at]) || was_seen(&lineage[at]) || descends(at);
        let members = if self.has_member(process) {
            std::slice::from_ref(process)
        } else {
            let Some(member) = (0..lineage.len()).find(belongs) else { return false };
            &lineage[..=member]
        };
        for member in members {
            if seen.len() == REMEMBERED {
                seen.retain(|_, process| process.is_alive());
            }
            if seen.len() < REMEMBERED {
                let anchor = Anchor::of_process(member.pid).and_then(Anchor::unless_reserved);
                seen.extend(anchor.map(|anchor| (member.pid, anchor)));
            }
        }
        true
    }
}

//! Acting as an ordinary user.

use std::{fs, panic, thread};

use rustix::process::{Gid, Uid, getegid, geteuid, getgroups};
use rustix::thread::{set_thread_groups, set_thread_res_gid, set_thread_res_uid};

/// An account of the machine, with the groups to act under.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct User {
    /// The user ID.
    pub uid: u32,
    /// The primary group.
    pub gid: u32,
    groups: Vec<u32>,
}

impl User {
    /// `nobody`, with no supplementary groups.
    pub fn nobody() -> Self {
        Self::named("nobody")
    }

    /// `www-data`, with no supplementary groups.
    pub fn www_data() -> Self {
        Self::named("www-data")
    }

    /// A real account, because fusermount3 refuses a user ID that has no name.
    pub fn named(name: &str) -> Self {
        let accounts = fs::read_to_string("/etc/passwd").unwrap();
        let mut rows = accounts.lines().map(|line| line.split(':').collect::<Vec<_>>());
        let Some(row) = rows.find(|row| row[0] == name) else {
            crate::skip(&format!("this machine has no user {name}"));
        };
        Self { uid: row[2].parse().unwrap(), gid: row[3].parse().unwrap(), groups: Vec::new() }
    }

    /// Whoever the calling thread acts as.
    pub fn current() -> Self {
        let groups = getgroups().unwrap().into_iter().map(Gid::as_raw).collect();
        Self { uid: geteuid().as_raw(), gid: getegid().as_raw(), groups }
    }

    /// The same user with these supplementary groups.
    pub fn with_groups(mut self, groups: &[u32]) -> Self {
        self.groups = groups.to_vec();
        self.groups.sort_unstable();
        self
    }

    /// Runs `work` as this user, with no capabilities. Only root can become another user.
    ///
    /// Linux keeps credentials for each thread, so the caller stays who it is. Threads and
    /// programs that `work` starts are the user's too.
    pub fn run<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        if *self == Self::current() {
            return work();
        }
        let outcome = thread::scope(|scope| {
            let thread = scope.spawn(|| {
                self.assume();
                work()
            });
            thread.join()
        });
        outcome.unwrap_or_else(|payload| panic::resume_unwind(payload))
    }

    fn assume(&self) {
        let groups: Vec<_> = self.groups.iter().map(|&group| Gid::from_raw(group)).collect();
        let (uid, gid) = (Uid::from_raw(self.uid), Gid::from_raw(self.gid));
        set_thread_groups(&groups).expect("only root can become another user");
        set_thread_res_gid(gid, gid, gid).unwrap();
        set_thread_res_uid(uid, uid, uid).unwrap();
    }
}

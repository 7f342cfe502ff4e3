//! The user whose login it is, and becoming that user for good.

use std::ffi::CString;
use std::io;

use nix::unistd::{self, Gid, Uid, User};
use rustix::thread::{CapabilitySet, CapabilitySets, set_capabilities};

use crate::diagnostic::{Diagnostic, Result};
use crate::os;

const ROOT: Uid = Uid::from_raw(0);

/// An account that this process is able to act as.
pub struct Account {
    pub user: User,
}

impl Account {
    /// `None` if there is no such user, or the program that called PAM is not root's and runs as another user.
    pub fn find(name: &str) -> Result<Option<Self>> {
        // Whoever ran a setuid program such as `su` could signal a process that kept their real UID. This
        // fails without root.
        let _ = unistd::setresuid(ROOT, ROOT, ROOT);
        let user = User::from_name(name).map_err(Diagnostic::cannot("look up the user"))?;
        Ok(user.filter(|user| os::is_root() || user.uid == unistd::getuid()).map(|user| Self { user }))
    }

    /// Takes on the user's IDs and groups, with no way back.
    pub fn assume(&self) -> Result<()> {
        self.set_ids().map_err(Diagnostic::cannot("become the user"))
    }

    fn set_ids(&self) -> io::Result<()> {
        let uid = self.user.uid;
        let gid: Gid = if os::is_root() {
            unistd::initgroups(&CString::new(self.user.name.as_str())?, self.user.gid)?;
            self.user.gid
        } else {
            // A screen locker may be setgid, to read the shadow file.
            unistd::getgid()
        };
        unistd::setresgid(gid, gid, gid)?;
        unistd::setresuid(uid, uid, uid)?;
        // Securebits that the calling program has set can keep capabilities across `setresuid`.
        if uid != ROOT {
            let none = CapabilitySet::empty();
            set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })?;
        }
        // The change of IDs has reset the dumpable flag to the machine's `fs.suid_dumpable`.
        os::protect_memory()
    }
}

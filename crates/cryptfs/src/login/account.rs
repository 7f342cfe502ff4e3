//! The user whose login it is, and becoming that user for good.

use std::ffi::CString;
use std::io;
use std::path::Path;

use nix::unistd::{self, Gid, Uid, User};

use crate::error::{Error, Result};
use crate::system;

const ROOT: Uid = Uid::from_raw(0);

/// An account that this process is able to act as.
pub struct Account(User);

impl Account {
    /// `None` if there is no such user, or the host is an ordinary program of another.
    pub fn find(name: &str) -> Result<Option<Self>> {
        // A setuid host's caller could signal a process that kept their real ID. This fails without root.
        let _ = unistd::setresuid(ROOT, ROOT, ROOT);
        let user = User::from_name(name).map_err(Error::system("look up the user"))?;
        Ok(user.filter(|user| system::is_root() || user.uid == unistd::getuid()).map(Self))
    }

    /// That of this process.
    pub fn own() -> Option<Self> {
        User::from_uid(unistd::geteuid()).ok().flatten().map(Self)
    }

    pub fn name(&self) -> &str {
        &self.0.name
    }

    pub fn uid(&self) -> u32 {
        self.0.uid.as_raw()
    }

    pub fn home(&self) -> &Path {
        &self.0.dir
    }

    /// Takes on the user's IDs and groups, with no way back.
    pub fn assume(&self) -> Result<()> {
        self.set_ids().map_err(Error::system("become the user"))
    }

    fn set_ids(&self) -> io::Result<()> {
        let uid = self.0.uid;
        let gid: Gid = if system::is_root() {
            unistd::initgroups(&CString::new(self.name())?, self.0.gid)?;
            self.0.gid
        } else {
            // A screen locker may be setgid, to read the shadow file.
            unistd::getgid()
        };
        unistd::setresgid(gid, gid, gid)?;
        unistd::setresuid(uid, uid, uid)?;
        // Secure bits that the host has set can keep root's powers across that.
        if uid != ROOT {
            system::settings::drop_capabilities()?;
        }
        // The change has reset this to the machine's `fs.suid_dumpable`.
        system::protect_memory()
    }
}

//! Gives a copy the owner, attributes, mode and times of its original.

use std::io;

use lowerfs::Status;
use rustix::fs::{FileType, Timespec, Timestamps};
use rustix::io::Errno;

use super::error::is_damage;
use super::tree::{Entry, Folder, Form};
use super::{Damage, Metadata, Trouble, room};

pub(super) const DEFAULT_ACL: &[u8] = b"system.posix_acl_default";
const ACCESS_ACL: &[u8] = b"system.posix_acl_access";
/// The system gives one to every new file, and may not let it be changed.
const LABEL: &[u8] = b"security.selinux";
/// NFSv4 shows one for every file.
const NFS4_ACL: &[u8] = b"system.nfs4_acl";
const SET_IDS: u32 = 0o6000;

/// What working in a folder changes of it.
#[derive(Clone, Copy)]
pub(crate) struct Look {
    pub(crate) mode: u32,
    pub(crate) accessed: Timespec,
    pub(crate) modified: Timespec,
}

impl Look {
    pub(super) fn of(status: &Status) -> Self {
        Self { mode: status.mode, accessed: status.accessed, modified: status.modified }
    }

    pub(crate) fn times(&self) -> Timestamps {
        Timestamps { last_access: self.accessed, last_modification: self.modified }
    }
}

pub(super) struct Original<'a> {
    pub(super) entry: &'a Entry,
    pub(super) status: &'a Status,
    pub(super) look: Look,
    /// The form that it is stored in, if no other key can have attributes on it.
    pub(super) sole_form: Option<Form>,
    /// If not, its copy gets no set-ID bit, and of its attributes only the ACLs and the user's.
    pub(super) is_trusted: bool,
}

impl Original<'_> {
    /// Does all that it can, and gives what it could not. `may_have_acl` is about the copy.
    pub(super) fn dress(&self, copy: &Entry, may_have_acl: bool) -> Vec<Trouble> {
        let (Status { uid, gid, kind, .. }, mut mode) = (*self.status, self.look.mode);
        if !self.is_trusted {
            mode &= !SET_IDS;
        }
        let mut troubles = Vec::new();
        // Storage without owners or modes refuses to set even those that it shows.
        let shows = |is_so: &dyn Fn(Status) -> bool| copy.status().is_ok_and(is_so);
        // A new owner clears capabilities and the set-ID bits, so it comes first.
        if let Err(error) = copy.set_owner(Some(uid), Some(gid))
            && !shows(&|now| (now.uid, now.gid) == (uid, gid))
        {
            let _ = copy.set_owner(None, Some(gid));
            mode &= !SET_IDS;
            troubles.push(Trouble::Lost(Metadata::Owner, error));
        }
        if let Err(error) =
            self.copy_attributes(copy, may_have_acl && kind != FileType::Symlink, &mut troubles)
        {
            troubles.push(Trouble::Lost(Metadata::Attribute, error));
        }
        if let Err(error) = copy.set_times(&self.look.times()) {
            troubles.push(Trouble::Lost(Metadata::Times, error));
        }
        // The mode says that a folder is finished, so it comes last.
        if kind != FileType::Symlink
            && let Err(error) = copy.set_mode(mode)
            && !shows(&|now| now.mode == mode)
        {
            troubles.push(Trouble::Lost(Metadata::Mode, error));
        }
        troubles
    }

    fn copy_attributes(
        &self,
        copy: &Entry,
        may_have_acl: bool,
        troubles: &mut Vec<Trouble>,
    ) -> io::Result<()> {
        if may_have_acl {
            copy.remove_attribute(ACCESS_ACL)?;
            if self.status.kind == FileType::Directory {
                copy.remove_attribute(DEFAULT_ACL)?;
            }
        }
        for stored in self.entry.stored_attribute_names()? {
            if !self.is_trusted
                && !stored.starts_with(b"user.")
                && ![ACCESS_ACL, DEFAULT_ACL].contains(&&*stored)
            {
                continue;
            }
            let damaged = Trouble::Damaged(Damage::Attribute);
            troubles.extend(match self.entry.attribute(&stored) {
                Ok(Some((name, value))) => {
                    let is_no_loss = name == LABEL || (name == NFS4_ACL && has_only_mode_classes(&value));
                    let error = copy.set_attribute(&name, &value).err().filter(|_| !is_no_loss);
                    error.map(|error| Trouble::Lost(Metadata::Attribute, error))
                }
                Ok(None) => {
                    self.sole_form.is_some_and(|form| form.seals_attribute(&stored)).then_some(damaged)
                }
                Err(error) if is_damage(&error) && self.sole_form != Some(Form::Clear) => Some(damaged),
                Err(error) => Some(Trouble::Lost(Metadata::Attribute, error)),
            });
        }
        Ok(())
    }
}

/// Whether metadata could not be set because `target` is full or failing, and not because it has no such thing.
pub(crate) fn is_fault_of_storage(error: &io::Error, target: &Folder) -> bool {
    /// With more than this free, `ENOSPC` means that an attribute does not fit the inode.
    const NEARLY_FULL: u64 = 256 << 10;
    match Errno::from_io_error(error) {
        Some(Errno::NOSPC) => !matches!(room::free(target), Ok(None | Some(NEARLY_FULL..))),
        Some(Errno::DQUOT | Errno::ROFS | Errno::STALE | Errno::NOTCONN | Errno::TIMEDOUT | Errno::NOMEM) => {
            true
        }
        _ => lowerfs::errno::is_lost(error),
    }
}

/// Whether an NFSv4 ACL names no user or group beyond the three classes of a mode.
///
/// It is a count, then for each entry a type, flags, a mask and a name, which has a length and is padded to 4 bytes.
fn has_only_mode_classes(acl: &[u8]) -> bool {
    const CLASSES: [&[u8]; 3] =
        [b"\0\0\0\x06OWNER@\0\0", b"\0\0\0\x06GROUP@\0\0", b"\0\0\0\x09EVERYONE@\0\0\0"];
    let mut rest = acl.get(4..);
    while let Some(entry @ [_, ..]) = rest {
        rest = CLASSES.iter().find_map(|class| entry.get(12..)?.strip_prefix(*class));
    }
    rest.is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_nfs4_acl_matters_once_it_names_someone() {
        let acl = |names: &[&str]| {
            let mut acl = Vec::from((names.len() as u32).to_be_bytes());
            for name in names {
                acl.extend([0, 0, 7, name.len() as u32].map(u32::to_be_bytes).as_flattened());
                acl.extend(name.bytes());
                acl.resize(acl.len().next_multiple_of(4), 0);
            }
            acl
        };
        assert!(has_only_mode_classes(&acl(&["OWNER@", "GROUP@", "EVERYONE@"])));
        assert!(!has_only_mode_classes(&acl(&["OWNER@", "1000", "EVERYONE@"])));
        assert!(!has_only_mode_classes(&acl(&["OWNER@"])[..10]));
    }
}

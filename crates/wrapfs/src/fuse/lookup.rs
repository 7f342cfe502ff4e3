//! Answers LOOKUP.

use std::ffi::OsStr;
use std::io::Result;
use std::time::Duration;

use fuser::Request;
use rustix::fs::FileType;
use rustix::io::Errno;

use super::access::Principal;
use super::convert::{self, EntryOut};
use super::state::MountState;
use crate::Layer;
use crate::tree::NodeId;

/// A caller without a permit gets here only from inside the view, and is told only what the kernel already has cached.
/// If that were refused, the kernel would drop the dentry for everyone, with all that is mounted below it.
pub(super) fn lookup<L: Layer>(
    mount: &MountState<L>,
    request: &Request,
    parent: NodeId,
    name: &OsStr,
) -> Result<EntryOut> {
    let tree = &mount.tree;
    let found = tree.lookup(parent, name);
    if mount.admission.authorize(request, Principal::Reader).is_err() {
        let entry = found.ok().flatten().ok_or(Errno::ACCESS)?;
        if tree.lookups(entry.id) > 1 {
            return Ok(EntryOut::new(&entry));
        }
        tree.forget(entry.id, 1);
        return Err(Errno::ACCESS.into());
    }
    Ok(match found? {
        Some(entry) => EntryOut::new(&entry),
        // Another machine may make it at any moment, and the next `open` here must find it.
        None if tree.is_shared() => EntryOut::negative(FileType::Unknown, Duration::ZERO),
        None => EntryOut::negative(FileType::Unknown, convert::lifetime(tree.is_watched(parent))),
    })
}

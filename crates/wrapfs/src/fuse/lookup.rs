//! Answers LOOKUP.

use std::ffi::OsStr;
use std::io::Result;

use fuser::Request;
use rustix::fs::FileType;
use rustix::io::Errno;

use super::access::Principal;
use super::convert::EntryOut;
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
    if let Some(stale_at) = mount.retries.stale_at(request.pid()) {
        tree.dirs().note_retry(parent, stale_at);
    }
    let found = tree.dirs().lookup(parent, name);
    if mount.admission.authorize(request, Principal::Reader).is_err() {
        let entry = found.ok().flatten().ok_or(Errno::ACCESS)?;
        if tree.dirs().lookups(entry.id) > 1 {
            return Ok(EntryOut::new(&entry));
        }
        tree.dirs().forget(entry.id, 1);
        return Err(Errno::ACCESS.into());
    }
    Ok(match found? {
        Some(entry) => EntryOut::new(&entry),
        None => EntryOut::negative(FileType::Unknown, tree.dirs().negative_ttl(parent)),
    })
}

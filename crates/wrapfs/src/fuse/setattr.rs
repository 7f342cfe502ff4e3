//! Answers SETATTR and the xattr requests that depend on who is calling, and clears set-ID bits for the kernel.

use std::io::Result;
use std::sync::Arc;

use fuser::{ReplyAttr, Request};
use lowerfs::xattr::{ACCESS_ACL, XattrFlags};

use super::access::Principal;
use super::caller;
use super::opcode::Opcode;
use super::scheduler::RequestCost;
use super::state::MountState;
use crate::Layer;
use crate::tree::{AttrChanges, NodeId};

const SET_GID: u32 = 0o2000;

pub(super) fn setattr<L: Layer>(
    mount: &Arc<MountState<L>>,
    request: &Request,
    node: NodeId,
    changes: AttrChanges,
    kills_privileges: bool,
    reply: ReplyAttr,
) {
    let principal = changes.handle.map_or(Principal::Writer, Principal::Opener);
    let prepare = || {
        mount.lower_path.check_sampled()?;
        // An empty SETATTR is how the kernel passes on `chown(-1, -1)`, and the loss of privileges that `fallocate` causes.
        if kills_privileges || changes.is_empty() { kill_privileges(mount, request, node) } else { Ok(()) }
    };
    if !changes.is_undone_by_a_write() || !mount.writeback.may_be_mapped(node) {
        let change = || prepare().and_then(|()| mount.tree.attributes().set(node, &changes));
        return mount.answer((request, Opcode::Setattr, node), principal, reply, change);
    }
    mount.dispatcher.run(Opcode::Setattr, RequestCost::Light, || {
        match mount.attempt(node, || mount.admission.admit(request, principal, prepare)) {
            Ok(()) => {
                mount.answer_after_writeback(node, reply, move |tree| tree.attributes().set(node, &changes))
            }
            Err(errno) => reply.error(errno),
        }
    });
}

/// Clears the set-ID bits that a write by the caller clears. A daemon that is root would keep them when it writes.
pub(super) fn kill_privileges<L: Layer>(
    mount: &MountState<L>,
    request: &Request,
    node: NodeId,
) -> Result<()> {
    let status = mount.tree.attributes().get(node)?.status;
    let mode = (!status.kind.is_dir()).then(|| caller::mode_after_write(request, status.mode, status.gid));
    mode.filter(|&mode| mode != status.mode).map_or(Ok(()), |mode| narrow_mode(mount, node, mode))
}

pub(super) fn setxattr<L: Layer>(
    mount: &MountState<L>,
    request: &Request,
    node: NodeId,
    name: &[u8],
    value: &[u8],
    flags: i32,
) -> Result<()> {
    mount.tree.attributes().set_xattr(node, name, value, XattrFlags::from_bits_retain(flags as u32))?;
    if name == ACCESS_ACL {
        let status = mount.tree.attributes().get(node)?.status;
        if status.mode & SET_GID != 0 && !caller::is_in_group(request, status.gid) {
            narrow_mode(mount, node, status.mode & !SET_GID)?;
        }
    }
    Ok(())
}

/// The names that the caller may see, each ended by a NUL.
pub(super) fn listxattr<L: Layer>(mount: &MountState<L>, request: &Request, node: NodeId) -> Result<Vec<u8>> {
    let names = mount.tree.attributes().list_xattrs(node)?.into_iter();
    let visible = names.filter(|name| caller::is_root(request) || !name.starts_with(b"trusted."));
    Ok(visible.flat_map(|name| name.into_iter().chain([0])).collect())
}

fn narrow_mode<L: Layer>(mount: &MountState<L>, node: NodeId, mode: u32) -> Result<()> {
    match mount.tree.attributes().set(node, &AttrChanges { mode: Some(mode), ..AttrChanges::default() }) {
        // If the daemon may not change the mode, the lower file system clears the bits when it writes.
        Err(error) if error.raw_os_error() == Some(libc::EPERM) => {}
        result => drop(result?),
    }
    mount.kernel.invalidate_attributes(node);
    Ok(())
}

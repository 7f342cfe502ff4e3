//! Writes a conflict copy.

use std::ffi::{OsStr, OsString};
use std::hash::{BuildHasher, RandomState};
use std::io::Result;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use lowerfs::entry::RenameFlags;
use lowerfs::xattr::XattrFlags;
use lowerfs::{File, MAX_NAME_LEN, Status, Widening, entry, inode, side_file, xattr};
use rustix::fs::OFlags;

use crate::tree::node::ConflictCopy;
use crate::tree::{DirRef, Invalidation, Node, Superblock};
use crate::{Layer, LowerFile};

/// Copies `file`, which had the clear name `name`, into `dir`. `is_same_dir` says whether it was there too.
pub(super) fn write<L: Layer>(
    sb: &Superblock<L>,
    dir: &DirRef<'_, L>,
    node: &Node<L>,
    file: &File,
    name: &OsStr,
    is_same_dir: bool,
) -> Result<()> {
    let is_incomplete = node.lock().is_incomplete();
    let name = conflict_name(name, if is_incomplete { ".incomplete" } else { "" });
    let mut stored = dir.stored_name(&name)?;
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL;
    let create = || Ok(sb.resolver.retry_on_emfile(|| entry::open(dir, &stored, flags, 0o600))?);
    let copy = File::new(dir.creating(&name, &stored, create)?, Widening::Always);
    let filled = lowerfs::copy::sparse(file, &copy)
        .and_then(|()| copy_metadata(file.as_fd(), copy.as_fd(), is_same_dir));
    if let Err(error) = filled.and_then(|()| copy.sync(false)) {
        let _ = side_file::remove(dir.as_fd(), &stored, Widening::Always);
        dir.after_remove_if_gone(&stored);
        return Err(error);
    }

    // It replaces the copy before it, unless someone has changed or moved that.
    let is_as_left = |earlier: &ConflictCopy| {
        let (now, then) = (dir.status_of(&earlier.stored).ok().flatten(), earlier.status);
        earlier.dir == dir.node.id
            && now.is_some_and(|now| (now.identity, now.stamp()) == (then.identity, then.stamp()))
    };
    let replace =
        |earlier: &ConflictCopy| entry::rename((dir, &stored), (dir, &earlier.stored), RenameFlags::empty());
    let earlier = node.lock().replace_conflict_copy(None);
    if let Some(earlier) = earlier.filter(|earlier| is_as_left(earlier) && replace(earlier).is_ok()) {
        dir.after_remove(&std::mem::replace(&mut stored, earlier.stored));
    } else {
        let (inode, stored) = (node.identity.inode, stored.as_bytes().escape_ascii());
        tracing::warn!(inode, %stored, "a file was replaced, rewritten or deleted from outside while it was written, and is kept as a conflict copy");
    }
    // The watch leaves out what this process does.
    dir.invalidate_dentries(dir.clear_name(&stored)?.into_iter().chain([name]));
    sb.inodes.invalidate(Invalidation::Data(dir.node.id));
    let latest = ConflictCopy { dir: dir.node.id, stored, status: Status::of(&copy)? };
    node.lock().replace_conflict_copy(Some(latest));
    Ok(inode::sync_dir(dir, Widening::Always)?)
}

/// `report.txt` gives `report.conflict-1f0c9a3e.txt`, with random digits and `note` after them.
fn conflict_name(name: &OsStr, note: &str) -> OsString {
    let name = name.as_bytes();
    let mark = format!(".conflict-{:08x}{note}", RandomState::new().hash_one(()) as u32);
    let room = MAX_NAME_LEN - mark.len();
    let dot =
        name.iter().rposition(|&byte| byte == b'.').filter(|&dot| dot > 0 && name.len() - dot < room / 2);
    let (base, extension) = name.split_at(dot.unwrap_or(name.len()));
    let room = room - extension.len();
    let len = str::from_utf8(base).map_or(room.min(base.len()), |base| base.floor_char_boundary(room));
    OsString::from_vec([&base[..len], mark.as_bytes(), extension].concat())
}

/// Copies the owner, xattrs, mode and times, as far as the storage allows. In another directory than the original, no
/// directory keeps other users out, so the mode must.
pub(crate) fn copy_metadata(from: BorrowedFd<'_>, to: BorrowedFd<'_>, is_same_dir: bool) -> Result<()> {
    let status = Status::of(from)?;
    let is_owned = inode::set_owner(to, Some(status.uid), Some(status.gid)).is_ok();
    let names = xattr::list(from).unwrap_or_default();
    for name in &names {
        if name.starts_with(b"user.") || (is_same_dir && is_owned && xattr::passes_through(name)) {
            let _ = xattr::get(from, name, Widening::Always)
                .and_then(|it| xattr::set(to, name, &it, XattrFlags::empty(), Widening::Never));
        }
    }
    let _ = inode::set_mode(to, status.mode & if is_same_dir && is_owned { 0o777 } else { 0o700 });
    let _ = inode::set_times(to, Some(status.accessed), Some(status.modified));
    Ok(())
}

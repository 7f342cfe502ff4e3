//! Extended attributes. All but ACLs go through the layer.

use std::borrow::Cow;
use std::io::Result;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use lowerfs::errno::NO_ATTRIBUTE;
use lowerfs::xattr::{XattrFlags, passes_through};
use lowerfs::{Status, Widening, xattr};
use rustix::io::Errno;

use crate::Layer;
use crate::tree::{Node, NodeId, Tree};

impl<L: Layer> Tree<L> {
    pub(crate) fn get_xattr(&self, id: NodeId, name: &[u8]) -> Result<Vec<u8>> {
        let stored = match self.read_stored_xattr(&self.sb.inodes.live(id)?, &self.stored_xattr_name(name)?) {
            // The kernel reads ACLs to check access, and would refuse it on any other error.
            Err(Errno::NOTSUP) if name.starts_with(b"system.posix_acl_") => Err(NO_ATTRIBUTE),
            // This is asked only where SELinux is off, and `ls -l` goes on asking about every
            // file until it hears that labels are not kept.
            Err(NO_ATTRIBUTE) if name == b"security.selinux" => Err(Errno::NOTSUP),
            result => result,
        }?;
        if passes_through(name) {
            Ok(stored)
        } else {
            self.sb.layer.call(|layer| layer.clear_attribute_value(name, &stored))
        }
    }

    pub(crate) fn set_xattr(&self, id: NodeId, name: &[u8], value: &[u8], flags: XattrFlags) -> Result<()> {
        let node = self.sb.inodes.live(id)?;
        // Setting an ACL sets the mode.
        node.forget_cached_status();
        // A buffered write that arrived later would remove the capabilities that this sets.
        self.coherence.send_buffered(&node);
        let fd = self.sb.resolver.fd(&node)?;
        let stored_name = self.stored_xattr_name(name)?;
        let value = if passes_through(name) {
            Cow::Borrowed(value)
        } else {
            Cow::Owned(self.sb.layer.call(|layer| layer.stored_attribute_value(name, value))?)
        };
        Ok(xattr::set(fd.as_fd(), &stored_name, &value, flags, Widening::Never)?)
    }

    pub(crate) fn remove_xattr(&self, id: NodeId, name: &[u8]) -> Result<()> {
        let fd = self.sb.resolver.fd(&self.sb.inodes.live(id)?)?;
        Ok(xattr::remove(fd.as_fd(), &self.stored_xattr_name(name)?, Widening::Never)?)
    }

    pub(crate) fn list_xattrs(&self, id: NodeId) -> Result<Vec<Vec<u8>>> {
        let node = self.sb.inodes.live(id)?;
        // A recent `ls -l` asks about every file, so this does not open one.
        let by_name =
            |dir: BorrowedFd<'_>, entry: &_| Ok((xattr::list_at(dir, entry), Status::at(dir, entry)?));
        let mut names = Vec::new();
        for stored in self.sb.resolver.resolve(&node, |fd| Ok(xattr::list(fd)), by_name)??.iter() {
            if passes_through(stored) {
                names.push(stored.to_vec());
                continue;
            }
            let value = || Ok(self.read_stored_xattr(&node, stored)?);
            match self.sb.layer.call(|layer| layer.clear_attribute_name(stored, &value)) {
                // A NUL would split the name in the kernel's list, and an empty one would fail it.
                Ok(name) => names.extend(name.filter(|name| !name.is_empty() && !name.contains(&0))),
                // It was removed since it was listed, or this daemon may not read the file.
                Err(error) if matches!(Errno::from_io_error(&error), Some(NO_ATTRIBUTE | Errno::ACCESS)) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(names)
    }

    /// Programs and the kernel ask about most files, so this tries without opening one.
    fn read_stored_xattr(&self, node: &Arc<Node<L>>, name: &[u8]) -> rustix::io::Result<Vec<u8>> {
        let by_fd = |fd: Arc<OwnedFd>| xattr::get(fd.as_fd(), name, Widening::Always);
        let by_name =
            |dir: BorrowedFd<'_>, entry: &_| Ok((xattr::get_at(dir, entry, name), Status::at(dir, entry)?));
        match self.sb.resolver.resolve(node, |fd| Ok(by_fd(fd)), by_name)? {
            quick @ (Ok(_) | Err(NO_ATTRIBUTE)) => quick,
            Err(_) => by_fd(self.sb.resolver.fd(node)?),
        }
    }

    fn stored_xattr_name<'a>(&self, name: &'a [u8]) -> Result<Cow<'a, [u8]>> {
        Ok(match name {
            b"user." => return Err(Errno::INVAL.into()),
            name if passes_through(name) => Cow::Borrowed(name),
            name => Cow::Owned(self.sb.layer.call(|layer| layer.stored_attribute_name(name))?),
        })
    }
}

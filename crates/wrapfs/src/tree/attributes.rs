//! Extended attributes. All but ACLs go through the layer.

use std::borrow::Cow;
use std::io::Result;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use lowerfs::errno::NO_ATTRIBUTE;
use lowerfs::xattr::XattrFlags;
use lowerfs::xattr::passes_through;
use lowerfs::{Status, Widening, xattr};
use rustix::io::Errno;

use super::node::{Node, NodeId};
use super::{Tree, errno};
use crate::Layer;

impl<L: Layer> Tree<L> {
    pub(crate) fn attribute(&self, id: NodeId, name: &[u8]) -> Result<Vec<u8>> {
        let stored = match self.stored_attribute(&self.node(id)?, &self.stored_attribute_name(name)?) {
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
            self.ask(|layer| layer.clear_attribute_value(name, &stored))
        }
    }

    pub(crate) fn set_attribute(
        &self,
        id: NodeId,
        name: &[u8],
        value: &[u8],
        flags: XattrFlags,
    ) -> Result<()> {
        let node = self.node(id)?;
        // An ACL sets the mode.
        node.forget_estimate();
        // A write removes capabilities.
        self.send_gathered(&node);
        let fd = self.fd(&node)?;
        let stored_name = self.stored_attribute_name(name)?;
        let value = if passes_through(name) {
            Cow::Borrowed(value)
        } else {
            Cow::Owned(self.ask(|layer| layer.stored_attribute_value(name, value))?)
        };
        Ok(xattr::set(fd.as_fd(), &stored_name, &value, flags, Widening::Never)?)
    }

    pub(crate) fn remove_attribute(&self, id: NodeId, name: &[u8]) -> Result<()> {
        let fd = self.fd(&self.node(id)?)?;
        Ok(xattr::remove(fd.as_fd(), &self.stored_attribute_name(name)?, Widening::Never)?)
    }

    pub(crate) fn attribute_names(&self, id: NodeId) -> Result<Vec<Vec<u8>>> {
        let fd = self.fd(&self.node(id)?)?;
        let mut names = Vec::new();
        for stored in xattr::list(fd.as_fd())?.iter() {
            if passes_through(stored) {
                names.push(stored.to_vec());
                continue;
            }
            let value = || Ok(xattr::get(fd.as_fd(), stored, Widening::Always)?);
            match self.ask(|layer| layer.clear_attribute_name(stored, &value)) {
                // A NUL would split the name in the kernel's list, and an empty one would fail it.
                Ok(name) => names.extend(name.filter(|name| !name.is_empty() && !name.contains(&0))),
                // Removed since it was listed, or on a file that this daemon may not read.
                Err(error) if matches!(errno(&error), Some(NO_ATTRIBUTE | Errno::ACCESS)) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(names)
    }

    /// Programs and the kernel ask about most files, so this tries without opening one.
    fn stored_attribute(&self, node: &Arc<Node<L>>, name: &[u8]) -> rustix::io::Result<Vec<u8>> {
        let by_fd = |fd: Arc<OwnedFd>| xattr::get(fd.as_fd(), name, Widening::Always);
        let by_name = |folder: BorrowedFd<'_>, entry: &_| {
            Ok((xattr::get_at(folder, entry, name), Status::at(folder, entry)?))
        };
        match self.reach(node, |fd| Ok(by_fd(fd)), by_name)? {
            quick @ (Ok(_) | Err(NO_ATTRIBUTE)) => quick,
            Err(_) => by_fd(self.fd(node)?),
        }
    }

    fn stored_attribute_name<'a>(&self, name: &'a [u8]) -> Result<Cow<'a, [u8]>> {
        Ok(match name {
            b"user." => return Err(Errno::INVAL.into()),
            name if passes_through(name) => Cow::Borrowed(name),
            name => Cow::Owned(self.ask(|layer| layer.stored_attribute_name(name))?),
        })
    }
}

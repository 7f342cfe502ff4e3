//! The inner file system, whoever has mounted it.

use std::io::Result;
use std::os::fd::OwnedFd;
use std::path::Path;

use super::kernel::InnerMount;
use super::udisks::{Stranded, UdisksMount};
use crate::container::folder::ContainerFolder;

/// Each method is described at those of its two variants.
pub(super) enum Backend {
    Kernel(InnerMount),
    Udisks(UdisksMount),
}

impl Backend {
    pub fn device(&self) -> (u64, &Path) {
        let (Self::Kernel(InnerMount { device, node, .. }) | Self::Udisks(UdisksMount { device, node, .. })) =
            self;
        (*device, node)
    }

    pub fn is_alive(&self) -> bool {
        match self {
            Self::Kernel(inner) => inner.is_alive(),
            Self::Udisks(inner) => inner.is_alive(),
        }
    }

    pub fn open_root(&self) -> Option<OwnedFd> {
        match self {
            Self::Kernel(inner) => inner.open_root(),
            Self::Udisks(inner) => inner.open_root(),
        }
    }

    pub fn unmount(&self, folder: &ContainerFolder, force: bool) -> Result<bool> {
        match self {
            Self::Kernel(inner) => inner.unmount(folder, force),
            Self::Udisks(inner) => inner.unmount(force),
        }
    }

    /// Stops the programs that still hold it after the unmount, or gives what is needed to stop them later.
    pub fn cut_off(&self) -> Result<Option<Stranded>> {
        match self {
            Self::Kernel(inner) => inner.cut_off().map(|()| None),
            Self::Udisks(inner) => Ok(inner.take_stranded()),
        }
    }

    pub fn was_used(&self) -> bool {
        match self {
            Self::Kernel(inner) => inner.was_used(),
            Self::Udisks(inner) => inner.was_used(),
        }
    }
}

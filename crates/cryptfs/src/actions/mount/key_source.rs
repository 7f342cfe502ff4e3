//! Where a mount gets its key: from the volume that is there, or by creating one.

use cryptfs_volume::{Error as VolumeError, Format, Location, Naming, ReadKey};

use super::MountRequest;
use crate::actions::init::{self, NewVolume};
use crate::context::Context;
use crate::diagnostic::Result;
use crate::open::{Unlocker, VolumeSpec};

pub(super) enum KeySource<'a> {
    Create(&'a NewVolume),
    Unlock(Box<Unlocker<'a>>),
}

impl<'a> KeySource<'a> {
    /// Reads the header, and asks for no secret yet.
    pub(super) fn choose(
        context: &'a Context,
        request: &'a MountRequest,
        location: &Location,
    ) -> Result<Self> {
        match (Unlocker::at(context, &request.volume, location), &request.init) {
            (Ok(unlocker), _) => {
                unlocker.volume.check_usable()?;
                Ok(Self::Unlock(unlocker.into()))
            }
            // No file is at risk here, since creating refuses a folder that is not empty.
            (Err(VolumeError::NoVolume { .. }), Some(new)) => Ok(Self::Create(new)),
            (Err(VolumeError::HeaderMissing { .. }), Some(new)) if location.outside_header().is_some() => {
                Ok(Self::Create(new))
            }
            (Err(error), _) => Err(error.into()),
        }
    }

    pub(super) fn format(&self) -> Format {
        match self {
            Self::Create(_) => Format::Native,
            Self::Unlock(unlocker) => unlocker.volume.format(),
        }
    }

    /// `None` if only the key can tell.
    pub(super) fn naming(&self) -> Option<Naming> {
        match self {
            Self::Create(_) => Some(Naming::Native),
            Self::Unlock(unlocker) => unlocker.volume.naming(),
        }
    }

    /// Asks for the secret.
    pub(super) fn unlock(self, context: &Context, location: &Location, spec: &VolumeSpec) -> Result<ReadKey> {
        match self {
            Self::Create(new) => init::create(context, location, new, &spec.secrets),
            Self::Unlock(unlocker) => unlocker.unlock(),
        }
    }
}

//! Where a mount gets its key: from the volume that is there, or by creating one.

use cryptfs_volume::{Error as VolumeError, Format, Key, Location, Naming, Unlocked};

use super::MountRequest;
use crate::actions::init::{self, NewVolume};
use crate::context::Context;
use crate::control::reach::Reached;
use crate::diagnostic::Result;
use crate::open::{Opening, VolumeSpec};

pub(super) enum KeySource<'a> {
    Create(&'a NewVolume),
    Unlock(Box<Opening<'a>>),
}

impl<'a> KeySource<'a> {
    /// Reads the header, and asks for no secret yet.
    pub(super) fn choose(
        context: &'a Context,
        request: &'a MountRequest,
        location: &Location,
        reached: &Reached,
    ) -> Result<Self> {
        match (Opening::through(context, &request.volume, location, reached), &request.init) {
            (Ok(opening), _) => {
                opening.locked.check_usable()?;
                Ok(Self::Unlock(opening.into()))
            }
            // No file is at risk here, since creating refuses a folder that is not empty.
            (Err(VolumeError::NoVolume { .. }), Some(new)) => Ok(Self::Create(new)),
            (Err(VolumeError::HeaderMissing { .. }), Some(new)) if location.header.is_some() => {
                Ok(Self::Create(new))
            }
            (Err(error), _) => Err(error.into()),
        }
    }

    pub(super) fn format(&self) -> Format {
        match self {
            Self::Create(_) => Format::Native,
            Self::Unlock(opening) => opening.locked.format(),
        }
    }

    /// `None` if only the key can tell.
    pub(super) fn naming(&self) -> Option<Naming> {
        match self {
            Self::Create(_) => Some(Naming::Native),
            Self::Unlock(opening) => opening.locked.naming(),
        }
    }

    /// Asks for the secret.
    pub(super) fn unlock(
        self,
        context: &Context,
        location: &Location,
        spec: &VolumeSpec,
    ) -> Result<Unlocked> {
        match self {
            Self::Create(new) => {
                let key = init::create(context, location, new, &spec.secrets)?;
                Ok(Unlocked { key: Key::Native(key), doubt: None })
            }
            Self::Unlock(opening) => opening.unlock().map(Unlocked::from),
        }
    }
}

//! Link targets and extended attributes.

use std::ffi::OsString;
use std::fs::File;
use std::io::Result;
use std::os::unix::ffi::OsStringExt;

use cryptfs_format::rescue;

use super::Judge;
use crate::check::{Fault, FaultKind, Remedy};
use crate::disk;

const USER: &[u8] = b"user.";
/// The cost of guessing grows with the square of the length. This is about 160 clear bytes.
const MAX_GUESSED_TARGET: usize = 256;

pub(crate) struct DamagedLink {
    pub(crate) stored: Vec<u8>,
    /// The stored target as it was written, if that could be found.
    pub(crate) restored: Option<Vec<u8>>,
}

impl DamagedLink {
    pub(crate) fn fault(&self) -> Fault {
        let remedy = if self.restored.is_some() { Remedy::Restore } else { Remedy::ReplaceLink };
        Fault::whole(FaultKind::DamagedLink, remedy)
    }
}

pub(crate) struct DamagedAttribute {
    pub(crate) stored_name: Vec<u8>,
    pub(crate) stored_value: Vec<u8>,
    pub(crate) clear_name: Option<OsString>,
}

impl DamagedAttribute {
    pub(crate) fn fault(&self) -> Fault {
        Fault::whole(FaultKind::DamagedAttribute(self.clear_name.clone()), Remedy::RemoveAttribute)
    }
}

impl Judge {
    pub(crate) fn damaged_link(&self, dir: &File, name: &[u8]) -> Result<Option<DamagedLink>> {
        let stored = disk::link_target(dir, name)?;
        if self.links.open(&stored).is_ok() {
            return Ok(None);
        }
        let open = |guess: &[u8]| self.links.open(guess).ok().map(|_| guess.to_vec());
        let guess = || rescue::with_one_character_changed(&stored, open);
        let restored = (stored.len() <= MAX_GUESSED_TARGET).then(guess).flatten();
        Ok(Some(DamagedLink { stored, restored }))
    }

    /// The root is `shared` with other keys, whose attributes look like ours with a damaged name.
    pub(crate) fn damaged_attributes(&self, file: &File, shared: bool) -> Result<Vec<DamagedAttribute>> {
        let mut damaged = Vec::new();
        for stored_name in disk::attribute_names(file)? {
            let Some(sealed) = stored_name.strip_prefix(USER) else { continue };
            let Some(stored_value) = disk::attribute(file, &stored_name)? else { continue };
            let clear_name = match self.attributes.open_name(sealed, &stored_value) {
                Ok(name) if self.attributes.open_value(&name, &stored_value).is_ok() => continue,
                Ok(name) => Some(OsString::from_vec([USER, &name].concat())),
                Err(_) if !shared && rescue::looks_like_attribute(sealed) => None,
                Err(_) => continue,
            };
            damaged.push(DamagedAttribute { stored_name, stored_value, clear_name });
        }
        Ok(damaged)
    }
}

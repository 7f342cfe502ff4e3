//! Finds damaged link targets and xattrs.

use std::ffi::OsString;
use std::io::Result;
use std::os::unix::ffi::OsStringExt;

use cryptfs_format::rescue;
use lowerfs::{Dir, File, StoredName};
use wrapfs::Layer;

use super::NativeChecker;
use crate::check::format::stored_xattrs;

/// The only namespace whose xattrs are sealed.
const USER: &[u8] = b"user.";
/// The cost of guessing grows with the square of the length. This is about 160 clear bytes.
const MAX_GUESSED_TARGET: usize = 256;

pub(crate) struct DamagedLink {
    pub(crate) stored_target: Vec<u8>,
    /// The stored target as it was written, if that could be found.
    pub(crate) restored: Option<Vec<u8>>,
}

pub(crate) struct DamagedXattr {
    pub(crate) stored_name: Vec<u8>,
    pub(crate) stored_value: Vec<u8>,
    pub(super) clear_name: Option<OsString>,
}

impl NativeChecker {
    pub(crate) fn damaged_link(&self, dir: &Dir, name: &StoredName) -> Result<Option<DamagedLink>> {
        let stored_target = dir.read_link(name)?;
        let if_authentic = |target: &[u8]| self.layer.clear_target(target).ok().map(|_| target.to_vec());
        if if_authentic(&stored_target).is_some() {
            return Ok(None);
        }
        let guess = || rescue::with_one_character_changed(&stored_target, if_authentic);
        let restored = (stored_target.len() <= MAX_GUESSED_TARGET).then(guess).flatten();
        Ok(Some(DamagedLink { stored_target, restored }))
    }

    /// Other keys can have xattrs on the root, and those look like ours with a damaged name.
    pub(crate) fn damaged_xattrs(&self, file: &File, is_root: bool) -> Result<Vec<DamagedXattr>> {
        let mut damaged = Vec::new();
        for xattr in stored_xattrs(file, USER)? {
            let (stored_name, stored_value) = xattr?;
            let clear_name = self.layer.clear_attribute_name(&stored_name, &|| Ok(stored_value.clone()))?;
            let is_damaged = match &clear_name {
                Some(name) => self.layer.clear_attribute_value(name, &stored_value).is_err(),
                None => !is_root && rescue::looks_like_attribute(&stored_name[USER.len()..]),
            };
            if is_damaged {
                let clear_name = clear_name.map(OsString::from_vec);
                damaged.push(DamagedXattr { stored_name, stored_value, clear_name });
            }
        }
        Ok(damaged)
    }
}

//! Volumes with plain names, whose configuration lies among the user's files.

use std::io::Result;

use cryptfs_format::gocryptfs::config::FILE_NAME;
use rustix::io::Errno;
use wrapfs::{LowerFolder, StoredName};

use crate::resolver::Resolved;

/// Refuses any name that leads to the configuration, since a write there would destroy the key.
pub(super) fn stored(below: &dyn LowerFolder, name: &[u8]) -> Result<StoredName> {
    let stored = StoredName::new(name)?;
    if is_config(below, &stored) || is_other_spelling_of_config(below, &stored)? {
        return Err(Errno::PERM.into());
    }
    Ok(stored)
}

pub(super) fn resolve(below: &dyn LowerFolder, stored: &StoredName) -> Resolved {
    if is_config(below, stored) { Resolved::Reserved } else { Resolved::Entry(stored.as_os_str().into()) }
}

fn is_config(below: &dyn LowerFolder, stored: &StoredName) -> bool {
    stored.as_bytes() == FILE_NAME.as_bytes() && below.name_on_disk().is_none()
}

/// Storage that ignores case finds such a name, but does not list it.
fn is_other_spelling_of_config(below: &dyn LowerFolder, stored: &StoredName) -> Result<bool> {
    if !stored.as_bytes().eq_ignore_ascii_case(FILE_NAME.as_bytes())
        || below.name_on_disk().is_some()
        || !below.contains(stored)?
    {
        return Ok(false);
    }
    let mut is_listed = false;
    below.for_each(&mut |entry| {
        is_listed |= entry == stored;
        Ok(())
    })?;
    Ok(!is_listed)
}

//! Finds the native header that counts, says why there is none, and finds the signs of a later one.

use std::path::{Path, PathBuf};

use cryptfs_format::header::Lineage;

use super::RootScan;
use crate::{Error, VolumeHeader};

impl RootScan {
    /// The native header, or its spare if the header is missing or damaged.
    pub fn header(&self) -> Result<VolumeHeader, Error> {
        match self.headers().active() {
            Ok(Some(header)) => Ok(header),
            Ok(None) => Err(self.why_no_header()?),
            Err(error) => Err(match &error {
                Error::HeaderDamaged { path, .. } | Error::Io { path, .. } => {
                    self.name_clash(path).unwrap_or(error)
                }
                _ => error,
            }),
        }
    }

    /// The header, spare or conflict copy that a rekey has written since the key of `own`. Nothing authenticates it, so
    /// it may only be a reason to stop writing.
    pub fn later_header(&self, own: Lineage) -> Option<PathBuf> {
        // A header that was rebuilt has a new ID, and counts from 1 again.
        let is_later = |found: Lineage| {
            found.generation > if found.volume_id == own.volume_id { own.generation } else { 1 }
        };
        let [header, spare] = self.headers().files();
        if self.headers().lineage().is_some_and(is_later) {
            return Some(header.path().into());
        }
        if spare.header().is_some_and(|it| is_later(it.lineage())) {
            return Some(spare.path().into());
        }
        let mut conflicts = self.header_copies().ok()?.conflicts.into_iter();
        conflicts
            .find(|copy| copy.header.as_ref().is_some_and(|it| is_later(it.lineage())))
            .map(|copy| copy.path)
    }

    /// Tells a header that is lost from one that never was, which a caller may go on to make.
    fn why_no_header(&self) -> Result<Error, Error> {
        let location = self.location();
        self.header_copies().unwrap_or_default().check_not_in_conflict(location)?;
        let (path, name) = (location.header_path(), location.name().cloned());
        if location.outside_header().is_some() {
            return Ok(Error::HeaderMissing { path, name, keys: Vec::new() });
        }
        let (dir, keys) = (location.dir().into(), self.other_keys()?);
        let is_lost =
            if name.is_some() { self.has_names_without_header()? } else { self.has_stored_names()? };
        Ok(if is_lost {
            Error::HeaderMissing { path, name, keys }
        } else {
            Error::NoVolume { dir, name, keys }
        })
    }

    /// On storage that ignores case, `path` may have led to a file of the user's in a folder that is no volume.
    fn name_clash(&self, path: &Path) -> Option<Error> {
        let wanted = path.file_name().filter(|_| self.location().outside_header().is_none())?;
        let names = self.own_names().ok()?.iter().map(|name| name.as_os_str());
        let [found] = Vec::from_iter(names.filter(|name| name.eq_ignore_ascii_case(wanted)))[..] else {
            return None;
        };
        (found != wanted && !self.has_stored_names().ok()?)
            .then(|| Error::NameTaken { path: path.into(), by: found.into() })
    }
}

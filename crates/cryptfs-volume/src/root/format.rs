//! Tells which format a folder holds.
//!
//! A header counts by what is in it, not by its name: a gocryptfs volume with plain names can hold a
//! user's file of any name, but that file is then ciphertext.

use std::path::Path;

use cryptfs_format::gocryptfs::config::FILE_NAME;
use lowerfs::known_name;

use super::RootScan;
use crate::diagnostic::{Cause, Diagnostic, Result, escape};
use crate::gocryptfs::{REVERSE_CONFIG, is_config, seems_stored};
use crate::{EntryClass, Format, Location, Naming};

/// Whether `dir` is a volume of either format, and not just a folder in which someone keeps a header.
pub fn is_volume(dir: &Path) -> bool {
    let Ok(scan) = RootScan::new(&Location::of(dir)) else { return false };
    let (Ok(first), Ok(others)) = (scan.first_names(), scan.other_keys()) else { return false };
    if scan.headers().is_native() || others.into_iter().any(|name| scan.headers_of(name).is_native()) {
        // A folder with a clear name is no entry of this volume, even if it holds another one.
        let is_data = |name| EntryClass::of(scan.root(), name, Naming::Native) != EntryClass::Other;
        return scan.has_stored_names().unwrap_or(false) || !first.iter().any(is_data);
    }
    scan.holds_config(FILE_NAME) && seems_stored(scan.root())
}

impl RootScan {
    /// The format of the volume. A folder that shows no sign of gocryptfs counts as native.
    /// [`header`](Self::header) then says what it lacks.
    pub fn format(&self) -> Result<Format> {
        let location = self.location();
        let (dir, is_default) =
            (location.dir(), location.outside_header().is_none() && location.name().is_none());
        let names_config = location.outside_header().is_some_and(|path| is_config(location.resolve(path)));
        if !names_config {
            let has_header = self.headers().is_native();
            if has_header && !is_default {
                return Ok(Format::Native);
            }
            if has_header || (!is_default && self.headers_of(None).is_native()) {
                if self.holds_config(FILE_NAME) {
                    return Err(Diagnostic::new(
                        format!("{} holds both a Cryptfs header and a gocryptfs config", escape(dir)),
                        "name the one that you mean with --header, or move the other out of the folder",
                    ));
                }
                return Ok(Format::Native);
            }
        }
        let has_config_entry = matches!(self.root().status_of(&known_name(FILE_NAME)), Ok(Some(_)));
        if !has_config_entry && self.holds_config(REVERSE_CONFIG) {
            return Err(Diagnostic::new(
                format!(
                    "{} holds the clear files of gocryptfs's reverse mode, and is no encrypted folder",
                    escape(dir)
                ),
                "use `gocryptfs -reverse` here; Cryptfs mounts a copy of what that shows",
            ));
        }
        match names_config || has_config_entry || seems_stored(self.root()) {
            true if location.name().is_some() => Err(not_native(dir)),
            true => Ok(Format::Gocryptfs),
            false => Ok(Format::Native),
        }
    }

    fn holds_config(&self, name: &str) -> bool {
        is_config(self.location().resolve(&self.location().dir().join(name)))
    }
}

/// The folder is a gocryptfs volume, and only a native one will do.
pub fn not_native(dir: &Path) -> Diagnostic {
    Diagnostic::new(
        format!("{} is a gocryptfs volume", escape(dir)),
        "that format has one key, and no slots, --name or recovery key: use `gocryptfs -passwd`, \
                 or migrate it with `cryptfs encrypt`",
    )
    .with_cause(Cause::NotNative)
}

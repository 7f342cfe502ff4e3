//! Tells which format a folder holds, finds the native header that counts, and says why there is none.
//!
//! A header counts by what is in it, not by its name: a gocryptfs volume with plain names can hold a
//! user's file of any name, but that file is then ciphertext.

use std::path::{Path, PathBuf};

use cryptfs_format::VolumeKey;
use cryptfs_format::gocryptfs::config::FILE_NAME;
use cryptfs_format::header::Lineage;
use lowerfs::known_name;

use super::RootScan;
use super::scan::no_volume;
use crate::diagnostic::{Cause, Diagnostic, Result, escape};
use crate::gocryptfs::{REVERSE_CONFIG, is_config, seems_stored};
use crate::{EntryClass, Format, KeyName, Location, Naming, VolumeHeader};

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

    /// The native header, or its spare if the header is missing or damaged.
    pub fn header(&self) -> Result<VolumeHeader> {
        match self.headers().active() {
            Ok(Some(header)) => Ok(header),
            Ok(None) => Err(self.or_other_vault(self.why_no_header()?)),
            Err(error) => Err(match &error.cause {
                Some(Cause::HeaderDamaged(path) | Cause::Io(path, _)) => {
                    self.name_clash(path).unwrap_or(error)
                }
                _ => error,
            }),
        }
    }

    /// The header, spare or conflict copy that a rekey has written since the key of `own`. Nothing authenticates it, so
    /// it may only be a reason to stop writing.
    pub fn later_header(&self, own: Lineage) -> Option<PathBuf> {
        let [header, spare] = self.headers().files();
        if self.headers().lineage().is_some_and(|found| is_later(found, own)) {
            return Some(header.path().into());
        }
        if spare.header().is_some_and(|it| is_later(it.lineage(), own)) {
            return Some(spare.path().into());
        }
        self.later_conflict_copy(own)
    }

    /// As [`later_header`](Self::later_header), for a repair under `key`. Either copy may be another volume's then, whose
    /// generation says nothing of this one's.
    pub fn later_header_than(&self, key: &VolumeKey) -> Option<PathBuf> {
        let Some(own) = self.headers().verify(key).map(|header| header.lineage) else {
            return self.later_header(self.headers().lineage()?);
        };
        let mut files = self.headers().files().into_iter();
        let later = files.find(|file| file.header().is_some() && file.may_succeed(own));
        later.map(|file| file.path().into()).or_else(|| self.later_conflict_copy(own))
    }

    fn later_conflict_copy(&self, own: Lineage) -> Option<PathBuf> {
        let mut conflicts = self.header_copies().ok()?.conflicts.into_iter();
        conflicts
            .find(|copy| copy.header.as_ref().is_some_and(|it| is_later(it.lineage(), own)))
            .map(|copy| copy.path)
    }

    /// Tells a header that is lost from one that never was, which a caller may go on to make.
    fn why_no_header(&self) -> Result<Diagnostic> {
        let location = self.location();
        self.header_copies().unwrap_or_default().check_not_in_conflict(location)?;
        let (path, name) = (location.header_path(), location.name());
        if location.outside_header().is_some() {
            return Ok(missing_header(&path, name.is_some(), Vec::new()));
        }
        let (dir, keys) = (location.dir(), self.other_keys()?);
        let is_lost =
            if name.is_some() { self.has_names_without_header()? } else { self.has_stored_names()? };
        Ok(if is_lost {
            missing_header(&path, name.is_some(), keys)
        } else if keys.is_empty() {
            no_volume(dir)
        } else {
            only_other_keys(dir, name, keys)
        })
    }

    /// Rewords the lack of a header if the folder is another program's vault. Callers go by the same cause.
    fn or_other_vault(&self, error: Diagnostic) -> Diagnostic {
        let has_no_keys = self.other_keys().is_ok_and(|keys| keys.is_empty());
        match self.check_no_other_vault() {
            Err(vault) if has_no_keys && error.cause.is_some() => Diagnostic { cause: error.cause, ..vault },
            _ => error,
        }
    }

    /// On storage that ignores case, `path` may have led to a file of the user's in a folder that is no volume.
    fn name_clash(&self, path: &Path) -> Option<Diagnostic> {
        let wanted = path.file_name().filter(|_| self.location().outside_header().is_none())?;
        let names = self.own_names().ok()?.iter().map(|name| name.as_os_str());
        let [found] = Vec::from_iter(names.filter(|name| name.eq_ignore_ascii_case(wanted)))[..] else {
            return None;
        };
        (found != wanted && !self.has_stored_names().ok()?).then(|| {
            Diagnostic::new(
                format!(
                    "{} is no header, but this storage ignores case and takes it for {}",
                    escape(found),
                    escape(path)
                ),
                "the folder is no volume; to make it one, rename that file first",
            )
        })
    }
}

/// A header that was rebuilt has a new ID, and counts from 1 again.
fn is_later(found: Lineage, own: Lineage) -> bool {
    found.generation > if found.volume_id == own.volume_id { own.generation } else { 1 }
}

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

/// The folder is a gocryptfs volume, and only a native one will do.
pub fn not_native(dir: &Path) -> Diagnostic {
    Diagnostic::new(
        format!("{} is a gocryptfs volume", escape(dir)),
        "that format has one key, and no slots, --name or recovery key: use `cryptfs passwd`, \
         or migrate it with `cryptfs encrypt`",
    )
    .with_cause(Cause::NotNative)
}

fn only_other_keys(dir: &Path, name: Option<&KeyName>, keys: Vec<Option<KeyName>>) -> Diagnostic {
    Diagnostic::new(
        match name {
            Some(name) => {
                format!("{} has no key named {}, only: {}", escape(dir), name.as_str(), list(&keys))
            }
            None => format!("{} has only named keys: {}", escape(dir), list(&keys)),
        },
        "choose one with --name, or add a key with `cryptfs init --name`; if the header is lost, \
         pass --recovery-key, or run `cryptfs key recover`",
    )
    .with_cause(Cause::NoVolume(keys))
}

/// `keys` are those whose headers the folder does have.
pub(crate) fn missing_header(path: &Path, is_named: bool, keys: Vec<Option<KeyName>>) -> Diagnostic {
    let path = escape(path);
    let message = match keys[..] {
        [] => format!("the header {path} is missing"),
        _ => format!("the header {path} is missing; the keys in that folder are: {}", list(&keys)),
    };
    let hint = if is_named {
        "some files there have no header: check --name, restore the header from a backup, pass \
         --recovery-key, or run `cryptfs key recover`; `cryptfs init --name` adds a new key all the same"
    } else if keys.is_empty() {
        "name it with --header, restore it from a backup, pass --recovery-key, or rebuild it with `cryptfs key recover`"
    } else {
        "choose one with --name; if there was a key without a name, restore its header, pass --recovery-key, \
         or run `cryptfs key recover`"
    };
    Diagnostic::new(message, hint).with_cause(Cause::HeaderMissing(keys))
}

fn list(keys: &[Option<KeyName>]) -> String {
    let names: Vec<_> = keys.iter().map(|key| key.as_ref().map_or("(no name)", KeyName::as_str)).collect();
    names.join(", ")
}

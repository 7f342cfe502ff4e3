//! What the stored names in a root say about a native key.
//!
//! All of a key's names in the root begin with one folder ID. So the root shows how many keys have files
//! there, but not which header goes with which files.

use cryptfs_format::VolumeKey;
use cryptfs_format::name::FolderId;
use cryptfs_layers::Native;
use lowerfs::StoredName;

use super::{MoveState, RootScan};
use crate::diagnostic::Result;
use crate::names::{NameKind, is_stored_entry};

/// Bounds the work on a root full of unrelated names. Any further ones count as one more key's.
const MAX_KEYS: usize = 1000;

/// Whether a key opens any name in the root.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NameMatch {
    /// It opens at least one.
    OpensSome,
    /// There are stored names, and it opens none.
    OpensNone,
    /// There is none to try.
    NoStoredNames,
}

/// How well a key that has opened its header fits the names in the root.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyFit {
    /// It and the other keys with a header there account for all names.
    Fits,
    /// There are names that should be its own, and it opens none.
    OpensNone,
    /// It opens some, and more other keys have names there than have a header.
    BesideUnknownKey,
}

/// The stored names in a root, counted by the key that they seem to be of.
#[derive(Default)]
struct NameCounts {
    opened: i64,
    others: Vec<(Option<FolderId>, i64)>,
}

impl NameCounts {
    fn add_other(&mut self, stored: &StoredName) {
        let id = FolderId::claimed_by(stored.as_bytes());
        match self.others.iter().position(|&(known, _)| are_alike(known, id)) {
            Some(at) => self.others[at].1 += 1,
            None if self.others.len() > MAX_KEYS => self.others[MAX_KEYS].1 += 1,
            None => self.others.push((id, 1)),
        }
    }
}

/// A damaged character must not pass for a further key. Two keys agree in five bytes of nine about once
/// in ten billion.
fn are_alike(a: Option<FolderId>, b: Option<FolderId>) -> bool {
    a.zip(b).map_or(a == b, |(a, b)| a.0.iter().zip(b.0).filter(|&(&a, b)| a == b).count() >= 5)
}

impl RootScan {
    /// Tries `key` on the names. It reads on until one opens, since any number of another key's names may come first.
    pub fn name_match(&self, key: &VolumeKey) -> Result<NameMatch> {
        let opens = self.name_test(key);
        let mut found = NameMatch::NoStoredNames;
        for name in self.all_names()? {
            let name = name?;
            if opens(&name) {
                return Ok(NameMatch::OpensSome);
            }
            if is_stored_entry(&name) {
                found = NameMatch::OpensNone;
            }
        }
        Ok(found)
    }

    /// Counts all stored names. Without a key, they all count as other keys'.
    fn count_names(&self, key: Option<&VolumeKey>) -> Result<NameCounts> {
        let opens = key.map(|key| self.name_test(key));
        let mut counts = NameCounts::default();
        for name in self.all_names()? {
            match name? {
                name if !is_stored_entry(&name) => {}
                name if opens.as_ref().is_some_and(|opens| opens(&name)) => counts.opened += 1,
                name => counts.add_other(&name),
            }
        }
        Ok(counts)
    }

    /// Compares a key that is new to the user with all names. A further key may have no files yet,
    /// as long as the other headers account for those that are there.
    pub fn key_fit(&self, key: &VolumeKey) -> Result<KeyFit> {
        let (location, counts) = (self.location(), self.count_names(Some(key))?);
        let has_unknown_key = counts.others.len() > self.other_keys()?.len();
        if counts.opened > 0 {
            // An unfinished move has the names of two keys by design.
            let is_unexpected = has_unknown_key && MoveState::check_none(location).is_ok();
            return Ok(if is_unexpected { KeyFit::BesideUnknownKey } else { KeyFit::Fits });
        }
        let should_open_some = self.name_match(key)? == NameMatch::OpensNone
            && match (location.name(), location.outside_header()) {
                (Some(_), _) => has_unknown_key,
                // The header of a further key can be named by its path too.
                (None, Some(_)) => self.other_name_of(key)?.is_none(),
                (None, None) => true,
            };
        Ok(if should_open_some { KeyFit::OpensNone } else { KeyFit::Fits })
    }

    /// Whether any key but `key` has names here.
    pub fn has_names_of_others(&self, key: &VolumeKey) -> Result<bool> {
        Ok(!self.count_names(Some(key))?.others.is_empty())
    }

    /// Whether more keys have names here than there are [other keys](Self::other_keys) with a header.
    pub fn has_names_without_header(&self) -> Result<bool> {
        Ok(self.count_names(None)?.others.len() > self.other_keys()?.len())
    }

    /// Whether `key` opens more names than nobody accounts for, or the root has no stored name at all.
    pub fn names_favour(&self, key: &VolumeKey) -> Result<bool> {
        let score = self.name_score(key)?;
        Ok(score > 0 || (score == 0 && !self.has_stored_names()?))
    }

    /// The names that `key` opens, less those that neither it nor another key with a header accounts for. The key of
    /// another header in the folder has the lowest score of all.
    pub(crate) fn name_score(&self, key: &VolumeKey) -> Result<i64> {
        if self.location().outside_header().is_none() && self.other_name_of(key)?.is_some() {
            return Ok(i64::MIN);
        }
        let NameCounts { opened, mut others } = self.count_names(Some(key))?;
        others.sort_unstable_by_key(|&(_, count)| -count);
        // If it opens none, any of the files could be those of the true key.
        let accounted_for = if opened > 0 { self.other_keys()?.len() } else { 0 };
        Ok(opened - others.iter().skip(accounted_for).map(|(_, count)| count).sum::<i64>())
    }

    /// Whether any name is shaped like an entry or side file of some key.
    pub(super) fn has_stored_names(&self) -> Result<bool> {
        let is_stored = |name: &StoredName| NameKind::of(name) == NameKind::Stored;
        Ok(self.all_names()?.find(|name| name.as_ref().map_or(true, is_stored)).transpose()?.is_some())
    }

    /// Asks the layer of `key` whether a name opens. Resolving it would also read the files of other keys.
    fn name_test(&self, key: &VolumeKey) -> impl Fn(&StoredName) -> bool {
        let (layer, folder) = (Native::new(key), Default::default());
        move |stored| matches!(layer.names(&folder, self.root()).open_guess(stored), Ok(Some(_)))
    }
}

//! Finds damaged names, and the true name of an entry whose stored name or side file is slightly wrong. The layer's
//! resolver says what each name is, and no name that opens there is ever a fault.

use std::ffi::{OsStr, OsString};
use std::io::{ErrorKind, Result};
use std::os::fd::AsFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use cryptfs_format::name::{self, FolderId, MAX_REST_LEN, NameCipher, OpenedName};
use cryptfs_format::rescue;
use cryptfs_layers::{NameResolver, Native, NativeNames, Resolved};
use cryptfs_volume::names::{NameKind, is_container_marker, is_intent_log, is_marker, is_quarantine};
use lowerfs::{Dir, FileType, LowerFolder, Status, StoredName};
use wrapfs::Layer;

use super::NativeChecker;
use crate::check::finding::{Fault, Remedy};
use crate::check::format::{NameReport, name_fault};

const SIDE_FILE_NAME_LEN: usize = 39;

/// The layer's cache for one folder.
pub(crate) type NativeFolder = <Native as Layer>::Folder;

pub(crate) struct DamagedName {
    pub(crate) fault: Fault,
    /// The clear name to give the entry, and the ID to seal it with.
    pub(crate) clear: OsString,
    pub(crate) folder_id: FolderId,
    /// Set if only the side file is wrong, and can be put right.
    pub(crate) side_file: Option<SideFileFix>,
}

impl NativeChecker {
    /// Fails if the folder cannot be listed, which would otherwise fail each of its names.
    pub(crate) fn scan_folder(&self, dir: &Dir) -> Result<NativeFolder> {
        let folder = NativeFolder::default();
        self.layer.names(&folder, dir).folder_ids().map(|_| folder)
    }

    pub(super) fn report_name(
        &self,
        dir: &Dir,
        folder: &NativeFolder,
        stored: &StoredName,
    ) -> Result<NameReport> {
        let (resolved, damaged) = self.examine_name(dir, folder, stored)?;
        let is_side_file = resolved == Resolved::SideFile;
        let (clear, fault) = match damaged {
            Some(damaged) => (Some(damaged.clear), Some(damaged.fault)),
            None => (resolved.shown(), None),
        };
        if let Some(clear) = clear {
            // A copy or a rekey stores a conflict name as the entry's own, and the conflict remains.
            let has_conflict_name = name::looks_like_conflict(clear.as_bytes());
            return Ok(NameReport::Entry { clear, fault, has_conflict_name });
        }
        let is_root = dir.name().is_none();
        // A move that was interrupted at its prompt leaves an empty marker.
        let is_empty = || dir.status_of(stored).is_ok_and(|status| status.is_some_and(|it| it.size == 0));
        let is_own_in_root = || {
            is_quarantine(stored)
                || is_container_marker(stored)
                || (is_marker(stored) && is_empty())
                || is_intent_log(stored)
                || NameKind::of(stored) == NameKind::Header
        };
        let is_own = is_side_file || (is_root && is_own_in_root());
        let is_litter = self.layer.is_litter(folder, dir, stored).unwrap_or(false);
        Ok(NameReport::Hidden { passed_over: !is_own, is_litter })
    }

    /// What the view makes of a name, and what is wrong with it if the entry is this key's all the same. This tries harder
    /// than a listing can: it reads further into a file, and guesses at the true name.
    pub(crate) fn examine_name(
        &self,
        dir: &Dir,
        folder: &NativeFolder,
        stored: &StoredName,
    ) -> Result<(Resolved, Option<DamagedName>)> {
        let resolved = self.layer.resolve_strictly(folder, dir, stored)?;
        self.layer.trim_cache(folder);
        let names = self.layer.names(folder, dir);
        let is_ours = match resolved {
            Resolved::Entry(_) | Resolved::ConflictCopy { .. } => return Ok((resolved, None)),
            Resolved::Nameless(_) => true,
            _ if !matches!(NameKind::of(stored), NameKind::Stored | NameKind::Clear) => {
                return Ok((resolved, None));
            }
            _ if is_side_file(dir, stored)? => return Ok((Resolved::SideFile, None)),
            _ => {
                let claimed = FolderId::claimed_by(stored.as_bytes());
                names.folder_ids()?.into_iter().any(|id| Some(id) == claimed)
                    || self.layer.holds_own_data(dir, stored)?
            }
        };
        // Below the root no other key has entries, and a renamed folder's ID cannot be derived.
        let is_worth_a_search = is_ours || (dir.name().is_some() && name::looks_stored(stored.as_bytes()));
        let guess = guess(&self.names, &names, dir, stored, is_worth_a_search)?;
        // Trash, snapshots and other programs' temporary files hold stored files too. No stored name begins as theirs do.
        if guess.is_none() && (!is_ours || b".~#@$".contains(&stored.as_bytes()[0])) {
            return Ok((resolved, None));
        }

        let is_side_file_at_fault = !matches!(guess, Some(Guess { side_file: None, .. }));
        let kind = name_fault(dir, self.layer.side_file(stored).filter(|_| is_side_file_at_fault))?;
        let (remedy, folder_id, clear, side_file) = match guess {
            Some(Guess { opened, side_file: Some(fix) }) => (
                Remedy::Restore,
                opened.folder,
                names.resolve_as(opened, stored)?.shown().unwrap_or_default(),
                Some(fix),
            ),
            Some(Guess { opened, .. }) if names.entry_named(OsStr::from_bytes(&opened.name))?.is_none() => {
                (Remedy::Restore, opened.folder, OsString::from_vec(opened.name), None)
            }
            _ => {
                let taken = guess.map(|guess| guess.opened.name).unwrap_or_default();
                (Remedy::Rename, names.id_for_new_entry()?, vacant_name(&names, &taken, stored)?, None)
            }
        };
        Ok((resolved, Some(DamagedName { fault: Fault::whole(kind, remedy), clear, folder_id, side_file })))
    }
}

/// Whether it is a side file, a sync tool's copy of one, or one whose own name is damaged. A view hides every file that is as
/// short, but one with another name is an entry that has been cut.
fn is_side_file(dir: &Dir, stored: &StoredName) -> Result<bool> {
    let (status, stored) = (Status::at(dir.as_fd(), stored)?, stored.as_bytes());
    let is_marked = stored.windows(5).any(|window| window == b".name") && name::looks_stored(stored);
    let fits = is_marked || (stored.len() == SIDE_FILE_NAME_LEN && status.size > 0 && status.size % 16 == 0);
    let is_short = status.kind == FileType::RegularFile && status.size <= MAX_REST_LEN as u64;
    Ok(name::entry_of_side_file(stored).is_some() || (fits && is_short && name::side_file(stored).is_none()))
}

/// A new name for an entry whose true one is `taken`, or not known if that is empty.
fn vacant_name(names: &NativeNames<'_>, taken: &[u8], stored: &StoredName) -> Result<OsString> {
    let made_up = name::made_up_names(stored.as_bytes()).filter(|_| taken.is_empty());
    for clear in made_up.chain(rescue::names(taken, "rescued", stored.as_bytes())).map(OsString::from_vec) {
        if names.entry_named(&clear)?.is_none() {
            return Ok(clear);
        }
    }
    Err(ErrorKind::AlreadyExists.into())
}

/// A guess that has authenticated.
struct Guess {
    opened: OpenedName,
    /// Set if the stored name itself is right.
    side_file: Option<SideFileFix>,
}

/// What a long name's side file should hold.
pub(crate) struct SideFileFix {
    pub(crate) contents: Vec<u8>,
    /// The file that holds it under a damaged name.
    pub(crate) found_in: Option<StoredName>,
}

/// Tries this folder's IDs, which is cheap. A `search` also tries each single wrong character of the
/// name or of its side file's name, and each single wrong bit in the side file.
fn guess(
    cipher: &NameCipher,
    names: &NativeNames<'_>,
    dir: &Dir,
    stored: &StoredName,
    search: bool,
) -> Result<Option<Guess>> {
    let stored = stored.as_bytes();
    let open = |guess: &[u8]| {
        let opened = names.open_guess(&StoredName::new(guess).ok()?).ok()??;
        Some(Guess { opened, side_file: None })
    };
    let by_id = names.folder_ids()?.into_iter().find_map(|id| open(&rescue::with_folder_id(stored, id)?));
    if by_id.is_some() || !search {
        return Ok(by_id);
    }
    Ok(guess_side_file(cipher, dir, stored).or_else(|| rescue::with_one_character_changed(stored, open)))
}

fn guess_side_file(cipher: &NameCipher, dir: &Dir, stored: &[u8]) -> Option<Guess> {
    let side = StoredName::new(name::side_file(stored)?).ok()?;
    let read = |name: &StoredName| dir.read_side_file(name, MAX_REST_LEN).ok()?;
    let open = |contents: &[u8], found_in| {
        let opened = cipher.open_long(stored, contents).ok()?;
        Some(Guess { opened, side_file: Some(SideFileFix { contents: contents.to_vec(), found_in }) })
    };
    let open_from = |other: &[u8]| {
        let other = StoredName::new(other).ok()?;
        open(&read(&other)?, Some(other))
    };
    read(&side)
        .and_then(|contents| rescue::with_one_bit_changed(&contents, |guess| open(guess, None)))
        .or_else(|| rescue::with_one_character_changed(side.as_bytes(), open_from))
        // A flipped bit can give a character that no stored name has.
        .or_else(|| rescue::with_one_bit_changed(side.as_bytes(), open_from))
}

//! Finds the true name of an entry whose stored name or side file is slightly wrong.

use std::io::Result;

use cryptfs_format::name::{self, MAX_REST_LEN, NameCipher, OpenedName};
use cryptfs_format::rescue;
use cryptfs_layers::NativeNames;
use lowerfs::{Dir, LowerFolder, StoredName};

/// A guess that has authenticated.
pub(super) struct Guess {
    pub(super) opened: OpenedName,
    /// Set if the stored name itself is right.
    pub(super) side_file: Option<SideFileFix>,
}

/// What a long name's side file should hold.
pub(crate) struct SideFileFix {
    pub(crate) contents: Vec<u8>,
    /// The file that holds it under a damaged name.
    pub(crate) found_in: Option<StoredName>,
}

/// Tries this folder's IDs, which is cheap. A `search` also tries each single wrong character of the
/// name or of its side file's name, and each single wrong bit in the side file.
pub(super) fn guess(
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

//! Finds the true name of an entry whose stored name or side file is slightly wrong.

use cryptfs_format::name::{self, MAX_REST_LEN, OpenedName};
use cryptfs_format::rescue;

use super::names::Names;
use crate::disk;

/// What a long name's side file should hold.
pub(crate) struct SideFix {
    pub(crate) rest: Vec<u8>,
    /// The file that holds it under a damaged name.
    pub(crate) found_in: Option<Vec<u8>>,
}

impl Names<'_> {
    /// Tries this folder's IDs, which is cheap. A `search` also tries each single wrong character of the
    /// name or of its side file's name, and each single wrong bit in the side file.
    pub(super) fn guess(&self, stored: &[u8], search: bool) -> Option<(OpenedName, Option<SideFix>)> {
        let open = |guess: &[u8]| self.judge.open_name(self.dir, guess).ok().flatten();
        let mut opened = self.ids.all().find_map(|id| open(&rescue::with_folder_id(stored, id)?));
        if search && opened.is_none() {
            if let Some((opened, fix)) = self.guess_side_file(stored) {
                return Some((opened, Some(fix)));
            }
            opened = rescue::with_one_character_changed(stored, open);
        }
        opened.map(|opened| (opened, None))
    }

    fn guess_side_file(&self, stored: &[u8]) -> Option<(OpenedName, SideFix)> {
        let side = name::side_file(stored)?;
        let read = |name: &[u8]| disk::read_small(self.dir, name, MAX_REST_LEN).ok().flatten();
        let open = |rest: &[u8], found_in: Option<&[u8]>| {
            let opened = self.judge.names.open_long(stored, rest).ok()?;
            Some((opened, SideFix { rest: rest.to_vec(), found_in: found_in.map(<[u8]>::to_vec) }))
        };
        if let Some(found) =
            read(&side).and_then(|rest| rescue::with_one_bit_changed(&rest, |it| open(it, None)))
        {
            return Some(found);
        }
        let open_from = |other: &[u8]| open(&read(other)?, Some(other));
        // A flipped bit can give a byte that no stored name has.
        rescue::with_one_character_changed(&side, open_from).or_else(|| {
            rescue::with_one_bit_changed(&side, |other| (!other.contains(&b'/')).then(|| open_from(other))?)
        })
    }
}

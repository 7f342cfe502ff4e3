//! Guesses at what damaged bytes once were, and names for what a repair rescues.
//!
//! A guess counts only once it authenticates, so a wrong one is never taken for the truth.

use sha2::{Digest, Sha256};

use crate::encoding;
use crate::name::{FolderId, MAX_NAME_LEN};
use crate::page::{FileId, PAGE_LEN, Page};

/// What stored names and link targets are made of.
const ALPHABET: &[u8] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_.";
/// A longer ending is not taken for an extension.
const MAX_EXTENSION_LEN: usize = 16;
const ATTRIBUTE_NAME_LEN: usize = encoding::encoded_len(16);

/// What `open` makes of the first text that it accepts and that differs from `text` in one character.
pub fn with_one_character_changed<T>(text: &[u8], open: impl FnMut(&[u8]) -> Option<T>) -> Option<T> {
    with_one_byte_changed(text, |old| ALPHABET.iter().copied().filter(move |&new| new != old), open)
}

/// Likewise for one bit.
pub fn with_one_bit_changed<T>(bytes: &[u8], open: impl FnMut(&[u8]) -> Option<T>) -> Option<T> {
    with_one_byte_changed(bytes, |old| (0..8).map(move |bit| old ^ 1 << bit), open)
}

fn with_one_byte_changed<T, I: Iterator<Item = u8>>(
    bytes: &[u8],
    others: impl Fn(u8) -> I,
    mut open: impl FnMut(&[u8]) -> Option<T>,
) -> Option<T> {
    let mut guess = bytes.to_vec();
    bytes.iter().enumerate().find_map(|(at, &old)| {
        let opened = others(old).find_map(|new| {
            guess[at] = new;
            open(&guess)
        });
        guess[at] = old;
        opened
    })
}

/// The stored name with `id` in place of the folder ID that it begins with.
pub fn with_folder_id(stored: &[u8], id: FolderId) -> Option<Vec<u8>> {
    let front = encoding::encode(&id.0);
    Some([front.as_bytes(), stored.get(front.len()..)?].concat())
}

/// The file ID that a stored page begins with, which is not authenticated yet.
pub fn claimed_file(page: &Page) -> FileId {
    FileId(*page.first_chunk().expect("a page is longer than an ID"))
}

/// Where in the first of two stored pages a page of the file `id` may begin. With no ID, the clue is
/// that the next page begins with the same bytes.
pub fn page_starts(window: &[u8; 2 * PAGE_LEN], id: Option<FileId>) -> impl Iterator<Item = usize> {
    let front = |at: usize| window.get(at..at + size_of::<FileId>());
    (0..PAGE_LEN).filter(move |&at| match id {
        Some(id) => window[at] == id.0[0] && front(at) == Some(&id.0),
        // An ID is random, and filler is not.
        None => at == 0 || front(at) == front(at + PAGE_LEN) && front(at) != front(at + 1),
    })
}

/// Whether a `user.` attribute is named like a stored one, give or take a character.
pub fn looks_like_attribute(stored_name: &[u8]) -> bool {
    let is_encoded = |byte: &&u8| **byte != b'.' && ALPHABET.contains(byte);
    stored_name.len() == ATTRIBUTE_NAME_LEN
        && stored_name.iter().filter(is_encoded).count() >= ATTRIBUTE_NAME_LEN - 1
        && stored_name.iter().any(u8::is_ascii_uppercase)
        && stored_name.iter().any(u8::is_ascii_lowercase)
}

/// Clear names for something rescued, to be tried in turn: `name` with `word` and a hash of `source`
/// before its extension. They are the same in every run, so a second repair finds the first one's.
pub fn names<'a>(name: &'a [u8], word: &'a str, source: &'a [u8]) -> impl Iterator<Item = Vec<u8>> + 'a {
    let dot = name.iter().rposition(|&byte| byte == b'.');
    let dot = dot.filter(|&dot| dot > 0 && name.len() - dot <= MAX_EXTENSION_LEN);
    let (base, extension) = name.split_at(dot.unwrap_or(name.len()));
    (0..=u8::MAX).map(move |attempt| {
        let digest = Sha256::new().chain_update(source).chain_update([attempt]).finalize();
        let hash = u32::from_be_bytes(*digest.first_chunk().expect("the digest has 32 bytes"));
        let mark = format!("{}{word}-{hash:08x}", if base.is_empty() { "" } else { "." });
        let room = MAX_NAME_LEN - mark.len() - extension.len();
        let kept = match str::from_utf8(base) {
            Ok(text) => text.floor_char_boundary(room),
            Err(_) => room.min(base.len()),
        };
        [&base[..kept], mark.as_bytes(), extension].concat()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rescued_name_fits_and_keeps_its_extension_and_characters() {
        let long = "é".repeat(125) + ".txt";
        let name = String::from_utf8(names(long.as_bytes(), "rescued", b"x").next().unwrap()).unwrap();
        assert!(name.len() <= MAX_NAME_LEN && name.contains("é.rescued-") && name.ends_with(".txt"));
        assert!(names(b"", "rescued", b"x").all(|name| name.starts_with(b"rescued-")));
    }

    #[test]
    fn other_programs_attributes_of_the_same_length_are_not_ours() {
        assert!(!looks_like_attribute(b"com.dropbox.attributes"));
        assert!(looks_like_attribute(b"q3Zk-0Lw_9aB!cD7eFgHiA"));
    }
}

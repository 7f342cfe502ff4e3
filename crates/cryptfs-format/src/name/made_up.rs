//! How an entry is shown that is provably this key's, and whose clear name is lost.

use sha2::{Digest, Sha256};

const PREFIX: &str = "rescued-";
/// With 8, two of 100,000 entries in a folder would more likely than not get one name.
const DIGITS: usize = 16;
const ATTEMPTS: u8 = 4;

/// The names for the entry `stored`. It gets the first that no other entry has as its clear name.
pub fn made_up_names(stored: &[u8]) -> impl Iterator<Item = Vec<u8>> {
    (0..ATTEMPTS).map(move |attempt| {
        let digest = Sha256::new().chain_update(stored).chain_update([attempt]).finalize();
        let hash = u64::from_be_bytes(*digest.first_chunk().expect("the digest has 32 bytes"));
        format!("{PREFIX}{hash:0DIGITS$x}").into_bytes()
    })
}

/// True for everything that [`made_up_names`] can give.
pub fn looks_made_up(name: &[u8]) -> bool {
    name.strip_prefix(PREFIX.as_bytes())
        .is_some_and(|hash| hash.len() == DIGITS && hash.iter().all(u8::is_ascii_hexdigit))
}

/// Whether `name` was made up for the entry `stored`, and so is not a clear name that merely looks like it.
pub fn is_made_up_for(name: &[u8], stored: &[u8]) -> bool {
    looks_made_up(name) && made_up_names(stored).any(|made_up| made_up == name)
}

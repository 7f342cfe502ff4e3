//! Finds out which names the storage takes.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;

use cryptfs_format::name::MAX_NAME_LEN;
use lowerfs::{Dir, known_name};

use super::scratch::ScratchDir;

/// Judges clear names by trying stand-ins, so that no clear name reaches the storage and few tries serve for all.
pub struct NameProbe {
    scratch: ScratchDir,
    longest: usize,
    tried: HashMap<Vec<u8>, bool>,
}

impl NameProbe {
    /// Makes a scratch folder in `dir`, which goes when this is dropped.
    pub fn within(dir: &Dir) -> io::Result<Self> {
        let scratch = ScratchDir::within(dir)?;
        Ok(Self { longest: longest(&scratch)?, scratch, tried: HashMap::new() })
    }

    /// Whether the storage would keep this name as it is.
    pub fn takes(&mut self, name: &OsStr) -> io::Result<bool> {
        if name.len() > self.longest {
            return Ok(false);
        }
        for stand_in in stand_ins(name.as_bytes()) {
            let is_kept = match self.tried.get(&stand_in) {
                Some(&known) => known,
                None => self.scratch.keeps_name(&known_name(&*stand_in))?,
            };
            self.tried.insert(stand_in, is_kept);
            if !is_kept {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

/// The length of the longest name that is kept, up to 255.
pub(super) fn longest(scratch: &ScratchDir) -> io::Result<usize> {
    let (mut fits, mut too_long, mut len) = (0, MAX_NAME_LEN + 1, MAX_NAME_LEN);
    while fits + 1 < too_long {
        match scratch.keeps_name(&known_name("a".repeat(len)))? {
            true => fits = len,
            false => too_long = len,
        }
        len = fits.midpoint(too_long);
    }
    Ok(fits)
}

/// A short name for each trait of `name` that some storage forbids.
fn stand_ins(name: &[u8]) -> Vec<Vec<u8>> {
    let within = |part: &[u8]| [b"a", part, b"a"].concat();
    let mut names = Vec::new();
    for chunk in name.utf8_chunks() {
        let is_plain = |sign: &char| sign.is_ascii_alphanumeric() || matches!(sign, '.' | '-' | '_');
        names.extend(chunk.valid().chars().filter(|sign| !is_plain(sign)).map(|sign| {
            // One character for each length in UTF-8, which no Unicode normalisation changes.
            let sign = [sign, '\u{df}', '\u{20ac}', '\u{1f600}'][sign.len_utf8() - 1];
            within(sign.encode_utf8(&mut [0; 4]).as_bytes())
        }));
        names.extend((!chunk.invalid().is_empty()).then(|| within(b"\xff")));
    }
    names.extend(name.starts_with(b" ").then(|| b" a".to_vec()));
    names.extend(name.last().filter(|last| b". ".contains(last)).map(|&last| vec![b'a', last]));
    let stem = name.split(|&byte| byte == b'.').next().unwrap_or_default().to_ascii_lowercase();
    // What Windows keeps for devices, with any extension.
    if let b"con"
    | b"prn"
    | b"aux"
    | b"nul"
    | [b'c', b'o', b'm', b'0'..=b'9']
    | [b'l', b'p', b't', b'0'..=b'9'] = stem.as_slice()
    {
        names.push(if stem.len() == name.len() { stem } else { [&stem[..], b".a"].concat() });
    }
    names
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stand_ins_have_the_traits_of_a_name_and_none_of_its_words() {
        let of = |name: &[u8]| stand_ins(name).join(&b'|');
        assert_eq!(of(b"Plain-name_1.txt"), b"");
        assert_eq!(of(b" why?."), b"a a|a?a| a|a.");
        assert_eq!(of(b"caf\xe9"), b"a\xffa");
        assert_eq!(of("caf\u{e9}".as_bytes()), "a\u{df}a".as_bytes());
        assert_eq!([of(b"AUX.c"), of(b"com1"), of(b"console")], [&b"aux.a"[..], b"com1", b""]);
    }
}

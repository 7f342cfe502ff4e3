//! A temporary folder in which to try what the storage can do, and which names it takes.
//!
//! The `tempfile` crate goes by paths, and this folder is made in an open one.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;

use cryptfs_format::name::MAX_NAME_LEN;
use lowerfs::{Dir, Status, StoredName, inode, known_name};

use crate::names::{is_temp_name, temp_name};

/// Every command passes over a name of this shape, so a folder that a crash leaves is in nobody's way.
const PREFIX: &[u8] = b"cryptfs.toml.try-";

/// Dropping it removes it, with all that it holds.
pub(super) struct ScratchDir {
    parent: Dir,
    name: StoredName,
    pub(super) dir: Dir,
}

impl ScratchDir {
    pub(super) fn within(parent: &Dir) -> io::Result<Self> {
        let name = temp_name(PREFIX);
        parent.create_dir(&name, 0o700)?;
        let open = || {
            let dir = parent.open_dir(&name)?;
            // The umask may have shut the owner out. Storage without modes refuses this, and does not need it.
            if Status::of(&dir)?.mode & 0o700 != 0o700 {
                let _ = inode::set_mode(&dir, 0o700);
            }
            // Another user of `parent` may have swapped it for a folder whose files must stay.
            let is_empty = dir.names()?.next().is_none();
            if is_empty { Ok(dir) } else { Err(io::Error::from(ErrorKind::DirectoryNotEmpty)) }
        };
        let dir = open().inspect_err(|_| _ = parent.remove_dir(&name))?;
        Ok(Self { parent: parent.clone(), name, dir })
    }

    /// Whether the storage takes this name, and lists it as it was given.
    pub(super) fn keeps_name(&self, name: &StoredName) -> io::Result<bool> {
        match self.dir.create_file(name, 0o600).map(drop) {
            Err(error) if is_transient(&error) => return Err(error),
            // File systems have no common error for a name that they do not take.
            Err(_) => return Ok(false),
            Ok(()) => {}
        }
        let listed = self.dir.names()?.collect::<io::Result<Vec<_>>>()?;
        // If the storage knows it by another name only, it goes with the folder.
        let _ = self.dir.remove(name);
        Ok(listed.contains(name))
    }

    /// The length of the longest name that is kept, up to 255.
    pub(super) fn longest_name(&self) -> io::Result<usize> {
        let (mut fits, mut too_long, mut len) = (0, MAX_NAME_LEN + 1, MAX_NAME_LEN);
        while fits + 1 < too_long {
            match self.keeps_name(&known_name("a".repeat(len)))? {
                true => fits = len,
                false => too_long = len,
            }
            len = fits.midpoint(too_long);
        }
        Ok(fits)
    }
}

impl Drop for ScratchDir {
    fn drop(&mut self) {
        for name in Vec::from_iter(self.dir.names().into_iter().flatten().map_while(Result::ok)) {
            let _ = self.dir.remove(&name);
        }
        let _ = self.parent.remove_dir(&self.name);
    }
}

/// Removes the scratch folders that killed runs have left in `parent`. One that stays does no harm.
pub fn remove_scratch_dirs(parent: &Dir) {
    let names = parent.names().into_iter().flatten().map_while(Result::ok);
    for name in names.filter(|name| is_temp_name(name, PREFIX)) {
        if let Ok(dir) = parent.open_dir(&name) {
            drop(ScratchDir { parent: parent.clone(), name, dir });
        }
    }
}

/// Whether an error may pass, and so says nothing of what the storage can do.
pub(super) fn is_transient(error: &io::Error) -> bool {
    use ErrorKind::*;
    matches!(
        error.kind(),
        StorageFull
            | QuotaExceeded
            | FileTooLarge
            | OutOfMemory
            | ReadOnlyFilesystem
            | NotConnected
            | ConnectionAborted
            | TimedOut
            | StaleNetworkFileHandle
    )
}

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
        Ok(Self { longest: scratch.longest_name()?, scratch, tried: HashMap::new() })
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

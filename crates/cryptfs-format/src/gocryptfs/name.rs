//! Names of files and folders.
//!
//! Names carry no tag. About one in 270 damaged or foreign names of the right shape has valid
//! padding, and then opens to noise.

mod copies;

use aes_for_eme::Aes256;
use aes_for_eme::cipher::{InnerIvInit, KeyInit};
use eme_mode::DynamicEme;
use sha2::{Digest, Sha256};

pub use self::copies::{fronts, is_auxiliary, is_base64, is_encrypted, originals};
use super::{Base64, Key, Names};
use crate::encoding::encoded_len;
use crate::name::MAX_NAME_LEN;
use crate::name::{is_litter, name_in_hidden_transfer};
use crate::secret::Secret;
use crate::{NotAuthentic, random};

/// The side file that holds a folder's IV.
pub const FOLDER_IV_FILE: &str = "gocryptfs.diriv";
/// The longest contents of a long name's side file.
pub const MAX_FULL_NAME_LEN: usize = PADDED_MAX.div_ceil(3) * 4;
/// Names are padded to a multiple of this before they are encrypted.
pub const STEP: usize = 16;
/// What a long name's entry begins with, before its hash.
pub const LONG: &str = "gocryptfs.longname.";
/// What its side file adds to that.
pub const SIDE: &str = ".name";

const PADDED_MAX: usize = MAX_NAME_LEN + 1;

/// What keeps equal names in different folders apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FolderIv([u8; Self::LEN]);

impl FolderIv {
    /// The length of its side file.
    pub const LEN: usize = 16;
    /// The IV of every folder in a volume with deterministic names.
    pub const DETERMINISTIC: Self = Self([0; Self::LEN]);
    pub(super) const ATTRIBUTES: Self = Self(*b"xattr_name_iv_xx");

    /// The IV for a new folder.
    pub fn generate() -> Self {
        Self(random::public())
    }

    /// The IV in a side file. Zeros are what a crash leaves, and are refused.
    pub fn parse(contents: &[u8]) -> Option<Self> {
        contents.try_into().ok().map(Self).filter(|&iv| iv != Self::DETERMINISTIC)
    }

    /// The contents of its side file.
    pub fn bytes(&self) -> &[u8] {
        &self.0
    }
}

/// How a name is stored.
#[derive(Debug, PartialEq, Eq)]
pub struct SealedName {
    /// The name of the entry.
    pub entry: String,
    /// For a long name, the contents of its side file.
    pub full: Option<String>,
}

/// What a stored name is, going by its shape, in a volume with encrypted names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape<'a> {
    /// [`FOLDER_IV_FILE`].
    FolderIv,
    /// An entry whose name is in its [`side_file`].
    Long,
    /// The side file of this entry.
    SideFileOf(&'a [u8]),
    /// A name that stands alone, or another program's file.
    Other,
}

impl<'a> Shape<'a> {
    /// The shape of `stored`. With something added, as by a sync tool, any name is [`Self::Other`].
    pub fn of(stored: &'a [u8]) -> Self {
        let is_long = |name: &[u8]| {
            let Some(hash) = name.strip_prefix(LONG.as_bytes()) else { return false };
            let hash = hash.strip_suffix(b"=").unwrap_or(hash);
            Base64::Unpadded.decode(hash).is_some_and(|hash| hash.len() == Sha256::output_size())
        };
        match stored.strip_suffix(SIDE.as_bytes()) {
            Some(entry) if is_long(entry) => Self::SideFileOf(entry),
            _ if is_long(stored) => Self::Long,
            _ if stored == FOLDER_IV_FILE.as_bytes() => Self::FolderIv,
            _ => Self::Other,
        }
    }
}

/// The lengths that an encrypted name can have, in rising order.
pub fn lengths(base64: Base64) -> impl Iterator<Item = usize> {
    (STEP..=PADDED_MAX).step_by(STEP).map(move |bytes| match base64 {
        Base64::Unpadded => encoded_len(bytes),
        Base64::Padded => encoded_len(bytes).next_multiple_of(4),
    })
}

/// The name of the side file of a [`Shape::Long`] entry.
pub fn side_file(entry: &[u8]) -> Vec<u8> {
    [entry, SIDE.as_bytes()].concat()
}

/// Whether `stored` may be deleted when only such files keep a folder from being removed, in a
/// volume with encrypted names.
pub fn goes_with_its_folder(stored: &[u8]) -> bool {
    // gocryptfs moves a folder's IV to the parent while it removes the folder, and a crash leaves it there.
    let parked_iv =
        stored.strip_prefix(FOLDER_IV_FILE.as_bytes()).and_then(|rest| rest.strip_prefix(b".rmdir."));
    matches!(Shape::of(stored), Shape::FolderIv | Shape::SideFileOf(_))
        || parked_iv.is_some_and(|number| number.iter().all(u8::is_ascii_digit))
        || (is_litter(stored) && !name_in_hidden_transfer(stored).is_some_and(is_encrypted))
}

/// Whether `stored` begins as an encrypted name does. A view tries the key on no other name, so
/// this must hold for every entry that [`NameCipher::seal`] gives.
pub fn may_be_entry(stored: &[u8]) -> bool {
    let is_base64 = |byte: &u8| byte.is_ascii_alphanumeric() || b"-_".contains(byte);
    stored.starts_with(LONG.as_bytes())
        || stored.get(..encoded_len(STEP)).is_some_and(|front| front.iter().all(is_base64))
}

/// Whether `stored` has the exact form of an entry, and both cases of letters. All but one in 30,000
/// encrypted names do, and few that people or programs choose.
pub fn looks_random(stored: &[u8]) -> bool {
    let decodes = |base64: Base64| base64.decode(stored).is_some_and(|it| it.len().is_multiple_of(STEP));
    let is_mixed = stored.iter().any(u8::is_ascii_uppercase) && stored.iter().any(u8::is_ascii_lowercase);
    Shape::of(stored) == Shape::Long || (is_mixed && (decodes(Base64::Unpadded) || decodes(Base64::Padded)))
}

/// Encrypts and decrypts names.
pub struct NameCipher {
    aes: Secret<Aes256>,
    base64: Base64,
    long_name_max: usize,
}

impl NameCipher {
    /// The cipher for a volume's names. With plain names it serves only attributes.
    pub fn new(key: &Key) -> Self {
        let long_name_max = match key.settings.names {
            Names::Plain => MAX_NAME_LEN,
            Names::Encrypted { long_name_max, .. } => long_name_max.get().into(),
        };
        let subkey = key.subkey("EME filename encryption");
        Self { aes: Secret::new(Aes256::new((&*subkey).into())), base64: key.settings.base64, long_name_max }
    }

    /// Encrypts a name of 1 to 255 bytes, none of them NUL or a slash.
    pub fn seal(&self, iv: FolderIv, name: &[u8]) -> SealedName {
        let full = self.encrypt(iv, name);
        if full.len() <= self.long_name_max {
            return SealedName { entry: full, full: None };
        }
        SealedName { entry: self.long_entry(full.as_bytes()), full: Some(full) }
    }

    /// Opens a stored name that stands alone. Accepts only what [`seal`](Self::seal) gives, so that
    /// every name that is listed can also be looked up.
    pub fn open(&self, iv: FolderIv, stored: &[u8]) -> Result<Vec<u8>, NotAuthentic> {
        if stored.len() > self.long_name_max {
            return Err(NotAuthentic);
        }
        self.decrypt_entry(iv, stored)
    }

    /// Opens a [`Shape::Long`] entry, given the contents of its side file.
    pub fn open_long(&self, iv: FolderIv, entry: &[u8], full: &[u8]) -> Result<Vec<u8>, NotAuthentic> {
        if full.len() <= self.long_name_max || self.long_entry(full).as_bytes() != entry {
            return Err(NotAuthentic);
        }
        self.decrypt_entry(iv, full)
    }

    fn long_entry(&self, full: &[u8]) -> String {
        LONG.to_owned() + &self.base64.encode(&Sha256::digest(full))
    }

    /// Opens a whole encrypted name, whether it stands alone or is the contents of a side file.
    pub fn decrypt_entry(&self, iv: FolderIv, full: &[u8]) -> Result<Vec<u8>, NotAuthentic> {
        let name = self.decrypt(iv, full)?;
        if name.contains(&b'/') || name == b"." || name == b".." { Err(NotAuthentic) } else { Ok(name) }
    }

    fn eme(&self, iv: FolderIv) -> DynamicEme<&Aes256> {
        DynamicEme::inner_iv_init(&*self.aes, &iv.0.into())
    }

    /// Pads as PKCS #7 does.
    pub(super) fn encrypt(&self, iv: FolderIv, name: &[u8]) -> String {
        assert!((1..=MAX_NAME_LEN).contains(&name.len()), "a name has 1 to 255 bytes");
        let padding = STEP - name.len() % STEP;
        let padded = &mut [padding as u8; PADDED_MAX][..name.len() + padding];
        padded[..name.len()].copy_from_slice(name);
        self.eme(iv).encrypt_block_mut(padded);
        self.base64.encode(padded)
    }

    /// Gives 1 to 255 bytes, none of them NUL.
    pub(super) fn decrypt(&self, iv: FolderIv, full: &[u8]) -> Result<Vec<u8>, NotAuthentic> {
        // The library panics on a part of a step, and on more than 128 steps.
        let fits = |bytes: &Vec<u8>| bytes.len().is_multiple_of(STEP) && bytes.len() <= PADDED_MAX;
        let mut name = self.base64.decode(full).filter(fits).ok_or(NotAuthentic)?;
        self.eme(iv).decrypt_block_mut(&mut name);
        let padding =
            name.last().copied().filter(|&last| (1..=STEP as u8).contains(&last)).ok_or(NotAuthentic)?;
        let len = name.len() - usize::from(padding);
        if len == 0 || name[..len].contains(&0) || name[len..].iter().any(|&byte| byte != padding) {
            return Err(NotAuthentic);
        }
        name.truncate(len);
        Ok(name)
    }
}

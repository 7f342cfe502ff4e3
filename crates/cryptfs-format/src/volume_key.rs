//! Everything needed to read and write a volume's files.

use zeroize::Zeroizing;

use crate::MasterKey;

/// The master key with the volume's settings.
#[derive(Clone, Debug)]
pub struct VolumeKey {
    /// The secret.
    pub master: MasterKey,
    /// What seals the pages.
    pub cipher: Cipher,
    /// The longest stored name.
    pub name_limit: NameLimit,
}

impl VolumeKey {
    /// A new master key, with the same settings.
    pub fn successor(&self) -> Self {
        Self { master: MasterKey::generate(), ..*self }
    }

    /// The key as bytes, for another process or for a move's marker.
    pub fn to_bytes(&self) -> Zeroizing<Vec<u8>> {
        Zeroizing::new([&self.master.bytes()[..], &self.settings()].concat())
    }

    /// The key that [`to_bytes`](Self::to_bytes) gave these bytes for.
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (master, &[cipher, name_limit]) = bytes.split_first_chunk()? else { return None };
        Some(Self {
            cipher: Cipher::ALL.into_iter().find(|&known| known as u8 == cipher)?,
            name_limit: NameLimit::new(name_limit)?,
            master: MasterKey::from_bytes(master),
        })
    }

    /// A public value that differs if the master key or a setting does.
    pub fn identity(&self) -> [u8; 32] {
        self.master.identity("cryptfs", &self.settings())
    }

    fn settings(&self) -> [u8; 2] {
        [self.cipher as u8, self.name_limit.get()]
    }
}

/// The cipher for file contents. A move's marker stores these numbers; a recovery key has others.
///
/// The strings are its spelling in headers and on the command line.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString, strum::IntoStaticStr)]
pub enum Cipher {
    /// For processors with AES instructions.
    #[strum(serialize = "aegis-256")]
    Aegis256 = 0,
    /// For processors without them.
    #[strum(serialize = "xchacha20-poly1305")]
    XChaCha20Poly1305 = 1,
}

impl Cipher {
    /// Every cipher of format 1.
    pub const ALL: [Self; 2] = [Self::Aegis256, Self::XChaCha20Poly1305];

    /// The faster cipher on the processor that runs this program.
    pub fn for_this_processor() -> Self {
        #[cfg(any(target_arch = "x86", target_arch = "x86_64"))]
        // The AEGIS library's hardware path needs both.
        let hardware_aes = is_x86_feature_detected!("aes") && is_x86_feature_detected!("avx");
        #[cfg(target_arch = "aarch64")]
        let hardware_aes = std::arch::is_aarch64_feature_detected!("aes");
        #[cfg(not(any(target_arch = "x86", target_arch = "x86_64", target_arch = "aarch64")))]
        let hardware_aes = false;

        if hardware_aes { Self::Aegis256 } else { Self::XChaCha20Poly1305 }
    }
}

/// The longest name, in bytes, that a volume gives to a stored entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NameLimit(u8);

impl NameLimit {
    /// The lowest limit. Clear names of up to 16 bytes still stand alone under it.
    pub const MIN: Self = Self(55);
    /// The default and highest limit, which leaves room for a sync tool's suffix.
    pub const MAX: Self = Self(204);

    /// The limit of `bytes`, if that lies from [`MIN`](Self::MIN) to [`MAX`](Self::MAX).
    pub fn new(bytes: u8) -> Option<Self> {
        (Self::MIN.0..=Self::MAX.0).contains(&bytes).then_some(Self(bytes))
    }

    /// The limit in bytes.
    pub fn get(self) -> u8 {
        self.0
    }
}

impl Default for NameLimit {
    fn default() -> Self {
        Self::MAX
    }
}

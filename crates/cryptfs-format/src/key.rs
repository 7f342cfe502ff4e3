//! The master key and the subkeys derived from it.

use std::sync::Arc;

use hkdf::Hkdf;
use sha2::Sha256;

use crate::random;
use crate::secret::Secret;

/// What a subkey is for, as its label for HKDF. No subkey serves two purposes.
#[derive(Clone, Copy)]
pub(crate) struct SubkeyPurpose(&'static str);

impl SubkeyPurpose {
    pub(crate) const PAGES_AEGIS: Self = Self("cryptfs 1 pages aegis-256");
    pub(crate) const PAGES_XCHACHA: Self = Self("cryptfs 1 pages xchacha20-poly1305");
    pub(crate) const NAMES: Self = Self("cryptfs 1 names");
    pub(crate) const FOLDER_IDS: Self = Self("cryptfs 1 folder ids");
    pub(crate) const LINKS: Self = Self("cryptfs 1 links");
    pub(crate) const MOVES: Self = Self("cryptfs 1 moves");
    pub(crate) const INTENTS: Self = Self("cryptfs 1 intents");
    pub(crate) const ATTRIBUTE_NAMES: Self = Self("cryptfs 1 attribute names");
    pub(crate) const ATTRIBUTE_VALUES: Self = Self("cryptfs 1 attribute values");
    pub(crate) const HEADER_MAC: Self = Self("cryptfs 1 header mac");
    pub(crate) const RECIPIENTS: Self = Self("cryptfs 1 recipients");
    pub(crate) const RETIRED_KEYS: Self = Self("cryptfs 1 retired keys");
    const FINGERPRINT: Self = Self("cryptfs 1 fingerprint");
    const IDENTITY: Self = Self("cryptfs 1 identity ");
    const CLAIMS: Self = Self("cryptfs 1 claims");
}

/// The random secret that everything in a volume is sealed under. Its clones share one copy in locked
/// memory, which is wiped when the last is dropped.
#[derive(Clone, derive_more::Debug)]
#[debug("MasterKey(..)")]
pub struct MasterKey(Arc<Subkey<32>>);

impl MasterKey {
    /// A new key from the operating system's generator.
    pub fn generate() -> Self {
        Self(Subkey::filled(|key| random::fill_secret(key)).into())
    }

    /// The key with these bytes.
    pub fn from_bytes(bytes: &[u8; 32]) -> Self {
        Self(Subkey::filled(|key| key.copy_from_slice(bytes)).into())
    }

    /// A public value that tells this key from others and reveals nothing of it.
    pub fn fingerprint(&self) -> [u8; 16] {
        self.derive(SubkeyPurpose::FINGERPRINT, &[])
    }

    /// Likewise for this key together with the `settings` of a volume in some `format`.
    pub(crate) fn identity(&self, format: &str, settings: &[u8]) -> [u8; 32] {
        self.derive(SubkeyPurpose::IDENTITY, &[format.as_bytes(), b"\0", settings].concat())
    }

    /// A value by which the processes of one machine that have this key recognise each other. It opens nothing, and is never stored.
    pub fn volume_lock_secret(&self) -> [u8; 32] {
        self.derive(SubkeyPurpose::CLAIMS, &[])
    }

    pub(crate) fn bytes(&self) -> &[u8; 32] {
        &self.0
    }

    pub(crate) fn subkey<const N: usize>(&self, purpose: SubkeyPurpose) -> Subkey<N> {
        self.labelled(purpose.0)
    }

    pub(crate) fn labelled<const N: usize>(&self, label: &str) -> Subkey<N> {
        Subkey::filled(|subkey| self.expand(&[label.as_bytes()], subkey))
    }

    /// A value that opens nothing, and so needs no locked memory.
    fn derive<const N: usize>(&self, purpose: SubkeyPurpose, context: &[u8]) -> [u8; N] {
        let mut value = [0; N];
        self.expand(&[purpose.0.as_bytes(), context], &mut value);
        value
    }

    fn expand(&self, label: &[&[u8]], output: &mut [u8]) {
        Hkdf::<Sha256>::new(None, self.bytes())
            .expand_multi_info(label, output)
            .expect("subkeys are far shorter than HKDF's limit");
    }
}

pub(crate) type Subkey<const N: usize> = Secret<[u8; N]>;

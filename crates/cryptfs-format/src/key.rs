//! The master key and the subkeys derived from it.

use std::fmt;

use hkdf::Hkdf;
use sha2::Sha256;
use zeroize::Zeroizing;

use crate::random;

/// What a subkey is for. No subkey serves two purposes.
#[derive(Clone, Copy)]
pub(crate) enum Purpose {
    PagesAegis,
    PagesXChaCha,
    Names,
    FolderIds,
    Links,
    AttributeNames,
    AttributeValues,
    HeaderMac,
    Recipients,
    Fingerprint,
}

impl Purpose {
    fn label(self) -> &'static str {
        match self {
            Self::PagesAegis => "cryptfs 1 pages aegis-256",
            Self::PagesXChaCha => "cryptfs 1 pages xchacha20-poly1305",
            Self::Names => "cryptfs 1 names",
            Self::FolderIds => "cryptfs 1 folder ids",
            Self::Links => "cryptfs 1 links",
            Self::AttributeNames => "cryptfs 1 attribute names",
            Self::AttributeValues => "cryptfs 1 attribute values",
            Self::HeaderMac => "cryptfs 1 header mac",
            Self::Recipients => "cryptfs 1 recipients",
            Self::Fingerprint => "cryptfs 1 fingerprint",
        }
    }
}

/// The random secret that everything in a volume is sealed under. Wiped when dropped.
#[derive(Clone)]
pub struct MasterKey(Box<Zeroizing<[u8; 32]>>);

impl MasterKey {
    /// A new key from the operating system's generator.
    pub fn generate() -> Self {
        let mut key = Self(Box::default());
        random::fill_secret(key.0.as_mut_slice());
        key
    }

    /// The key with these bytes.
    pub fn from_bytes(bytes: &[u8; 32]) -> Self {
        let mut key = Self(Box::default());
        key.0.copy_from_slice(bytes);
        key
    }

    /// A public value that tells this key from others and reveals nothing of it.
    pub fn fingerprint(&self) -> [u8; 16] {
        **self.subkey(Purpose::Fingerprint)
    }

    pub(crate) fn bytes(&self) -> &[u8; 32] {
        &self.0
    }

    /// Boxed, so that moving the owner leaves no copy behind.
    pub(crate) fn subkey<const N: usize>(&self, purpose: Purpose) -> Subkey<N> {
        self.labelled(purpose.label())
    }

    pub(crate) fn labelled<const N: usize>(&self, label: &str) -> Subkey<N> {
        let mut subkey = Box::new(Zeroizing::new([0; N]));
        Hkdf::<Sha256>::new(None, self.bytes())
            .expand(label.as_bytes(), subkey.as_mut_slice())
            .expect("subkeys are far shorter than HKDF's limit");
        subkey
    }
}

pub(crate) type Subkey<const N: usize> = Box<Zeroizing<[u8; N]>>;

impl fmt::Debug for MasterKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("MasterKey(..)")
    }
}

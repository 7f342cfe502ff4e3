//! The master key and the subkeys derived from it.

use std::fmt;
use std::sync::Arc;

use hkdf::Hkdf;
use sha2::Sha256;

use crate::random;
use crate::secret::Secret;

/// What a subkey is for. No subkey serves two purposes.
#[derive(Clone, Copy)]
pub(crate) enum SubkeyPurpose {
    PagesAegis,
    PagesXChaCha,
    Names,
    FolderIds,
    Links,
    Moves,
    Intents,
    AttributeNames,
    AttributeValues,
    HeaderMac,
    Recipients,
    RetiredKeys,
    Fingerprint,
    Identity,
    Claims,
}

impl SubkeyPurpose {
    fn label(self) -> &'static str {
        match self {
            Self::PagesAegis => "cryptfs 1 pages aegis-256",
            Self::PagesXChaCha => "cryptfs 1 pages xchacha20-poly1305",
            Self::Names => "cryptfs 1 names",
            Self::FolderIds => "cryptfs 1 folder ids",
            Self::Links => "cryptfs 1 links",
            Self::Moves => "cryptfs 1 moves",
            Self::Intents => "cryptfs 1 intents",
            Self::AttributeNames => "cryptfs 1 attribute names",
            Self::AttributeValues => "cryptfs 1 attribute values",
            Self::HeaderMac => "cryptfs 1 header mac",
            Self::Recipients => "cryptfs 1 recipients",
            Self::RetiredKeys => "cryptfs 1 retired keys",
            Self::Fingerprint => "cryptfs 1 fingerprint",
            Self::Identity => "cryptfs 1 identity ",
            Self::Claims => "cryptfs 1 claims",
        }
    }
}

/// The random secret that everything in a volume is sealed under. Its clones share one copy in locked
/// memory, which is wiped when the last is dropped.
#[derive(Clone)]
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
        let mut fingerprint = [0; _];
        self.expand(&[SubkeyPurpose::Fingerprint.label().as_bytes()], &mut fingerprint);
        fingerprint
    }

    /// Likewise for this key together with the `settings` of a volume in some `format`.
    pub(crate) fn identity(&self, format: &str, settings: &[u8]) -> [u8; 32] {
        let mut identity = [0; _];
        self.expand(
            &[SubkeyPurpose::Identity.label().as_bytes(), format.as_bytes(), b"\0", settings],
            &mut identity,
        );
        identity
    }

    /// A value by which the processes of one machine that have this key recognise each other. It opens nothing, and is never stored.
    pub fn volume_lock_secret(&self) -> [u8; 32] {
        let mut secret = [0; _];
        self.expand(&[SubkeyPurpose::Claims.label().as_bytes()], &mut secret);
        secret
    }

    pub(crate) fn bytes(&self) -> &[u8; 32] {
        &self.0
    }

    pub(crate) fn subkey<const N: usize>(&self, purpose: SubkeyPurpose) -> Subkey<N> {
        self.labelled(purpose.label())
    }

    pub(crate) fn labelled<const N: usize>(&self, label: &str) -> Subkey<N> {
        Subkey::filled(|subkey| self.expand(&[label.as_bytes()], subkey))
    }

    fn expand(&self, label: &[&[u8]], output: &mut [u8]) {
        Hkdf::<Sha256>::new(None, self.bytes())
            .expand_multi_info(label, output)
            .expect("subkeys are far shorter than HKDF's limit");
    }
}

pub(crate) type Subkey<const N: usize> = Secret<[u8; N]>;

impl fmt::Debug for MasterKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("MasterKey(..)")
    }
}

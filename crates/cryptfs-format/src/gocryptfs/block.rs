//! File contents: a header, then blocks that are sealed one by one. An empty file has neither.

use aes_gcm::aead::consts::U16;
use aes_gcm::aead::inout::InOutBuf;
use aes_gcm::{AeadInOut, AesGcm, KeyInit};
use aes_siv::siv::Aes256Siv;
use chacha20poly1305::XChaCha20Poly1305;

pub use super::size::{BLOCK_LEN, HEADER_LEN};
use super::size::{BlockIndex, TAG_LEN};
use super::{Cipher, FORMAT, Key};
use crate::key::Subkey;
use crate::secret::Secret;
use crate::{NotAuthentic, random};

/// The stored length of a full block under the cipher that adds the most.
pub const MAX_STORED_BLOCK_LEN: usize = BLOCK_LEN + MAX_NONCE_LEN + TAG_LEN;

const MAX_NONCE_LEN: usize = 24;

/// What ties the blocks of one file together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FileId([u8; 16]);

impl FileId {
    /// An ID that no file has had.
    pub fn generate() -> Self {
        Self(random::public())
    }

    /// The ID in a header that gocryptfs would accept. It is authentic only once a block opens with it.
    pub fn from_header(header: &[u8]) -> Option<Self> {
        let id = header.strip_prefix(&FORMAT.to_be_bytes())?.try_into().ok()?;
        (id != [0; 16]).then_some(Self(id))
    }

    /// The header of the file with this ID.
    pub fn header(self) -> [u8; HEADER_LEN] {
        let mut header = [0; HEADER_LEN];
        header[..2].copy_from_slice(&FORMAT.to_be_bytes());
        header[2..].copy_from_slice(&self.0);
        header
    }
}

/// The associated data, which says where sealed bytes belong.
#[derive(Clone, Copy)]
pub(super) struct AssociatedData {
    bytes: [u8; 24],
    len: usize,
}

impl AssociatedData {
    /// Block zero of no file: the place of the master key, of link targets and of attribute values.
    pub(super) const NO_FILE: Self = Self { bytes: [0; 24], len: 8 };

    fn new(file: FileId, index: BlockIndex) -> Self {
        let mut bytes = [0; 24];
        bytes[..8].copy_from_slice(&index.0.to_be_bytes());
        bytes[8..].copy_from_slice(&file.0);
        Self { bytes, len: bytes.len() }
    }

    pub(super) fn bytes(&self) -> &[u8] {
        &self.bytes[..self.len]
    }
}

enum Aead {
    Gcm(Secret<AesGcm<aes::Aes256, U16>>),
    XChaCha(Secret<XChaCha20Poly1305>),
    /// The library's cipher has state, so each use makes its own.
    Siv(Subkey<64>),
}

/// Seals and opens blocks.
pub struct BlockCipher {
    cipher: Cipher,
    keyed: Aead,
}

impl BlockCipher {
    /// The cipher for a volume's blocks.
    pub fn new(key: &Key) -> Self {
        let cipher = key.settings.cipher;
        let keyed = match cipher {
            Cipher::AesGcm => {
                let subkey = key.subkey("AES-GCM file content encryption");
                Aead::Gcm(Secret::new(AesGcm::new((&*subkey).into())))
            }
            Cipher::XChaCha20Poly1305 => {
                let subkey = key.subkey("XChaCha20-Poly1305 file content encryption");
                Aead::XChaCha(Secret::new(XChaCha20Poly1305::new((&*subkey).into())))
            }
            Cipher::AesSiv => Aead::Siv(key.double_subkey("AES-SIV file content encryption")),
        };
        Self { cipher, keyed }
    }

    /// Which cipher this is, and so how files are laid out.
    pub fn cipher(&self) -> Cipher {
        self.cipher
    }

    /// Whether a stored block stands for zeros. Only a full one can.
    pub fn is_hole(&self, stored: &[u8]) -> bool {
        stored == &[0; MAX_STORED_BLOCK_LEN][..self.cipher.stored_block_len()]
    }

    /// Seals `clear` with a fresh nonce. `stored` must be longer by [`Cipher::overhead`].
    pub fn seal(&self, file: FileId, index: BlockIndex, clear: &[u8], stored: &mut [u8]) {
        self.seal_at(AssociatedData::new(file, index), clear, stored);
    }

    /// Fills `clear` from a block or a hole. Fails unless `stored` is longer by
    /// [`Cipher::overhead`] and holds something. After an error `clear` is of no use.
    pub fn open(
        &self,
        file: FileId,
        index: BlockIndex,
        stored: &[u8],
        clear: &mut [u8],
    ) -> Result<(), NotAuthentic> {
        if clear.len() == BLOCK_LEN && self.is_hole(stored) {
            clear.fill(0);
            return Ok(());
        }
        self.open_at(AssociatedData::new(file, index), stored, clear)
    }

    /// Seals a value of any length that belongs to no file. An empty one stays empty.
    pub(super) fn seal_value(&self, clear: &[u8]) -> Vec<u8> {
        if clear.is_empty() {
            return Vec::new();
        }
        let mut stored = vec![0; clear.len() + self.cipher.overhead()];
        self.seal_at(AssociatedData::NO_FILE, clear, &mut stored);
        stored
    }

    pub(super) fn open_value(&self, stored: &[u8]) -> Result<Vec<u8>, NotAuthentic> {
        let mut clear = vec![0; stored.len().saturating_sub(self.cipher.overhead())];
        if !stored.is_empty() {
            self.open_at(AssociatedData::NO_FILE, stored, &mut clear)?;
        }
        Ok(clear)
    }

    /// Where the ciphertext and the tag start, after the nonce. SIV has its tag first.
    fn body_and_tag(&self, clear_len: usize) -> (usize, usize) {
        let start = self.cipher.nonce_len();
        if self.cipher == Cipher::AesSiv { (start + TAG_LEN, start) } else { (start, start + clear_len) }
    }

    fn seal_at(&self, associated: AssociatedData, clear: &[u8], stored: &mut [u8]) {
        assert_eq!(stored.len(), clear.len() + self.cipher.overhead());
        let nonce = &random::public::<MAX_NONCE_LEN>()[..self.cipher.nonce_len()];
        stored[..nonce.len()].copy_from_slice(nonce);
        let (body, tag_at) = self.body_and_tag(clear.len());
        let body = InOutBuf::new(clear, &mut stored[body..][..clear.len()]).expect("the lengths are equal");
        let tag = match &self.keyed {
            Aead::Gcm(gcm) => gcm.encrypt_inout_detached(sized(nonce), associated.bytes(), body),
            Aead::XChaCha(xchacha) => xchacha.encrypt_inout_detached(sized(nonce), associated.bytes(), body),
            Aead::Siv(key) => {
                Aes256Siv::new((&**key).into()).encrypt_inout_detached([associated.bytes(), nonce], body)
            }
        };
        stored[tag_at..][..TAG_LEN].copy_from_slice(&tag.expect("a block is far below the cipher's limit"));
    }

    pub(super) fn open_at(
        &self,
        associated: AssociatedData,
        stored: &[u8],
        clear: &mut [u8],
    ) -> Result<(), NotAuthentic> {
        if clear.is_empty() || stored.len() != clear.len() + self.cipher.overhead() {
            return Err(NotAuthentic);
        }
        let nonce = &stored[..self.cipher.nonce_len()];
        let (body, tag_at) = self.body_and_tag(clear.len());
        let tag = sized(&stored[tag_at..][..TAG_LEN]);
        let body = InOutBuf::new(&stored[body..][..clear.len()], clear).expect("the lengths are equal");
        match &self.keyed {
            Aead::Gcm(gcm) => gcm.decrypt_inout_detached(sized(nonce), associated.bytes(), body, tag),
            Aead::XChaCha(xchacha) => {
                xchacha.decrypt_inout_detached(sized(nonce), associated.bytes(), body, tag)
            }
            Aead::Siv(key) => {
                Aes256Siv::new((&**key).into()).decrypt_inout_detached([associated.bytes(), nonce], body, tag)
            }
        }
        .map_err(|_| NotAuthentic)
    }
}

fn sized<'a, Array: TryFrom<&'a [u8]>>(bytes: &'a [u8]) -> Array {
    bytes.try_into().ok().expect("the slice was cut to the cipher's length")
}

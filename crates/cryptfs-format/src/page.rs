//! File contents: pages that are sealed one by one.

use std::ops::Range;

use aegis::aegis256::Aegis256;
use chacha20poly1305::{AeadInOut, KeyInit, XChaCha20Poly1305};

use crate::key::{Subkey, SubkeyPurpose};
use crate::size::PageIndex;
pub use crate::size::{PAGE_LEN, PAYLOAD_LEN};
use crate::{Cipher, MasterKey, NotAuthentic, random};

/// Where the clear bytes lie in a page.
pub const PAYLOAD: Range<usize> = HEAD_LEN..HEAD_LEN + PAYLOAD_LEN;

const ID: Range<usize> = 0..16;
pub(crate) const SALT: Range<usize> = 16..30;
const END_MARK: Range<usize> = 30..32;
/// These two lie outside XChaCha20's nonce.
const ID_MARK: Range<usize> = 2..6;
const ID_ORIGIN: Range<usize> = 6..8;
/// In the ID of a file or a volume, it says that the writer keeps an intent log.
pub(crate) const MARK: [u8; 4] = [0xc5, 0x9e, 0x17, 0x6b];
const HEAD_LEN: usize = 32;
const TAG_LEN: usize = 16;

/// A page, sealed or with a clear payload.
pub type Page = [u8; PAGE_LEN];

/// What ties the pages of one file together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FileId(pub [u8; 16]);

/// What the IDs of all files that one mount makes have in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Origin(pub [u8; 2]);

impl Origin {
    /// A random one.
    pub fn generate() -> Self {
        Self(random::public())
    }
}

impl FileId {
    /// An ID that no file has had, for a file whose ending and zero pages a reader can rely on.
    pub fn marked(origin: Origin) -> Self {
        let Self(mut id) = Self::unmarked();
        id[ID_MARK].copy_from_slice(&MARK);
        id[ID_ORIGIN].copy_from_slice(&origin.0);
        Self(id)
    }

    /// An ID that no file has had, as release 0.1.0 makes them.
    pub fn unmarked() -> Self {
        Self(random::public())
    }

    /// Whether it was made by [`marked`](Self::marked).
    pub fn is_marked(self) -> bool {
        self.0[ID_MARK] == MARK
    }

    /// Only a marked ID has one.
    pub fn origin(self) -> Option<Origin> {
        self.is_marked().then(|| Origin([self.0[ID_ORIGIN.start], self.0[ID_ORIGIN.start + 1]]))
    }
}

/// The authenticated fields of a page, beside its payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PageLabel {
    /// The file that it belongs to.
    pub file: FileId,
    /// Zero, or in the file's last page the number of bytes used.
    pub end_mark: u16,
}

/// Whether a stored page is a hole, which stands for zeros.
pub fn is_hole(page: &Page) -> bool {
    page == &[0; PAGE_LEN]
}

/// Whether the bytes after a file's last page are as a writer leaves them. A cut leaves none, or the start
/// of a page.
pub fn is_tail(bytes: &[u8]) -> bool {
    !bytes.is_empty() && bytes.iter().all(|&byte| byte == 0)
}

/// Seals and opens pages in place.
pub struct PageCipher {
    cipher: Cipher,
    key: Subkey<32>,
}

impl PageCipher {
    /// The cipher for a volume's pages.
    pub fn new(master: &MasterKey, cipher: Cipher) -> Self {
        let purpose = match cipher {
            Cipher::Aegis256 => SubkeyPurpose::PAGES_AEGIS,
            Cipher::XChaCha20Poly1305 => SubkeyPurpose::PAGES_XCHACHA,
        };
        Self { cipher, key: master.subkey(purpose) }
    }

    /// Seals the clear bytes in `page[PAYLOAD]` and fills in the rest. `salt` must be fresh.
    pub fn seal(&self, page: &mut Page, index: PageIndex, label: PageLabel, salt: [u8; 14]) {
        page[ID].copy_from_slice(&label.file.0);
        page[SALT].copy_from_slice(&salt);
        page[END_MARK].copy_from_slice(&label.end_mark.to_le_bytes());
        let (head, payload, tag) = split(page);
        let associated = associated_data(index, head);
        *tag = match self.cipher {
            Cipher::Aegis256 => self.aegis(head).encrypt_in_place(payload, &associated),
            Cipher::XChaCha20Poly1305 => self
                .xchacha()
                .encrypt_inout_detached(xchacha_nonce(head), &associated, payload.into())
                .expect("a page is far shorter than the cipher's limit")
                .into(),
        };
    }

    /// Leaves the clear bytes in `page[PAYLOAD]`. The caller must still compare the label's file
    /// ID with the file's. After an error the payload is of no use.
    pub fn open(&self, page: &mut Page, index: PageIndex) -> Result<PageLabel, NotAuthentic> {
        let (head, payload, tag) = split(page);
        let associated = associated_data(index, head);
        match self.cipher {
            Cipher::Aegis256 => {
                self.aegis(head).decrypt_in_place(payload, tag, &associated).map_err(|_| NotAuthentic)
            }
            Cipher::XChaCha20Poly1305 => self
                .xchacha()
                .decrypt_inout_detached(xchacha_nonce(head), &associated, payload.into(), (&*tag).into())
                .map_err(|_| NotAuthentic),
        }?;
        Ok(PageLabel {
            file: FileId(head[ID].try_into().expect("the ID has 16 bytes")),
            end_mark: u16::from_le_bytes([head[END_MARK.start], head[END_MARK.start + 1]]),
        })
    }

    fn aegis(&self, head: &[u8; HEAD_LEN]) -> Aegis256<TAG_LEN> {
        Aegis256::new(&self.key, head)
    }

    fn xchacha(&self) -> XChaCha20Poly1305 {
        XChaCha20Poly1305::new((&*self.key).into())
    }
}

fn split(page: &mut Page) -> (&[u8; HEAD_LEN], &mut [u8], &mut [u8; TAG_LEN]) {
    let (head, rest) = page.split_first_chunk_mut().expect("a page holds a head");
    let (payload, tag) = rest.split_last_chunk_mut().expect("a page holds a tag");
    (head, payload, tag)
}

fn xchacha_nonce(head: &[u8; HEAD_LEN]) -> &chacha20poly1305::XNonce {
    head.last_chunk::<24>().expect("the head is longer than the nonce").into()
}

fn associated_data(index: PageIndex, head: &[u8; HEAD_LEN]) -> [u8; 8 + HEAD_LEN] {
    let mut data = [0; 8 + HEAD_LEN];
    data[..8].copy_from_slice(&index.0.to_le_bytes());
    data[8..].copy_from_slice(head);
    data
}

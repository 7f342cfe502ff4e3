//! Names of files and folders.

mod shown;

use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

use crate::encoding::{self, encoded_len};
use crate::key::{Subkey, SubkeyPurpose};
use crate::siv::{NAME_STEP, Siv, TAG_LEN};
use crate::{MasterKey, NameLimit, NotAuthentic};

pub use shown::{
    ConflictHash, conflict_name, is_made_up_for, looks_like_conflict, looks_made_up, made_up_names,
};

/// The longest clear name.
pub const MAX_NAME_LEN: usize = 255;
/// The longest contents of a side file.
pub const MAX_REST_LEN: usize = MAX_NAME_LEN.next_multiple_of(NAME_STEP);

const ID_LEN: usize = 9;
/// The folder ID and the tag: the part that stays in a long name's entry.
const STEM_BYTES: usize = ID_LEN + TAG_LEN;
const STEM_LEN: usize = encoded_len(STEM_BYTES);
const LONG: &str = ".long";
const SIDE: &str = ".name";
/// What rclone, KDE, WinSCP, Resilio Sync and others add to a file's name until it has arrived.
const UNFINISHED: [&str; 5] = [".partial", ".part", ".filepart", ".!sync", ".tmp"];

/// What keeps equal names in different folders apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct FolderId(pub [u8; ID_LEN]);

impl FolderId {
    /// The ID that a stored name begins with, which is not authenticated yet.
    pub fn claimed_by(stored: &[u8]) -> Option<Self> {
        encoding::decode(stored.get(..encoded_len(ID_LEN))?)?.try_into().ok().map(Self)
    }
}

/// How a name is stored.
#[derive(Debug, PartialEq, Eq)]
pub struct SealedName {
    /// The name of the entry.
    pub entry: String,
    /// For a long name, the contents of its side file.
    pub rest: Option<Vec<u8>>,
}

/// What an authentic stored name says.
#[derive(Debug, PartialEq, Eq)]
pub struct OpenedName {
    /// The ID that it was sealed with.
    pub folder: FolderId,
    /// The clear name.
    pub name: Vec<u8>,
    /// Whether the storage added something to it, as sync tools do to a conflict copy.
    pub altered: bool,
}

/// Seals and opens names.
pub struct NameCipher {
    siv: Siv,
    folder_ids: Subkey<32>,
    limit: usize,
}

impl NameCipher {
    /// The cipher for a volume's names.
    pub fn new(master: &MasterKey, limit: NameLimit) -> Self {
        Self {
            siv: Siv::new(master, SubkeyPurpose::NAMES),
            folder_ids: master.subkey(SubkeyPurpose::FOLDER_IDS),
            limit: limit.get().into(),
        }
    }

    /// The ID of the volume's root.
    pub fn root_id(&self) -> FolderId {
        self.id_of_empty_folder(b"")
    }

    /// The ID for the first entry of the folder whose own stored name is `stored`. That name is
    /// fixed by the parent's ID and the clear name, so two machines that make one folder agree.
    pub fn id_of_empty_folder(&self, stored: &[u8]) -> FolderId {
        let mac = Hmac::<Sha256>::new_from_slice(self.folder_ids.as_slice()).expect("HMAC takes any key");
        let digest = mac.chain_update(stored).finalize().into_bytes();
        FolderId(*digest.first_chunk().expect("the digest is longer than an ID"))
    }

    /// Whether a name of this length needs a side file.
    pub fn is_long(&self, len: usize) -> bool {
        encoded_len(STEM_BYTES + len.next_multiple_of(NAME_STEP)) > self.limit
    }

    /// Seals a name of 1 to 255 bytes, none of them NUL or a slash.
    pub fn seal(&self, folder: FolderId, name: &[u8]) -> SealedName {
        let mut bytes = [&folder.0[..], &self.siv.seal_name(&folder.0, name)].concat();
        if !self.is_long(name.len()) {
            return SealedName { entry: encoding::encode(&bytes), rest: None };
        }
        let rest = bytes.split_off(STEM_BYTES);
        SealedName { entry: encoding::encode(&bytes) + LONG, rest: Some(rest) }
    }

    /// Opens a stored name that stands alone.
    pub fn open(&self, stored: &[u8]) -> Result<OpenedName, NotAuthentic> {
        if is_unfinished_transfer(stored) {
            return Err(NotAuthentic);
        }
        // An addition may begin with base64url characters, so every possible length is tried,
        // the likeliest first.
        let longest = stored.len().min(self.limit);
        short_lengths()
            .rev()
            .filter(|&len| len <= longest)
            .find_map(|len| self.open_bytes(&encoding::decode(&stored[..len])?, len < stored.len()).ok())
            .ok_or(NotAuthentic)
    }

    /// Opens a long name, given the contents of its [`side_file`].
    pub fn open_long(&self, stored: &[u8], rest: &[u8]) -> Result<OpenedName, NotAuthentic> {
        let stem = long_stem(stored).and_then(encoding::decode).ok_or(NotAuthentic)?;
        if encoded_len(STEM_BYTES + rest.len()) <= self.limit {
            return Err(NotAuthentic);
        }
        self.open_bytes(&[&stem, rest].concat(), is_altered_long(stored))
    }

    fn open_bytes(&self, bytes: &[u8], altered: bool) -> Result<OpenedName, NotAuthentic> {
        let (folder, sealed) = bytes.split_first_chunk().ok_or(NotAuthentic)?;
        let name = self.siv.open_name(folder, sealed)?;
        if name.len() > MAX_NAME_LEN || name.contains(&b'/') || name == b"." || name == b".." {
            return Err(NotAuthentic);
        }
        Ok(OpenedName { folder: FolderId(*folder), name, altered })
    }
}

/// If `stored` is shaped like a long name or a conflict copy of one, the name of its side file.
pub fn side_file(stored: &[u8]) -> Option<Vec<u8>> {
    long_stem(stored).map(|stem| [stem, SIDE.as_bytes()].concat())
}

/// If `stored` is shaped like a side file's name, the name of its entry.
pub fn entry_of_side_file(stored: &[u8]) -> Option<Vec<u8>> {
    let stem = stored.strip_suffix(SIDE.as_bytes())?;
    (stem.len() == STEM_LEN && encoding::decode(stem).is_some()).then(|| [stem, LONG.as_bytes()].concat())
}

/// If `stored` is shaped like a conflict copy of a side file, the name of that side file.
pub fn original_of_side_copy(stored: &[u8]) -> Option<Vec<u8>> {
    let stem = marked_stem(stored, SIDE).filter(|_| long_stem(stored).is_none())?;
    Some([stem, SIDE.as_bytes()].concat()).filter(|side| side != stored)
}

/// Whether `stored` is shaped like a conflict copy of a long name.
pub fn is_altered_long(stored: &[u8]) -> bool {
    long_stem(stored).is_some() && stored.len() > STEM_LEN + LONG.len()
}

/// Whether `stored` is as long as an entry's or a side file's name to which nothing was added.
pub fn has_unaltered_length(stored: &[u8]) -> bool {
    stored.len() == STEM_LEN + LONG.len() || short_lengths().any(|len| len == stored.len())
}

/// Whether `stored` is a file that a desktop leaves in the folders it shows, which may be deleted
/// with its folder. Side files are not litter: whether one is orphaned depends on its neighbours.
pub fn is_litter(stored: &[u8]) -> bool {
    // Windows spells its files in either case.
    stored == b".DS_Store"
        || (stored.starts_with(b"._") && !name_in_hidden_transfer(stored).is_some_and(is_encrypted))
        || stored.eq_ignore_ascii_case(b"desktop.ini")
        || stored.eq_ignore_ascii_case(b"Thumbs.db")
}

/// If `stored` is shaped like `.NAME.SUFFIX`, as rsync calls a file that it is receiving, that name up to its first dot.
/// One encrypted name in 64 begins with `_`, and only its length tells such a file from the `._NAME` of macOS.
pub(crate) fn name_in_hidden_transfer(stored: &[u8]) -> Option<&[u8]> {
    let rest = stored.strip_prefix(b".")?;
    Some(&rest[..rest.iter().position(|&byte| byte == b'.')?])
}

/// Whether `name` could be a stored name that stands alone, or a long name's stem.
fn is_encrypted(name: &[u8]) -> bool {
    short_lengths().chain([STEM_LEN]).any(|len| len == name.len()) && encoding::decode(name).is_some()
}

/// Whether `stored` belongs to Cryptfs's housekeeping or to another program, whatever it holds. Trash, snapshots
/// and drafts hold stored files too, and their names begin as no stored name does.
pub fn is_never_an_entry(stored: &[u8]) -> bool {
    stored.first().is_some_and(|first| b".~#@$".contains(first))
        || stored.starts_with(b"cryptfs")
        || stored == b"lost+found"
        || is_litter(stored)
        || is_unfinished_transfer(stored)
}

/// Whether `stored` may be deleted when only such files keep a folder from being removed. A side
/// file counts, since that folder has no entry that needs one.
pub fn goes_with_its_folder(stored: &[u8]) -> bool {
    is_litter(stored) || entry_of_side_file(stored).is_some()
}

/// Whether `stored` is shaped like an entry or a side file of some key, altered or not. This is a
/// guess for messages and safety checks: only opening a name proves anything.
pub fn looks_stored(stored: &[u8]) -> bool {
    let begins_with_ciphertext = |len| {
        stored.split_at_checked(len).is_some_and(|(front, tail)| {
            !tail.first().is_some_and(u8::is_ascii_alphanumeric)
                && has_both_cases(front)
                && encoding::decode(front).is_some()
        })
    };
    let marked = |mark: &str| stored.windows(mark.len()).any(|window| window == mark.as_bytes());
    short_lengths().any(begins_with_ciphertext)
        || ((marked(LONG) || marked(SIDE)) && begins_with_ciphertext(STEM_LEN))
}

/// Whether `stored` is shaped like a stored name that has lost its end. Also a guess.
pub fn looks_cut_short(stored: &[u8]) -> bool {
    short_lengths().next().and_then(|shortest| stored.get(..shortest)).is_some_and(|front| {
        // Whole groups of four characters have no unused bits.
        let front = &front[..front.len() / 4 * 4];
        has_both_cases(front) && encoding::decode(front).is_some()
    })
}

/// This tells ciphertext from hashes and from long names in one case.
fn has_both_cases(text: &[u8]) -> bool {
    text.iter().any(u8::is_ascii_uppercase) && text.iter().any(u8::is_ascii_lowercase)
}

/// The lengths that a stored name can have if it stands alone, in rising order.
fn short_lengths() -> impl DoubleEndedIterator<Item = usize> {
    (1..=MAX_REST_LEN / NAME_STEP).map(|steps| encoded_len(STEM_BYTES + steps * NAME_STEP))
}

fn long_stem(stored: &[u8]) -> Option<&[u8]> {
    marked_stem(stored, LONG)
}

/// Sync tools add their text either before the extension or after it.
fn marked_stem<'a>(stored: &'a [u8], extension: &str) -> Option<&'a [u8]> {
    let (stem, tail) = stored.split_at_checked(STEM_LEN)?;
    let marked = tail.starts_with(extension.as_bytes()) || tail.ends_with(extension.as_bytes());
    (marked && !is_unfinished_transfer(stored) && encoding::decode(stem).is_some()).then_some(stem)
}

/// Whether a sync tool is still writing `stored`. Other temporary names begin with a dot, and so
/// fail to decode.
pub fn is_unfinished_transfer(stored: &[u8]) -> bool {
    name_after_transfer(stored).is_some()
}

/// If `stored` is an unfinished transfer, its name less the ending that says so.
pub fn name_after_transfer(stored: &[u8]) -> Option<&[u8]> {
    UNFINISHED.iter().find_map(|ending| stored.strip_suffix(ending.as_bytes()))
}

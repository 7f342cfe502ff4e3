//! The file that says that a volume's files are on their way from one layer to another.

use sha2::{Digest, Sha256};
use zeroize::Zeroizing;

use crate::key::SubkeyPurpose;
use crate::siv::Siv;
use crate::{MasterKey, NotAuthentic};

/// The length of a [`MarkerHead`], with which the file begins.
pub const HEAD_LEN: usize = 128;
/// The length of each [`FolderRecord`] that follows. None spans two of the disk's pages.
pub const RECORD_LEN: usize = 64;

const MAGIC: &[u8; 14] = b"cryptfs move 1";
const CHECKED_LEN: usize = HEAD_LEN - 8;
const OLD_HEADER: &[u8] = b"/header/";
/// How many bytes of a note one record holds. They are two whole hashes, so a crash cannot tear one.
const NOTE_PART_LEN: usize = 32;

/// From where to where.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::FromRepr)]
pub enum MoveKind {
    /// From clear files to a new key.
    Encrypt = 1,
    /// From a volume of gocryptfs to a new key.
    Migrate = 2,
    /// From a volume of either format to clear files.
    Decrypt = 3,
    /// From the volume's key to a new one.
    Rekey = 4,
    /// From a retired key to the volume's.
    Retired = 5,
}

/// How far a move has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::FromRepr)]
pub enum Phase {
    /// The new header may be written. No file has moved.
    Begun = 1,
    /// Files are moving.
    Moving = 2,
    /// All have moved, and the old header may be gone.
    Moved = 3,
}

/// The first part of a marker, which describes the move.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MarkerHead {
    /// From where to where.
    pub kind: MoveKind,
    /// How far it has come.
    pub phase: Phase,
    /// Whether something stays in the folder that may need the old header.
    pub keeps_header: bool,
    /// Whether the source is a volume of gocryptfs.
    pub from_gocryptfs: bool,
    /// The fingerprint of the key that resumes it: the target's, or the source's if the target has none.
    pub lead: [u8; 16],
    /// The fingerprint of the source's key if both sides have one, else zeros.
    pub other: [u8; 16],
    sealed: Vec<u8>,
}

impl MarkerHead {
    /// `other` is the source's key if both sides have one, and that key as at most 54 bytes.
    pub fn new(kind: MoveKind, lead: &MasterKey, other: Option<(&MasterKey, &[u8])>) -> Self {
        let (other, bytes) = other.map_or(([0; 16], &[][..]), |(key, bytes)| (key.fingerprint(), bytes));
        let sealed = Siv::new(lead, SubkeyPurpose::MOVES).seal(&[&[kind as u8], &other], bytes);
        Self {
            kind,
            phase: Phase::Begun,
            keeps_header: false,
            from_gocryptfs: false,
            lead: lead.fingerprint(),
            other,
            sealed,
        }
    }

    /// Whether the key that resumes the move is one of gocryptfs, so that no native header takes part.
    pub fn has_gocryptfs_lead(&self) -> bool {
        self.from_gocryptfs && self.kind == MoveKind::Decrypt
    }

    /// Proves that the holder of `lead` began the move, and gives the bytes of the other key.
    pub fn open(&self, lead: &MasterKey) -> Result<Zeroizing<Vec<u8>>, NotAuthentic> {
        Siv::new(lead, SubkeyPurpose::MOVES)
            .open(&[&[self.kind as u8], &self.other], &self.sealed)
            .map(Zeroizing::new)
    }

    /// Seals the text of the header that a rekey to `lead` replaces. Whoever is being shut out could forge that header.
    pub fn seal_old_header(lead: &MasterKey, text: &[u8]) -> Vec<u8> {
        Siv::new(lead, SubkeyPurpose::MOVES).seal(&[OLD_HEADER], text)
    }

    /// The reverse of [`seal_old_header`](Self::seal_old_header).
    pub fn open_old_header(lead: &MasterKey, sealed: &[u8]) -> Result<Vec<u8>, NotAuthentic> {
        Siv::new(lead, SubkeyPurpose::MOVES).open(&[OLD_HEADER], sealed)
    }

    /// As it is stored.
    pub fn to_bytes(&self) -> [u8; HEAD_LEN] {
        let flags = u8::from(self.keeps_header) | u8::from(self.from_gocryptfs) << 1;
        let (state, extra) = ([self.kind as u8, self.phase as u8], [flags, self.sealed.len() as u8]);
        let mut bytes = padded(&[MAGIC, &state, &self.lead, &self.other, &extra, &self.sealed]);
        let checksum = Sha256::digest(&bytes[..CHECKED_LEN]);
        bytes[CHECKED_LEN..].copy_from_slice(&checksum[..HEAD_LEN - CHECKED_LEN]);
        bytes
    }

    /// Accepts only what [`to_bytes`](Self::to_bytes) gives.
    pub fn parse(bytes: &[u8; HEAD_LEN]) -> Option<Self> {
        let (&[kind, phase], rest) = bytes[..CHECKED_LEN].strip_prefix(MAGIC)?.split_first_chunk()?;
        let (&lead, rest) = rest.split_first_chunk()?;
        let (&other, rest) = rest.split_first_chunk()?;
        let (&[flags, len], rest) = rest.split_first_chunk()?;
        let head = Self {
            kind: MoveKind::from_repr(kind.into())?,
            phase: Phase::from_repr(phase.into())?,
            keeps_header: flags & 1 != 0,
            from_gocryptfs: flags & 2 != 0,
            lead,
            other,
            sealed: rest.get(..len.into())?.to_vec(),
        };
        (head.to_bytes() == *bytes).then_some(head)
    }
}

/// Stands for a folder's stored path. The root's is all zeros but for a first byte of 1.
///
/// Notes are named by such hashes too, of a name with a slash, which no folder has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PathHash([u8; 16]);

impl PathHash {
    /// The hash of the root.
    pub const ROOT: Self = Self([1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0]);

    /// That of the note with the header which a rekey to `lead` has replaced.
    pub fn of_old_header(lead: &MasterKey) -> Self {
        Self::ROOT.child(&[OLD_HEADER, &lead.fingerprint()].concat())
    }

    /// That of the note with the labels of the slots that a rekey is to remove.
    pub fn of_removals() -> Self {
        Self::ROOT.child(b"/removals")
    }

    /// That of the note which lists the root's entries and xattrs that `decrypt --undo` cannot judge by their names.
    pub fn of_exceptions() -> Self {
        Self::ROOT.child(b"/exceptions")
    }

    /// What stands for an entry in that note.
    pub fn of_entry_exception(name: &[u8]) -> Self {
        Self::ROOT.child(name)
    }

    /// What stands for an xattr in that note.
    pub fn of_xattr_exception(name: &[u8]) -> Self {
        Self::ROOT.child(&[b"/xattr/", name].concat())
    }

    /// As it is stored.
    pub fn to_bytes(self) -> [u8; 16] {
        self.0
    }

    /// The reverse of [`to_bytes`](Self::to_bytes).
    pub fn from_bytes(bytes: [u8; 16]) -> Self {
        Self(bytes)
    }

    /// The records that hold `note` under this name.
    pub fn note_records(self, note: &[u8]) -> Vec<u8> {
        let record = |part: &[u8]| padded::<RECORD_LEN>(&[&self.0, &[part.len() as u8], part]);
        note.chunks(NOTE_PART_LEN).flat_map(record).collect()
    }

    /// The part of the note of this name that `record` holds, if it holds one.
    pub fn note_part(self, record: &[u8; RECORD_LEN]) -> Option<&[u8]> {
        let (&len, rest) = record.strip_prefix(&self.0)?.split_first()?;
        rest.get(..len.into())
    }

    /// That of the folder with this stored name in this one.
    pub fn child(self, stored: &[u8]) -> Self {
        Self(
            *Sha256::new_with_prefix(self.0)
                .chain_update(stored)
                .finalize()
                .first_chunk()
                .expect("it has 32 bytes"),
        )
    }
}

/// A source folder as it was before the move changed it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FolderRecord {
    /// Which folder.
    pub path: PathHash,
    /// Its mode, without the bits for the kind.
    pub mode: u32,
    /// When it was accessed and modified, in seconds and nanoseconds.
    pub times: [(i64, u32); 2],
}

impl FolderRecord {
    /// As it is stored.
    pub fn to_bytes(&self) -> [u8; RECORD_LEN] {
        let [accessed, modified] =
            self.times.map(|(seconds, nanos)| padded::<12>(&[&seconds.to_le_bytes(), &nanos.to_le_bytes()]));
        padded(&[&self.path.0, &self.mode.to_le_bytes(), &accessed, &modified])
    }

    /// The zeros that a crash leaves give a record of no folder.
    pub fn parse(bytes: &[u8; RECORD_LEN]) -> Self {
        fn at<const N: usize>(bytes: &[u8], start: usize) -> [u8; N] {
            *bytes[start..].first_chunk().expect("the field lies within the record")
        }
        let time = |start| (i64::from_le_bytes(at(bytes, start)), u32::from_le_bytes(at(bytes, start + 8)));
        Self {
            path: PathHash(at(bytes, 0)),
            mode: u32::from_le_bytes(at(bytes, 16)),
            times: [time(20), time(32)],
        }
    }
}

fn padded<const N: usize>(parts: &[&[u8]]) -> [u8; N] {
    let (parts, mut bytes) = (parts.concat(), [0; N]);
    bytes[..parts.len()].copy_from_slice(&parts);
    bytes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_head_opens_only_whole_and_with_its_key() {
        let (lead, other) = (MasterKey::from_bytes(&[1; 32]), MasterKey::from_bytes(&[2; 32]));
        let head = MarkerHead::new(MoveKind::Rekey, &lead, Some((&other, &[7; 54])));
        assert_eq!(MarkerHead::parse(&head.to_bytes()).as_ref(), Some(&head));
        assert_eq!(*head.open(&lead).unwrap(), [7; 54]);
        assert_eq!(head.open(&other), Err(NotAuthentic));
        assert_eq!(MarkerHead { kind: MoveKind::Retired, ..head.clone() }.open(&lead), Err(NotAuthentic));
        for at in 0..HEAD_LEN {
            let mut bytes = head.to_bytes();
            bytes[at] ^= 1;
            assert_eq!(MarkerHead::parse(&bytes), None, "byte {at}");
        }
    }

    #[test]
    fn a_record_keeps_times_before_1970() {
        let record = FolderRecord {
            path: PathHash::ROOT.child(b"a"),
            mode: 0o2750,
            times: [(-5, 999_999_999), (1 << 40, 1)],
        };
        assert_eq!(FolderRecord::parse(&record.to_bytes()), record);
    }
}

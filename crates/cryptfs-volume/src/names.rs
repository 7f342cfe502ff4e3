//! The names that Cryptfs and other programs give to entries of a lower folder, and what a name alone tells.

use cryptfs_format::{VolumeKey, intent, name, random};
use lowerfs::{StoredName, known_name};

/// Ends the name of a temporary header or a scratch folder.
pub const TEMP_SUFFIX: &str = ".tmp";

/// Ends the name of a quarantined original that an unfinished repair still needs.
pub const MENDING_SUFFIX: &str = ".mending";

/// How many entries of a root are looked at where a sample is enough.
pub(crate) const ROOT_SAMPLE_LEN: usize = 10_000;

/// Begins the temporary name of an entry that is being copied. Views hide such names as litter.
const TEMP_COPY_PREFIX: &str = "._cryptfs-copy-";
const TEMP_COPY_DIGITS: usize = 16;

/// What file systems and sync tools keep at the top of a folder. A star stands for any bytes.
const HOUSEKEEPING: [&str; 23] = [
    "lost+found",
    // Syncthing
    ".stfolder",
    ".stfolder.removed-*",
    ".stignore",
    ".stversions",
    // Dropbox
    ".dropbox",
    ".dropbox.attr",
    ".dropbox.cache",
    // Nextcloud and ownCloud
    ".sync_*.db",
    ".sync_*.db-shm",
    ".sync_*.db-wal",
    ".sync-exclude.lst",
    ".nextcloudsync.log",
    ".owncloudsync.log",
    // Resilio
    ".sync",
    // MEGA
    ".megaignore",
    ".debris",
    // Google Drive
    ".tmp.drivedownload",
    ".tmp.driveupload",
    // rclone's access check, rsync's folders for unfinished files, and the folder icon that macOS clients set
    "RCLONE_TEST",
    ".rsync-partial",
    ".~tmp~",
    "Icon\r",
];

/// Files on their way in or out, under names that only a tool or a file system gives.
const IN_TRANSIT: [&str; 5] =
    [".syncthing.*.tmp", "~syncthing~*.tmp", ".unison.*.tmp", ".nfs0*", ".fuse_hidden*"];

/// What an entry is, judged by its name alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NameKind {
    /// The header or spare of some key, or a copy of one.
    Header,
    /// Shaped like an entry or side file of some native key.
    Stored,
    /// A file that a tool has not finished moving.
    InTransit,
    /// Kept by a file system, a sync tool or Cryptfs itself. It does not show what the folder holds.
    Housekeeping,
    /// Anything else.
    Clear,
}

impl NameKind {
    /// The kind of `stored`.
    pub fn of(stored: &StoredName) -> Self {
        let name = stored.as_bytes();
        let is_any = |patterns: &[&str]| patterns.iter().any(|pattern| fits(name, pattern));
        if name::is_litter(name)
            || is_quarantine(stored)
            || is_marker(stored)
            || is_container_marker(stored)
            || is_any(&HOUSEKEEPING)
            || (is_header(name) && name.ends_with(TEMP_SUFFIX.as_bytes()))
        {
            Self::Housekeeping
        } else if is_header(name) {
            Self::Header
        } else if is_any(&IN_TRANSIT) || is_arriving(name) {
            Self::InTransit
        } else if name::looks_stored(name) {
            Self::Stored
        } else {
            Self::Clear
        }
    }
}

/// Whether `stored` is shaped like an entry of some native key. A side file does not count: it can outlive its entry,
/// and no key opens it then.
pub(crate) fn is_stored_entry(stored: &StoredName) -> bool {
    NameKind::of(stored) == NameKind::Stored
        && name::entry_of_side_file(stored.as_bytes()).is_none()
        && name::original_of_side_copy(stored.as_bytes()).is_none()
}

/// Keeps a key's temporary and quarantined names apart from those of other keys in the same folder.
pub fn tag_of(key: &VolumeKey) -> String {
    key.master.fingerprint()[..4].iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Whether `name` is that of the folder in which some key's repairs keep the originals of what they change.
pub fn is_quarantine(name: &StoredName) -> bool {
    ["cryptfs.damaged", "cryptfs.*.damaged"].iter().any(|pattern| fits(name.as_bytes(), pattern))
}

/// Whether `name` is that of some key's marker of an unfinished move.
pub fn is_marker(name: &StoredName) -> bool {
    ["cryptfs.moving", "cryptfs.*.moving"].iter().any(|pattern| fits(name.as_bytes(), pattern))
}

/// Whether `name` is that of the marker of some key's container.
pub fn is_container_marker(name: &StoredName) -> bool {
    ["cryptfs.container", "cryptfs.*.container"].iter().any(|pattern| fits(name.as_bytes(), pattern))
}

/// Whether `name` is that of some mount's intent log.
pub fn is_intent_log(name: &StoredName) -> bool {
    name.as_bytes().starts_with(intent::PREFIX.as_bytes())
}

/// A new name for an entry that is being copied.
pub fn temp_copy_name() -> StoredName {
    let unique = u64::from_le_bytes(random::public());
    known_name(format!("{TEMP_COPY_PREFIX}{unique:0TEMP_COPY_DIGITS$x}"))
}

/// Whether [`temp_copy_name`] could have given `name`.
pub fn is_temp_copy(name: &StoredName) -> bool {
    name.as_bytes()
        .strip_prefix(TEMP_COPY_PREFIX.as_bytes())
        .is_some_and(|unique| is_hex(unique, TEMP_COPY_DIGITS))
}

/// `prefix`, eight random hexadecimal digits, and [`TEMP_SUFFIX`].
pub(crate) fn temp_name(prefix: &[u8]) -> StoredName {
    known_name([prefix, random_digits().as_bytes(), TEMP_SUFFIX.as_bytes()].concat())
}

/// Whether [`temp_name`] could have given `name`.
pub(crate) fn is_temp_name(name: &StoredName, prefix: &[u8]) -> bool {
    let unique = name.as_bytes().strip_prefix(prefix).and_then(|it| it.strip_suffix(TEMP_SUFFIX.as_bytes()));
    unique.is_some_and(|unique| is_hex(unique, 8))
}

/// Eight hexadecimal digits that make a name unique.
pub fn random_digits() -> String {
    format!("{:08x}", u32::from_le_bytes(random::public()))
}

fn is_hex(text: &[u8], digits: usize) -> bool {
    text.len() == digits && text.iter().all(u8::is_ascii_hexdigit)
}

/// Further keys and conflict copies put their text in front of the extension.
fn is_header(name: &[u8]) -> bool {
    name.strip_prefix(b"cryptfs").is_some_and(|rest| {
        matches!(rest.first(), Some(b'.' | b' ')) && rest.windows(5).any(|window| window == b".toml")
    })
}

/// `.NAME.XXXXXX` and `NAME.partial` are common shapes, so they count only around a name of ours.
fn is_arriving(name: &[u8]) -> bool {
    let partial = name.strip_suffix(b".partial");
    let inner = name.strip_prefix(b".").or(name::name_after_transfer(name));
    // rclone cuts a long name to make room for its suffix.
    inner.is_some_and(|inner| is_header(inner) || name::looks_stored(inner))
        || partial.is_some_and(name::looks_cut_short)
}

fn fits(name: &[u8], pattern: &str) -> bool {
    match pattern.split_once('*') {
        Some((front, back)) => {
            name.strip_prefix(front.as_bytes()).is_some_and(|rest| rest.ends_with(back.as_bytes()))
        }
        None => name == pattern.as_bytes(),
    }
}

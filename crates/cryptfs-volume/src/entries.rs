//! What an entry of a lower folder's top level is, judged by its name alone.

use cryptfs_format::{VolumeKey, name};

/// Ends the name of a header that is not yet in place.
pub const UNFINISHED: &str = ".tmp";

/// The folder in which repairs keep the originals of what they change, for the key without a name.
pub const KEPT: &str = "cryptfs.damaged";

/// Ends the name of a kept original that an unfinished repair still needs.
pub const MENDING: &str = ".mending";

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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// The header or spare of some key, or a copy of one.
    Header,
    /// Shaped like an entry or side file of some key.
    Stored,
    /// A file that a tool has not finished moving.
    InTransit,
    /// Says nothing of what the folder holds.
    Housekeeping,
    /// Anything else.
    Clear,
}

impl Kind {
    pub fn of(name: &[u8]) -> Self {
        let is_any = |patterns: &[&str]| patterns.iter().any(|pattern| fits(name, pattern));
        if name::is_litter(name)
            || is_kept(name)
            || is_marker(name)
            || is_any(&HOUSEKEEPING)
            || (is_header(name) && name.ends_with(UNFINISHED.as_bytes()))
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

/// Keeps a key's temporary and kept names apart from those of other keys in the same folder.
pub fn tag_of(key: &VolumeKey) -> String {
    key.master.fingerprint()[..4].iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Whether `name` is that of some key's folder of kept originals.
pub fn is_kept(name: &[u8]) -> bool {
    name == KEPT.as_bytes() || fits(name, "cryptfs.*.damaged")
}

/// Whether `name` is that of some key's marker of an unfinished move.
pub fn is_marker(name: &[u8]) -> bool {
    name == b"cryptfs.moving" || fits(name, "cryptfs.*.moving")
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

const DRAFT: &str = "._cryptfs-copy-";
const DRAFT_DIGITS: usize = 16;

pub fn draft_name() -> lowerfs::StoredName {
    let unique = u64::from_le_bytes(cryptfs_format::random::public());
    lowerfs::known_name(format!("{DRAFT}{unique:0DRAFT_DIGITS$x}"))
}

pub fn is_draft(name: &[u8]) -> bool {
    let unique = name.strip_prefix(DRAFT.as_bytes());
    unique.is_some_and(|unique| unique.len() == DRAFT_DIGITS && unique.iter().all(u8::is_ascii_hexdigit))
}

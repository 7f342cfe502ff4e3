//! Recognises the vaults of programs whose formats Cryptfs does not read.
//!
//! Only the top of a vault counts. A folder that holds one among clear files is a folder of clear files.

use lowerfs::{Dir, FileType, StoredName, known_name};

use super::RootScan;
use crate::diagnostic::{Diagnostic, Result, escape};
use crate::gocryptfs::sample_tree;
use crate::names::NameKind;

/// A program, the names that its config has had, and a folder that lies beside that.
const CONFIGS: [(&str, &[&str], Option<&str>); 4] = [
    ("EncFS", &[".encfs7", ".encfs6.xml", ".encfs5", ".encfs4"], None),
    ("Cryptomator", &["vault.cryptomator", "masterkey.cryptomator"], Some("d")),
    ("CryFS", &["cryfs.config"], None),
    ("securefs", &[".config.pb", ".securefs.json"], None),
];

/// eCryptfs has no config. It begins each encrypted name with this.
const ECRYPTFS_PREFIX: &[u8] = b"ECRYPTFS_FNEK_ENCRYPTED.";
/// It begins each file with the size in 8 bytes, and then two big-endian words whose XOR is this.
const ECRYPTFS_MARKER: u32 = 0x3c81_b7f5;
/// How many entries of the root are looked at for those, and how many within each folder.
const SAMPLE_LEN: usize = 64;

impl RootScan {
    /// Fails if the folder is another program's vault, and says how to bring its files over.
    pub fn check_no_other_vault(&self) -> Result<()> {
        let Some((program, sign)) = self.other_vault() else { return Ok(()) };
        Err(Diagnostic::new(
            format!(
                "{} is a vault of {program}, as {} shows, and Cryptfs cannot read that format",
                escape(self.location().dir()),
                escape(sign.as_os_str())
            ),
            format!(
                "open it with {program}, then copy its clear files into a new volume: `cryptfs init NEW`, and \
                 `cryptfs import NEW MOUNT_POINT`; if it is no vault, `cryptfs encrypt --force` takes it as it is"
            ),
        ))
    }

    /// The program, and the entry that shows it.
    fn other_vault(&self) -> Option<(&'static str, StoredName)> {
        // Some people keep the config elsewhere, and link to it.
        let is_config = |name: &str| self.kind_of(name).is_some_and(|kind| !kind.is_dir());
        let by_config = CONFIGS.into_iter().find_map(|(program, configs, folder)| {
            let config = configs.iter().find(|name| is_config(name))?;
            let is_whole = folder.is_none_or(|name| self.kind_of(name) == Some(FileType::Directory));
            is_whole.then(|| (program, known_name(*config)))
        });
        by_config.or_else(|| Some(("eCryptfs", self.sign_of_ecryptfs()?.clone())))
    }

    fn kind_of(&self, name: &str) -> Option<FileType> {
        Some(self.root().status_of(&known_name(name)).ok()??.kind)
    }

    /// Most names must be encrypted, since a few of them can stray into any folder. Where none is, every entry that has
    /// contents must show the marker.
    fn sign_of_ecryptfs(&self) -> Option<&StoredName> {
        let names =
            self.first_names().ok()?.iter().filter(|name| NameKind::of(name) != NameKind::Housekeeping);
        let (encrypted, plain): (Vec<_>, Vec<_>) = names.partition(|name| has_ecryptfs_name(name));
        if !encrypted.is_empty() {
            return (encrypted.len() > plain.len()).then(|| encrypted[0]);
        }
        let mut sign = None;
        for name in plain.into_iter().take(SAMPLE_LEN) {
            match holds_ecryptfs_data(self.root(), name) {
                Some(true) => sign = Some(name),
                Some(false) => return None,
                None => {}
            }
        }
        sign
    }
}

fn has_ecryptfs_name(name: &StoredName) -> bool {
    name.as_bytes().starts_with(ECRYPTFS_PREFIX)
}

/// Goes by a file's first bytes, or by the first file within a folder. `None` if there is nothing to read.
fn holds_ecryptfs_data(dir: &Dir, name: &StoredName) -> Option<bool> {
    let Ok(inner) = dir.open_dir(name) else { return has_ecryptfs_marker(dir, name) };
    sample_tree(&inner).take(SAMPLE_LEN).flatten().find_map(|entry| {
        // Encrypted names beneath a plain one belong to a vault that begins further down.
        if has_ecryptfs_name(&entry.name) {
            Some(false)
        } else {
            has_ecryptfs_marker(&entry.dir, &entry.name)
        }
    })
}

fn has_ecryptfs_marker(dir: &Dir, name: &StoredName) -> Option<bool> {
    let start = dir.read_small(name, 15).ok()??;
    let word = |at: usize| Some(u32::from_be_bytes(*start.get(at..)?.first_chunk()?));
    Some(word(8).zip(word(12)).is_some_and(|(first, second)| first ^ second == ECRYPTFS_MARKER))
}

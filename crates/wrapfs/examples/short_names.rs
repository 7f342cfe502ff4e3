//! Stores a long name as its hash, with the name itself in a side file.
//!
//! `cargo run --example short_names -- LOWER VIEW`

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::io::Result;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::process::ExitCode;
use std::sync::Mutex;

use sha2::{Digest, Sha256};
use wrapfs::{Durability, Layer, LowerFolder, StoredName};

struct ShortNames;

/// The long names that the kernel may have cached, by their entries.
type Seen = Mutex<HashMap<StoredName, OsString>>;

/// A name that begins with `=` is hashed too, so that none is taken for a hash.
fn shortened(name: &OsStr) -> Result<StoredName> {
    if name.len() <= 100 && !name.as_bytes().starts_with(b"=") {
        return StoredName::new(name.as_bytes());
    }
    let hex: String = Sha256::digest(name.as_bytes()).iter().map(|byte| format!("{byte:02x}")).collect();
    StoredName::new(format!("={hex}"))
}

fn is_hash(stored: &StoredName) -> bool {
    stored.as_bytes().starts_with(b"=")
}

fn side_file(entry: &StoredName) -> Result<StoredName> {
    StoredName::new([entry.as_bytes(), b".name"].concat())
}

/// The entry that `stored` is the side file of, if it is one.
fn entry_of(stored: &StoredName) -> Option<StoredName> {
    StoredName::new(stored.as_bytes().strip_suffix(b".name")?).ok().filter(is_hash)
}

impl Layer for ShortNames {
    type Folder = Seen;
    type File = ();

    fn stored_name(&self, seen: &Seen, below: &dyn LowerFolder, name: &OsStr) -> Result<StoredName> {
        let stored = shortened(name)?;
        if is_hash(&stored) && below.contains(&stored)? {
            seen.lock().unwrap().insert(stored.clone(), name.into());
        }
        Ok(stored)
    }

    fn clear_name(
        &self,
        seen: &Seen,
        below: &dyn LowerFolder,
        stored: &StoredName,
    ) -> Result<Option<OsString>> {
        let name = match is_hash(stored) {
            true => below.read_side_file(&side_file(stored)?, 255)?,
            false => Some(stored.as_bytes().to_vec()),
        };
        let Some(name) = name.map(OsString::from_vec) else { return Ok(None) };
        // This hides whatever `stored_name` would not find again.
        Ok(self.stored_name(seen, below, &name).is_ok_and(|again| again == *stored).then_some(name))
    }

    fn before_create(
        &self,
        seen: &Seen,
        below: &dyn LowerFolder,
        name: &OsStr,
        stored: &StoredName,
    ) -> Result<()> {
        if is_hash(stored) {
            below.write_side_file(&side_file(stored)?, name.as_bytes(), Durability::Synced)?;
            seen.lock().unwrap().insert(stored.clone(), name.into());
        }
        Ok(())
    }

    fn after_remove(
        &self,
        seen: &Seen,
        below: &dyn LowerFolder,
        stored: &StoredName,
    ) -> Result<Vec<OsString>> {
        if is_hash(stored) {
            seen.lock().unwrap().remove(stored);
            below.remove_side_file(&side_file(stored)?, Durability::Synced)?;
        }
        Ok(Vec::new())
    }

    fn changed_outside(
        &self,
        seen: &Seen,
        below: &dyn LowerFolder,
        stored: &StoredName,
    ) -> Result<Vec<OsString>> {
        let entry = entry_of(stored).unwrap_or_else(|| stored.clone());
        let before = seen.lock().unwrap().remove(&entry);
        Ok(before.into_iter().chain(self.clear_name(seen, below, &entry)?).collect())
    }

    fn is_litter(&self, _: &Seen, _: &dyn LowerFolder, stored: &StoredName) -> Result<bool> {
        Ok(entry_of(stored).is_some())
    }
}

fn main() -> ExitCode {
    wrapfs::run(std::env::args_os(), |_lower| Ok(ShortNames))
}

#[test]
fn short_names_behave_as_a_plain_folder() {
    wrapfs::testkit::ModelTest::default().names(["=", "=a.name"]).run(|_lower| Ok(ShortNames));
}

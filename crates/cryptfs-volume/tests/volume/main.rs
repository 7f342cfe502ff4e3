//! Creating, scanning and unlocking volumes in real folders.

mod change;
mod clear_files;
mod create;
mod open;
mod recovery;
mod rotate;
mod write_key;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use cryptfs_format::name::{self, NameCipher};
use cryptfs_volume::diagnostic::{Diagnostic, Result};
use cryptfs_volume::keys::{CreateOptions, KdfCost, NewHeader};
use cryptfs_volume::{Location, NameLimit, Passphrase, ReadKey, RootScan, VolumeHeader, VolumeKey, WriteKey};
use tempfile::TempDir;
use test_support::unlock_with_passphrase;

/// Fails the test, showing the value, unless it fits the pattern.
macro_rules! assert_fits {
    ($value:expr, $pattern:pat $(if $guard:expr)?) => {
        match $value {
            $pattern $(if $guard)? => {}
            other => panic!("expected {}, got {other:?}", stringify!($pattern)),
        }
    };
}
use assert_fits;

/// Fails the test unless the message fits `pattern`, in which `*` stands for any text.
#[track_caller]
fn assert_says(error: Diagnostic, pattern: &str) {
    fn fits(text: &str, pattern: &str) -> bool {
        let Some((start, rest)) = pattern.split_once('*') else { return text == pattern };
        text.strip_prefix(start)
            .is_some_and(|text| text.char_indices().any(|(at, _)| fits(&text[at..], rest)) || fits("", rest))
    }
    assert!(fits(&error.message, pattern), "expected {pattern:?}, got {error:?}");
}

const QUICK: CreateOptions =
    CreateOptions { cipher: None, name_limit: NameLimit::MAX, kdf_cost: KdfCost::Low };

fn passphrase() -> Passphrase {
    Passphrase::new("a passphrase for tests").unwrap()
}

/// The location of a volume, in a folder that goes away with it.
struct TestVolume {
    root: TempDir,
    location: Location,
}

impl TestVolume {
    fn new() -> Self {
        let root = tempfile::tempdir().unwrap();
        Self { location: Location::of(root.path().join("volume")), root }
    }

    fn with_outside_header() -> Self {
        let mut volume = Self::new();
        volume.location = volume.location.with_header(Some(volume.root.path().join("key")));
        volume
    }

    fn create(&self) -> Result<NewHeader> {
        cryptfs_volume::keys::create(&self.location, &QUICK, || Ok(passphrase().into()))
    }

    fn scan(&self) -> RootScan {
        RootScan::new(&self.location).unwrap()
    }

    fn open(&self) -> Result<VolumeHeader> {
        RootScan::new(&self.location)?.header()
    }

    fn unlock(&self, passphrase: &Passphrase) -> Result<ReadKey> {
        unlock_with_passphrase(&self.scan(), passphrase)
    }

    fn writable(&self, key: &ReadKey) -> WriteKey {
        key.for_writing(&self.scan()).unwrap()
    }

    fn fingerprint(&self) -> Result<[u8; 16]> {
        Ok(self.unlock(&passphrase())?.key().fingerprint())
    }

    fn put(&self, name: &str) {
        fs::create_dir_all(self.location.dir()).unwrap();
        fs::write(self.location.dir().join(name), "").unwrap();
    }

    /// Stores an empty file as a mount would, and gives its entry.
    fn store(&self, key: &VolumeKey, name: &str) -> String {
        let cipher = NameCipher::new(&key.master, key.name_limit);
        let sealed = cipher.seal(cipher.root_id(), name.as_bytes());
        self.put(&sealed.entry);
        if let Some((side, rest)) = name::side_file(sealed.entry.as_bytes()).zip(sealed.rest) {
            fs::write(self.location.dir().join(String::from_utf8(side).unwrap()), rest).unwrap();
        }
        sealed.entry
    }

    fn remove_headers(&self) {
        fs::remove_file(self.location.header_path()).unwrap();
        fs::remove_file(self.location.spare_path()).unwrap();
    }

    /// Every path below the root, with the contents of the regular files.
    fn snapshot(&self) -> BTreeMap<PathBuf, Option<Vec<u8>>> {
        let (mut all, mut folders) = (BTreeMap::new(), vec![self.root.path().to_owned()]);
        while let Some(folder) = folders.pop() {
            for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
                folders.extend(path.is_dir().then(|| path.clone()));
                all.insert(path.clone(), path.is_file().then(|| fs::read(path).unwrap()));
            }
        }
        all
    }
}

fn edit(path: &Path, from: &str, to: &str) {
    let text = fs::read_to_string(path).unwrap();
    assert!(text.contains(from));
    fs::write(path, text.replace(from, to)).unwrap();
}

fn other_key() -> VolumeKey {
    TestVolume::new().create().unwrap().key().clone()
}

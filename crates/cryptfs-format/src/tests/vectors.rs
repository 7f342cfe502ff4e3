//! The published vectors. The header's are checked with the header's tests.

use toml::Table;

use super::master;
use crate::attribute::AttributeCipher;
use crate::intent::{ChangeScope, IntentCipher, IntentEntry};
use crate::key::SubkeyPurpose;
use crate::link::{self, LinkCipher};
use crate::name::{self, FolderId, NameCipher, OpenedName};
use crate::page::{FileId, Origin, PAGE_LEN, PAYLOAD, Page, PageCipher, PageLabel};
use crate::size::{PageIndex, Stored};
use crate::{Cipher, NameLimit, RecoveryKey, VolumeKey};

pub(crate) struct Vector(Table);

fn file() -> Table {
    include_str!("../../tests/vectors.toml").parse().unwrap()
}

pub(crate) fn vectors(kind: &str) -> Vec<Vector> {
    let all = file()[kind].as_array().unwrap().clone();
    assert!(!all.is_empty());
    all.iter().map(|value| Vector(value.as_table().unwrap().clone())).collect()
}

impl Vector {
    pub(crate) fn text(&self, field: &str) -> &str {
        self.0[field].as_str().unwrap()
    }

    pub(crate) fn bytes(&self, field: &str) -> Vec<u8> {
        let hex = self.text(&format!("{field}_hex"));
        (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap()).collect()
    }

    fn array<const N: usize>(&self, field: &str) -> [u8; N] {
        self.bytes(field).try_into().unwrap()
    }

    fn number(&self, field: &str) -> u64 {
        self.0[field].as_integer().unwrap().try_into().unwrap()
    }

    fn cipher(&self) -> Cipher {
        self.text("cipher").parse().unwrap()
    }

    fn name_limit(&self) -> NameLimit {
        NameLimit::new(self.number("name_limit").try_into().unwrap()).unwrap()
    }
}

#[test]
fn subkeys() {
    assert_eq!(Vector(file()).bytes("master"), master().bytes());
    let short = |purpose| master().subkey::<32>(purpose).to_vec();
    let long = |purpose| master().subkey::<64>(purpose).to_vec();
    let ours = [
        short(SubkeyPurpose::PAGES_AEGIS),
        short(SubkeyPurpose::PAGES_XCHACHA),
        long(SubkeyPurpose::NAMES),
        short(SubkeyPurpose::FOLDER_IDS),
        long(SubkeyPurpose::LINKS),
        long(SubkeyPurpose::ATTRIBUTE_NAMES),
        long(SubkeyPurpose::ATTRIBUTE_VALUES),
        short(SubkeyPurpose::HEADER_MAC),
        long(SubkeyPurpose::RECIPIENTS),
        long(SubkeyPurpose::RETIRED_KEYS),
        master().fingerprint().to_vec(),
    ];
    assert_eq!(vectors("subkey").iter().map(|vector| vector.bytes("key")).collect::<Vec<_>>(), ours);
}

#[test]
fn pages() {
    for vector in vectors("page") {
        let cipher = PageCipher::new(&master(), vector.cipher());
        let index = PageIndex(vector.number("index"));
        let label =
            PageLabel { file: FileId(vector.array("file_id")), end_mark: vector.number("end_mark") as u16 };
        let text = vector.text("clear").as_bytes();
        let mut clear: Page = [0; PAGE_LEN];
        clear[PAYLOAD][..text.len()].copy_from_slice(text);

        let mut page = clear;
        cipher.seal(&mut page, index, label, vector.array("salt"));
        assert_eq!(page, vector.array("stored"));
        assert_eq!(cipher.open(&mut page, index), Ok(label));
        assert_eq!(page[PAYLOAD], clear[PAYLOAD]);
    }
}

#[test]
fn intent_logs() {
    let entries = [
        IntentEntry::Begin(Origin([0xaa, 0xbb]), (1_234_567_890, 5)),
        IntentEntry::Change(FileId([7; 16]), Stored(4101), ChangeScope::WRITE),
        IntentEntry::Change(FileId([8; 16]), Stored(8200), ChangeScope::ANY),
        IntentEntry::Overflow,
    ];
    for vector in vectors("intent_log") {
        let (cipher, stored) = (IntentCipher::new(&master()), vector.bytes("stored"));
        let (name, binding) = (vector.text("name").as_bytes(), vector.bytes("binding"));
        assert_eq!(entries.map(|entry| cipher.seal(name, &binding, entry)).concat(), stored);
        let intents = cipher.open(name, &binding, &stored).unwrap();
        assert_eq!((intents.origin, intents.began), (Origin([0xaa, 0xbb]), (1_234_567_890, 5)));
        assert_eq!(
            intents.files,
            [(FileId([7; 16]), ChangeScope::WRITE), (FileId([8; 16]), ChangeScope::ANY)].into()
        );
        assert!(intents.has_overflowed && intents.sizes == [4101, 8200].into());
        assert!(cipher.open(name, b"elsewhere", &stored).is_none());
    }
}

#[test]
fn sizes() {
    for vector in vectors("size") {
        let (clear, stored) = (vector.number("clear"), Stored(vector.number("stored")));
        assert_eq!((Stored::size_for(clear), stored.clear_size()), (stored, Some(clear)));
    }
    for vector in vectors("odd_size") {
        let clear = vector.0.contains_key("clear").then(|| vector.number("clear"));
        assert_eq!(Stored(vector.number("stored")).clear_size(), clear);
    }
}

#[test]
fn folder_ids() {
    let cipher = NameCipher::new(&master(), NameLimit::MAX);
    let vectors = vectors("folder_id");
    assert_eq!(cipher.root_id().0, vectors[0].array("id"));
    for vector in vectors {
        assert_eq!(cipher.id_of_empty_folder(vector.text("stored_name").as_bytes()).0, vector.array("id"));
    }
}

#[test]
fn names() {
    for vector in vectors("name") {
        let cipher = NameCipher::new(&master(), vector.name_limit());
        let (folder, name) = (FolderId(vector.array("folder_id")), vector.bytes("clear"));
        let rest = vector.0.contains_key("side_file_hex").then(|| vector.bytes("side_file"));
        let sealed = cipher.seal(folder, &name);
        assert_eq!((sealed.entry.as_str(), &sealed.rest), (vector.text("stored"), &rest));

        let entry = sealed.entry.as_bytes();
        let opened = rest.map_or_else(|| cipher.open(entry), |rest| cipher.open_long(entry, &rest));
        assert_eq!(opened, Ok(OpenedName { folder, name, altered: false }));
    }
}

#[test]
fn conflicts() {
    for vector in vectors("conflict") {
        let shown = name::conflict_name(vector.text("clear").as_bytes(), vector.text("stored").as_bytes());
        assert_eq!(shown, vector.text("shown").as_bytes());
    }
}

#[test]
fn links() {
    let cipher = LinkCipher::new(&master());
    for vector in vectors("link") {
        let (target, stored) = (vector.text("target").as_bytes(), vector.text("stored"));
        assert_eq!(cipher.seal(target, vector.array("nonce")), stored);
        assert_eq!(cipher.open(stored.as_bytes()).unwrap(), target);
        assert_eq!(link::clear_len(stored.len() as u64), target.len() as u64);
    }
}

#[test]
fn attributes() {
    let cipher = AttributeCipher::new(&master());
    for vector in vectors("attribute") {
        let [name, stored_name] =
            ["name", "stored_name"].map(|field| vector.text(field).strip_prefix("user.").unwrap().as_bytes());
        let (value, stored) = (vector.bytes("value"), vector.bytes("stored_value"));
        assert_eq!(cipher.stored_name(name).as_bytes(), stored_name);
        assert_eq!(cipher.seal(name, &value, vector.array("nonce")), stored);
        assert_eq!(cipher.open_name(stored_name, &stored).unwrap(), name);
        assert_eq!(cipher.open_value(name, &stored), Ok(value));
    }
}

#[test]
fn recovery_keys() {
    for vector in vectors("recovery_key") {
        let key = VolumeKey { master: master(), cipher: vector.cipher(), name_limit: vector.name_limit() };
        assert_eq!(*RecoveryKey::new(&key).to_text(), vector.text("text"));
        let parsed = RecoveryKey::parse(vector.text("text")).unwrap();
        let read = parsed.unverified_key();
        assert_eq!(
            (read.master.bytes(), read.cipher, read.name_limit),
            (key.master.bytes(), key.cipher, key.name_limit)
        );
    }
}

//! What the real program stored.

use crate::encoding;
use crate::gocryptfs::attribute::AttributeCipher;
use crate::gocryptfs::block::{BlockCipher, FileId, HEADER_LEN};
use crate::gocryptfs::config::{Config, UnlockError};
use crate::gocryptfs::link::LinkCipher;
use crate::gocryptfs::name::{FolderIv, NameCipher, Shape};
use crate::gocryptfs::size::BlockIndex;
use crate::gocryptfs::{Key, Names, parse_master_key};
use crate::size::Stored;

/// Not UTF-8, and with an accent that normalising would change.
const PASSPHRASE: &[u8] = b"pass\xffe\xcc\x81";

pub(super) struct Volume(toml::Value);

impl Volume {
    fn all() -> impl Iterator<Item = (Self, Key)> {
        vectors().into_iter().map(|(_, fields)| {
            let volume = Self(fields);
            let key = Config::parse(volume.text("config")).unwrap().unlock(PASSPHRASE).unwrap();
            (volume, key)
        })
    }

    pub(super) fn with_defaults() -> Self {
        Self(vectors()["default"].clone())
    }

    pub(super) fn text(&self, field: &str) -> &[u8] {
        self.0.get(field).map_or("", |value| value.as_str().unwrap()).as_bytes()
    }

    fn binary(&self, field: &str) -> Vec<u8> {
        encoding::decode(self.text(field)).unwrap()
    }
}

fn vectors() -> toml::Table {
    include_str!("../../../tests/gocryptfs.toml").parse().unwrap()
}

#[test]
fn the_passphrase_gives_the_printed_master_key() {
    assert_eq!(Volume::all().count(), 3);
    for (volume, key) in Volume::all() {
        assert_eq!(key.master.bytes(), parse_master_key(volume.text("master_key")).unwrap().bytes());
        let config = Config::parse(volume.text("config")).unwrap();
        assert_eq!(config.unlock(b"pass\xff\xc3\xa9").unwrap_err(), UnlockError::WrongPassphrase);
    }
}

#[test]
fn contents_open() {
    for (volume, key) in Volume::all() {
        let stored = volume.binary("contents");
        assert_eq!(key.settings.cipher.stored_size(5), Stored(stored.len() as u64));
        let (header, block) = stored.split_at(HEADER_LEN);
        let mut clear = [0; 5];
        BlockCipher::new(&key)
            .open(FileId::from_header(header).unwrap(), BlockIndex(0), block, &mut clear)
            .unwrap();
        assert_eq!(&clear, b"hello");
    }
}

#[test]
fn names_are_the_same() {
    for (volume, key) in Volume::all().filter(|(_, key)| key.settings.names != Names::Plain) {
        let names = NameCipher::new(&key);
        let iv = FolderIv::parse(&volume.binary("folder_iv")).unwrap_or(FolderIv::DETERMINISTIC);
        assert_eq!(names.seal(iv, b"hello.txt").entry.as_bytes(), volume.text("name"));
        assert_eq!(names.open(iv, volume.text("name")).unwrap(), b"hello.txt");
        let longer = names.seal(iv, &[b'n'; 40]);
        assert_eq!(longer.entry.as_bytes(), volume.text("longer_name"));
        assert_eq!(Shape::of(longer.entry.as_bytes()) == Shape::Long, longer.full.is_some());
        assert_eq!(longer.full.unwrap_or_default().as_bytes(), volume.text("side_file"));
    }
}

#[test]
fn links_and_attributes_open() {
    for (volume, key) in Volume::all() {
        let links = LinkCipher::new(&key);
        assert_eq!(links.open(volume.text("target")).unwrap(), b"to/there");
        assert_eq!(links.clear_len(volume.text("target").len() as u64), 8);

        let attributes = AttributeCipher::new(&key);
        assert_eq!(attributes.stored_name(b"user.colour").unwrap().as_bytes(), volume.text("attribute"));
        assert_eq!(attributes.open_name(volume.text("attribute")).unwrap(), b"user.colour");
        let value = volume.binary("value");
        assert_eq!(attributes.open_value(&value).unwrap(), b"blue");
        assert_eq!(attributes.open_value(key.settings.base64.encode(&value).as_bytes()).unwrap(), b"blue");
    }
}

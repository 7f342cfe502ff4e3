//! The header's checksum and MAC, written from `docs/format.md` and sharing no code with the parser.

use std::sync::LazyLock;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use cryptfs_format::{KeyFile, Passphrase};
use hkdf::Hkdf;
use hmac::{Hmac, KeyInit, Mac};
use sha2::{Digest, Sha256};
use toml::{Table, Value};

use crate::KEY;

/// The header among the test vectors. A new one would be random, and a saved input would not repeat.
pub struct Published {
    pub text: String,
    pub values: Table,
    pub passphrase: Passphrase,
    /// The one with a split slot, which the passphrase and the key file open.
    pub shared_text: String,
    pub key_file: KeyFile,
}

pub static PUBLISHED: LazyLock<Published> = LazyLock::new(|| {
    let vectors: Table = include_str!("../../../cryptfs-format/tests/vectors.toml").parse().unwrap();
    let field = |name| vectors["header"][0][name].as_str().unwrap();
    let shared = |name| vectors["shared_header"][0][name].as_str().unwrap();
    let hex = shared("key_file_hex");
    let key_file =
        Vec::from_iter((0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap()));
    Published {
        shared_text: shared("text").into(),
        key_file: KeyFile::from_reader(&key_file[..]).unwrap(),
        text: field("text").into(),
        values: field("text").parse().unwrap(),
        passphrase: Passphrase::new(field("passphrase")).unwrap(),
    }
});

pub fn b64(bytes: &[u8]) -> String {
    URL_SAFE_NO_PAD.encode(bytes)
}

/// The bytes in a field, if they are spelt canonically.
pub fn bytes(value: &Value) -> Option<Vec<u8>> {
    URL_SAFE_NO_PAD.decode(value.as_str()?).ok()
}

/// Kinds of value that no header has give nothing.
fn enc(value: &Value) -> Vec<u8> {
    let (kind, count, body): (u8, _, Vec<Vec<u8>>) = match value {
        Value::Integer(number) => (b'i', *number, Vec::new()),
        Value::String(text) => (b's', text.len() as i64, vec![text.clone().into()]),
        Value::Array(items) => (b'a', items.len() as i64, items.iter().map(enc).collect()),
        Value::Table(table) => {
            let mut keys: Vec<_> = table.keys().collect();
            keys.sort();
            let pairs = keys.into_iter().flat_map(|key| [enc(&key.as_str().into()), enc(&table[key])]);
            (b't', table.len() as i64, pairs.collect())
        }
        _ => return Vec::new(),
    };
    [&[kind][..], &count.to_le_bytes(), &body.concat()].concat()
}

fn mac(values: &Table) -> String {
    let mut key = [0; 32];
    Hkdf::<Sha256>::new(None, &KEY).expand(b"cryptfs 1 header mac", &mut key).unwrap();
    let mac = Hmac::<Sha256>::new_from_slice(&key).unwrap().chain_update(enc(&values.clone().into()));
    b64(&mac.finalize().into_bytes())
}

/// `text` with a checksum that fits and, if `with_key`, a MAC. Gives `None` if it is not TOML.
pub fn completed(text: &str, with_key: bool) -> Option<String> {
    let mut text = text.to_owned();
    let mut values: Table = text.parse().ok()?;
    if with_key {
        let mac = mac(&values);
        text.insert_str(0, &format!("mac = \"{mac}\"\n"));
        values.insert("mac".into(), mac.into());
    }
    Some(format!("checksum = \"{}\"\n{text}", b64(&Sha256::digest(enc(&values.into())))))
}

/// `text` without the lines of these fields.
pub fn without(text: &str, fields: &[&str]) -> String {
    let is_kept = |line: &&str| !fields.iter().any(|field| line.starts_with(&format!("{field} = ")));
    text.split_inclusive('\n').filter(is_kept).collect()
}

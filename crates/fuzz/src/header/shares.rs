//! Split slots, key files and retired keys: any fields, under a fitting MAC.

use std::slice;

use cryptfs_format::header::{Attempt, Header, OfferedSecret};
use cryptfs_format::kdf::Factors;
use toml::{Table, Value};

use super::reference::{PUBLISHED, completed, without};
use super::{AFFORDABLE, refusal, rewritten, work_within_caps};
use crate::input::Input;
use crate::{Outcome, Target, master};

pub const TARGET: Target = Target {
    name: "header-shares",
    max_len: 8192,
    seeds,
    quick_runs: 150,
    outcomes: &["unlocked", "forged", "too few", "field", "unsupported"],
    check,
};

const KINDS: [&str; 6] = ["passphrase", "key-file", "passphrase+key-file", "age", "ssh", "plugin"];

fn seeds() -> Vec<Vec<u8>> {
    let text = without(&PUBLISHED.shared_text, &["mac", "checksum"]);
    let changes = [
        ("", ""),
        ("threshold = 2", "threshold = 3"),
        ("threshold = 2", "threshold = 4"),
        ("\"age\"", "\"later\""),
        ("\"age\"", "\"ssh\", salt = 1"),
        ("share = [", "share = [{ kind = 'plugin', recipient = '', wrapped_key = '' }, "),
    ];
    changes.map(|(old, new)| text.replacen(old, new, 1).into_bytes()).into()
}

/// The tables in a slot that wrap a key or a share, or none if the slot is of an unknown kind.
pub(super) fn holders_of(slot: &Value) -> &[Value] {
    let is_known = |table: &Value| KINDS.contains(&table["kind"].as_str().unwrap());
    if slot["kind"].as_str() != Some("threshold") {
        return if is_known(slot) { slice::from_ref(slot) } else { &[] };
    }
    let shares = slot["share"].as_array().unwrap();
    if !shares.iter().all(is_known) {
        return &[];
    }
    assert!((2..=shares.len() as i64).contains(&slot["threshold"].as_integer().unwrap()));
    shares
}

fn check(input: Input<'_>) -> Outcome {
    let text = String::from_utf8_lossy(input.rest()).replace('\r', "\n");
    let Some(text) = completed(&text, true) else { return "not TOML" };
    let header = match Header::parse(text.as_bytes()) {
        Ok(header) => header,
        Err(error) => return refusal(&error),
    };
    let (values, key): (Table, _) = (text.parse().unwrap(), header.verify(master()).unwrap());
    assert_eq!(rewritten(&header), values);
    let slots = values["slot"].as_array().unwrap();
    assert!(
        header
            .slot_infos(Some(&key))
            .iter()
            .map(|it| it.holders.len())
            .eq(slots.iter().map(|it| holders_of(it).len()))
    );
    assert!(header.retired_keys(&key).len() <= 1, "keys were made up");
    if work_within_caps(&values) > AFFORDABLE {
        return "costly";
    }
    let mut attempt = Attempt::new(&header, u64::MAX);
    for factors in [Factors::KeyFile(PUBLISHED.key_file.clone()), PUBLISHED.passphrase.clone().into()] {
        match attempt.offer(OfferedSecret::Factors(&factors)) {
            Ok(Some((_, opened))) => {
                assert_eq!(opened.identity(), key.identity());
                return "unlocked";
            }
            Ok(None) => assert!(attempt.shortfalls().all(|it| it.opened < it.threshold)),
            Err(_) => return "forged",
        }
    }
    "too few"
}

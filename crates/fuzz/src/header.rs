//! The header, in three depths: any bytes, any fields under a fitting checksum, and any age file.

mod reference;
pub mod shares;

use cryptfs_format::header::{Header, HeaderDamage, HeaderError, UnlockError};
use toml::{Table, Value};

use self::reference::{PUBLISHED, b64, bytes, completed, without};
use crate::input::Input;
use crate::text::{encodings, marked_encodings};
use crate::{Outcome, Target, master, other_master};

pub const TEXT: Target = Target {
    name: "header",
    max_len: 4096,
    seeds: text_seeds,
    quick_runs: 500,
    outcomes: &["parsed", "syntax", "checksum", "too large", "newer"],
    check: check_text,
};

pub const FIELDS: Target = Target {
    name: "header-fields",
    max_len: 4096,
    seeds: field_seeds,
    quick_runs: 400,
    outcomes: &["unlocked", "forged", "wrong passphrase", "costly", "field", "unsupported", "over a cap"],
    check: check_fields,
};

pub const AGE_FILE: Target = Target {
    name: "header-age",
    max_len: 2100,
    seeds: || vec![age_file(), [age_file(), vec![0; 2048 - age_file().len()]].concat(), vec![0; 2049]],
    quick_runs: 100,
    outcomes: &["unlocked", "forged", "wrong passphrase", "field"],
    check: check_age_file,
};

/// The most Argon2 work, in KiB, that one input may cause.
const AFFORDABLE: i64 = 2048;

fn text_seeds() -> Vec<Vec<u8>> {
    let text = &PUBLISHED.text;
    let mut seeds = [encodings(text), marked_encodings(&text.replace('\n', "\r\n"))].concat();
    let odd = ["format = 2\n{".into(), "a.b = [{ c = 1.5 }, 1998-06-01]".into(), "[".repeat(4097)];
    seeds.extend(odd.map(String::into_bytes));
    seeds
}

fn field_seeds() -> Vec<Vec<u8>> {
    let text = without(&PUBLISHED.text, &["mac", "checksum"]);
    let slot = &text[text.find("[[slot]]").unwrap()..];
    let changes = [
        ("aegis-256", "xchacha20-poly1305"),
        ("aegis-256", "other"),
        ("passes = 3", "passes = 257"),
        ("passes = 3", "passes = 1"),
        ("lanes = 2", "lanes = 0x11"),
        ("memory_kib = 256", "memory_kib = 2_097_152"),
        ("256\npasses = 3", "2097152\npasses = 65"),
        ("name_limit = 204", "name_limit = 54"),
        ("[[slot]]", "[[slot]]\nlabel = 'é\\'\nkind = \"\\u0001\"\n'k n'.x = [-2, { n = [] }]\n[[slot]]"),
    ];
    let mut texts: Vec<_> = changes.iter().map(|(old, new)| text.replace(old, new)).collect();
    texts.push(text.clone() + slot);
    texts.push((text.clone() + slot).replace("256\npasses = 3", "2097152\npasses = 33"));
    texts.push(text.clone() + &"[[slot]]\nlabel='a'\nkind='b'\n".repeat(32));
    let forged = without(&PUBLISHED.text, &["checksum"]).replace("generation = 1", "generation = 2");
    let with_key = texts.iter().map(|text| format!("\x01{text}"));
    with_key.chain([format!("\0{forged}")]).map(String::into_bytes).collect()
}

fn age_file() -> Vec<u8> {
    bytes(&PUBLISHED.values["slot"][0]["wrapped_key"]).unwrap()
}

fn check_text(input: Input<'_>) -> Outcome {
    match Header::parse(input.rest()) {
        Ok(header) => {
            assert!(rewritten(&header) == PUBLISHED.values, "changed values pass the checksum");
            "parsed"
        }
        Err(error) => refusal(&error),
    }
}

fn check_fields(mut input: Input<'_>) -> Outcome {
    let with_key = input.choose(&[false, true]);
    // The parser takes a CR for a line end, also where TOML would not.
    let text = String::from_utf8_lossy(input.rest()).replace("\r\n", "\n").replace('\r', "\n");
    let Some(text) = completed(&text, with_key) else { return "not TOML" };
    let header = match Header::parse(text.as_bytes()) {
        Ok(header) => header,
        Err(HeaderError::Damaged(HeaderDamage::Checksum)) => panic!("the checksum is not the specified one"),
        Err(error) => return refusal(&error),
    };
    let values: Table = text.parse().unwrap();
    assert_eq!(rewritten(&header), values);
    let is_authentic = with_key || values == PUBLISHED.values;
    assert_eq!(header.verify(master()).is_ok(), is_authentic);
    assert!(header.verify(other_master()).is_err());
    if work_within_caps(&values) > AFFORDABLE {
        return "costly";
    }
    let outcome = unlock(&header, &values);
    assert!(is_authentic || outcome != "unlocked");
    outcome
}

fn check_age_file(input: Input<'_>) -> Outcome {
    let file = input.rest();
    let text = format!(
        "{}wrapped_key = '{}'",
        without(&PUBLISHED.text, &["mac", "checksum", "wrapped_key"]),
        b64(file)
    );
    let text = completed(&text, true).unwrap();
    let parsed = Header::parse(text.as_bytes());
    assert_eq!(parsed.is_ok(), file.len() <= 2048);
    let outcome = parsed.map_or_else(|error| refusal(&error), |it| unlock(&it, &text.parse().unwrap()));
    assert_eq!(outcome == "unlocked", file == age_file());
    outcome
}

/// The values that `header` writes, which must be ASCII and read back as the same header.
fn rewritten(header: &Header) -> Table {
    let text = header.to_text();
    assert!(text.is_ascii());
    assert_eq!(Header::parse(text.as_bytes()).map(|again| again.to_text()).as_ref(), Ok(&text));
    text.parse().unwrap()
}

/// Checks the limits in `docs/format.md`, and gives the Argon2 work of all slots.
fn work_within_caps(values: &Table) -> i64 {
    let number = |value: &Value| value.as_integer().unwrap();
    assert!(number(&values["format"]) == 1 && number(&values["generation"]) >= 1);
    assert_eq!(bytes(&values["volume_id"]).unwrap().len(), 16);
    let slots = values["slot"].as_array().unwrap();
    assert!((1..=32).contains(&slots.len()));
    let (mut work, mut count) = (0, 0);
    for slot in slots {
        let label = slot["label"].as_str().unwrap();
        assert!((1..=128).contains(&label.len()) && !label.contains(char::is_control));
        let holders = shares::holders_of(slot);
        count += holders.len().max(1);
        for holder in holders.iter().filter(|holder| holder.get("salt").is_some()) {
            let [memory, passes, lanes] = ["memory_kib", "passes", "lanes"].map(|name| number(&holder[name]));
            assert!((1..=256).contains(&passes) && (1..=16).contains(&lanes));
            assert!((8 * lanes..=2 << 20).contains(&memory));
            work += memory * passes;
        }
    }
    assert!(count <= 32);
    assert!(work <= 128 << 20);
    work
}

fn unlock(header: &Header, values: &Table) -> Outcome {
    if let Some(less) = header.least_memory().checked_sub(1) {
        assert!(header.open_slot(&PUBLISHED.passphrase, less).is_err(), "the limit on memory is ignored");
    }
    match header.open_slot(&PUBLISHED.passphrase, u64::MAX).map(|(_, key)| key) {
        Ok(key) => {
            assert_eq!(key.master.fingerprint(), master().fingerprint());
            assert_eq!(values["cipher"], key.cipher.to_string().into());
            assert_eq!(values["name_limit"], key.name_limit.get().into());
            "unlocked"
        }
        Err(UnlockError::NotAuthentic) => "forged",
        Err(UnlockError::WrongPassphrase) => "wrong passphrase",
        Err(UnlockError::OutOfMemory(cause)) => panic!("{cause}"),
    }
}

fn refusal(error: &HeaderError) -> Outcome {
    match error {
        HeaderError::Damaged(HeaderDamage::TooLarge) => "too large",
        HeaderError::Damaged(HeaderDamage::Syntax | HeaderDamage::UnmarkedUtf16) => "syntax",
        HeaderError::Damaged(HeaderDamage::Checksum) => "checksum",
        HeaderError::Damaged(HeaderDamage::Field(_)) => "field",
        HeaderError::NewerFormat(format) => {
            assert!(*format > 1);
            "newer"
        }
        HeaderError::Unsupported(_) => "unsupported",
        HeaderError::OverCap(_) => "over a cap",
    }
}

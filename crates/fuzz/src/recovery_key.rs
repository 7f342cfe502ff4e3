//! Recovery keys: any payload under a fitting checksum, mistyped, and saved among other text.

use bech32::{Bech32, Bech32m, Hrp};
use cryptfs_format::{RecoveryKey, RecoveryKeyError, Typo};

use crate::input::{Edit, Input, field};
use crate::text::{SecretKind, piped, readable_encodings};
use crate::{KEY, Outcome, Target};

pub const TARGET: Target = Target {
    name: "recovery-key",
    max_len: 768,
    seeds,
    quick_runs: 200,
    outcomes: &["key", "key respelt", "mistyped", "newer", "not a key"],
    check,
};

const PREFIX: Hrp = Hrp::parse_unchecked("cryptfs");

fn seeds() -> Vec<Vec<u8>> {
    let mut seeds = Vec::new();
    for settings in [[1, 1, 204], [1, 2, 55], [2, 1, 204], [1, 3, 54]] {
        for edit in Edit::samples().chain([Edit::Insert.at(9, b'-'), Edit::Cut.at(3, 0)]) {
            let payload = field([&settings[..], &KEY].concat());
            let form = vec![seeds.len() as u8 / 6, seeds.len() as u8];
            seeds.push([payload, edit, form, "Zoë's key 上:".into()].concat());
        }
    }
    seeds
}

fn spelt(key: Result<RecoveryKey, RecoveryKeyError>) -> Result<String, RecoveryKeyError> {
    key.map(|key| key.to_text().to_string())
}

fn check(mut input: Input<'_>) -> Outcome {
    let payload = input.field();
    let text = bech32::encode_upper::<Bech32m>(PREFIX, payload).unwrap();
    let expected = match *payload {
        [format @ 2..=255, ..] => Err(RecoveryKeyError::NewerFormat(format)),
        [1, 1 | 2, 55..=204, ref master @ ..] if master.len() == 32 => Ok(text.clone()),
        _ => Err(RecoveryKeyError::Mistyped),
    };
    assert_eq!(spelt(RecoveryKey::parse(&text)), expected);
    let older_checksum = bech32::encode_upper::<Bech32>(PREFIX, payload).unwrap();
    assert_eq!(spelt(RecoveryKey::parse(older_checksum)), Err(RecoveryKeyError::Mistyped));

    let typed = input.edited(text.as_bytes());
    if expected.is_ok() {
        check_saved(&text, input);
        check_typo(&text, &typed);
    }

    match spelt(RecoveryKey::parse(&typed)) {
        Ok(key) => {
            // Case, white space, hyphens and the encoding aside, a key has one spelling.
            let letters: Vec<_> = typed.iter().filter(|byte| byte.is_ascii_alphanumeric()).copied().collect();
            assert!(typed.contains(&0) || letters.eq_ignore_ascii_case(key.as_bytes()));
            let wrong = key.bytes().zip(text.bytes()).filter(|(a, b)| a != b).count();
            assert!(key.len() == 70 && !(1..=4).contains(&wrong), "a slip passes the checksum");
            if typed == text.as_bytes() { "key" } else { "key respelt" }
        }
        Err(RecoveryKeyError::Mistyped) => "mistyped",
        Err(RecoveryKeyError::NewerFormat(_)) => "newer",
        Err(RecoveryKeyError::NotARecoveryKey | RecoveryKeyError::UnmarkedUtf16) => "not a key",
    }
}

/// One or two wrong characters are blamed on their own groups, and on no other.
fn check_typo(key: &str, typed: &[u8]) {
    let typo = RecoveryKey::typo_in(typed);
    let places =
        (0..key.len()).filter(|&at| typed.get(at).map(u8::to_ascii_uppercase) != Some(key.as_bytes()[at]));
    if let Some(Typo::Wrong(groups)) = typo
        && typed.len() == key.len()
        && places.clone().count() <= 2
    {
        assert_eq!(groups, places.map(|at| at / 8 + 1).collect());
    }
}

/// The key is found however it was saved.
fn check_saved(key: &str, mut input: Input<'_>) {
    let (is_wrapped, form) = (input.choose(&[false, true]), input.byte());
    // Without the digit of `CRYPTFS1`, a note holds no second key.
    let note = String::from_utf8_lossy(input.rest()).replace('1', "");
    let saved = if is_wrapped {
        format!("#{note}\n{}\n{}\n{note}", &key[..35], key[35..].to_lowercase())
    } else {
        format!("#{note}\r\n\n    {key}\r\n{note}")
    };
    let file = &readable_encodings(&saved)[usize::from(form % 4)];
    let found = RecoveryKey::find(&piped([SecretKind::RecoveryKey], file)[0]);
    assert_eq!(spelt(found).as_deref(), Ok(key));
}

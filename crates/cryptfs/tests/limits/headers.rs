//! Headers that would take too much memory to read or to unlock.

use std::fs;
use std::os::unix::fs::symlink;

use serde_json::{Value, json};
use test_support::{Outcome, Run, Shell, as_root};

use crate::{SMALL, inflate, limited};

const HEADER: &str = "lower/cryptfs.toml";

#[track_caller]
fn assert_refused(shell: &Shell, words: &str) {
    Outcome::of(&mut limited(shell, SMALL, "mount lower view")).fails(1, &[words]);
}

/// What the checksum covers, as `docs/format.md` specifies it.
fn covered(value: &Value) -> Vec<u8> {
    let head = |kind: u8, number: usize| [&[kind][..], &(number as u64).to_le_bytes()].concat();
    match value {
        Value::String(text) => [head(b's', text.len()), text.clone().into()].concat(),
        Value::Array(items) => [head(b'a', items.len()), items.iter().flat_map(covered).collect()].concat(),
        Value::Object(fields) => fields.iter().fold(head(b't', fields.len()), |front, (name, value)| {
            [front, covered(&json!(name)), covered(value)].concat()
        }),
        number => head(b'i', number.as_u64().unwrap() as usize),
    }
}

/// Writes an undamaged header whose slots have this cost, as anyone can without the key.
fn forge(shell: &Shell, slots: usize, [memory_kib, passes, lanes]: [u32; 3]) {
    let zeros = |bytes: usize| "A".repeat((bytes * 4).div_ceil(3));
    let slot = json!({
        "label": "a", "kind": "passphrase", "memory_kib": memory_kib, "passes": passes, "lanes": lanes,
        "salt": zeros(16), "recipient": "", "wrapped_key": "",
    });
    let mut header = json!({
        "format": 1, "volume_id": zeros(16), "generation": 1, "cipher": "aegis-256", "name_limit": 204,
        "mac": zeros(32), "slot": vec![slot; slots],
    });
    shell.write("covered", covered(&header));
    let digest = "sha256sum covered | cut -c -64 | tr a-f A-F | basenc -d --base16 | basenc --base64url";
    header["checksum"] = shell.program("sh -c").arg(digest).succeeds()[..43].into();
    let line = |(name, value): (_, &Value)| format!("{name} = {}\n", value.to_string().replace(':', "="));
    shell.write(HEADER, header.as_object().unwrap().iter().map(line).collect::<String>());
}

#[test]
fn a_huge_or_endless_header_is_not_read() {
    as_root(|shell| {
        shell.write(HEADER, "format = 1\n");
        inflate(shell, HEADER);
        assert_refused(shell, "it is too large");

        fs::remove_file(shell.path(HEADER)).unwrap();
        symlink("/dev/zero", shell.path(HEADER)).unwrap();
        assert_refused(shell, "not a regular file");
    });
}

#[test]
fn deep_or_countless_values_are_refused() {
    as_root(|shell| {
        let nested = |open: &str, close: &str, depth| open.repeat(depth) + "1" + &close.repeat(depth);
        // The parser limits brackets and dotted keys, but each on its own.
        let dotted = format!("{{{}a=", "a.".repeat(60));
        for (value, words) in [
            (nested("[", "]", 4000), "does not parse"),
            (nested("{a=", "}", 2000), "does not parse"),
            (nested(&dotted, "}", 60), "too large"),
            (nested("[", "]", 100_000), "too large"),
            (format!("[{}]", format!("{dotted}1}},").repeat(2000)), "too large"),
        ] {
            // The line with the format's number is also read on its own.
            for name in ["slot", "format"] {
                shell.write(HEADER, format!("{name} = {value}\n"));
                assert_refused(shell, words);
            }
        }
    });
}

#[test]
fn a_cost_past_any_cap_is_refused_and_one_at_the_cap_lacks_only_memory() {
    as_root(|shell| {
        const GIB: u32 = 1 << 20;
        for (within, past, cap) in [
            ((1, [2 * GIB, 1, 1]), (1, [2 * GIB + 1, 1, 1]), "Argon2 memory"),
            ((1, [GIB / 4, 256, 1]), (1, [GIB / 4, 257, 1]), "Argon2 passes"),
            ((1, [GIB, 1, 16]), (1, [GIB, 1, 17]), "Argon2 lanes"),
            ((1, [GIB, 128, 1]), (1, [GIB, 129, 1]), "total Argon2 work"),
            ((4, [GIB, 32, 1]), (5, [GIB, 32, 1]), "total Argon2 work"),
            ((32, [GIB, 1, 1]), (33, [GIB, 1, 1]), "slots"),
        ] {
            forge(shell, within.0, within.1);
            assert_refused(shell, &format!("needs {} MiB", within.1[0] >> 10));
            forge(shell, past.0, past.1);
            assert_refused(shell, &format!("exceeds the limit on {cap}"));
        }
    });
}

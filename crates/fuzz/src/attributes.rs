//! Stored extended attributes.

use cryptfs_format::NotAuthentic;
use cryptfs_format::attribute::AttributeCipher;

use crate::input::{Edit, Input, field};
use crate::{Outcome, Target};

pub const TARGET: Target = Target {
    name: "attributes",
    max_len: 1400,
    seeds,
    quick_runs: 1000,
    outcomes: &["opened", "name only", "refused"],
    check,
};

fn seeds() -> Vec<Vec<u8>> {
    let mut seeds = Vec::new();
    for name in [field("tag"), field([b'n'; 255])] {
        let front = [name, field("other"), field("value"), vec![9; 16]].concat();
        for edit in Edit::samples() {
            seeds
                .extend([[&front[..], &edit, &field("")].concat(), [&front[..], &field(""), &edit].concat()]);
        }
    }
    seeds
}

/// The kernel passes no name that is empty or holds a NUL.
fn name_from(bytes: &[u8]) -> Vec<u8> {
    if bytes.is_empty() { b"a".into() } else { bytes.iter().map(|&byte| byte.max(1)).collect() }
}

fn check(mut input: Input<'_>) -> Outcome {
    let cipher = AttributeCipher::new(&input.key());
    let (name, other, value) = (name_from(input.field()), name_from(input.field()), input.field());
    let stored_name = cipher.stored_name(&name).into_bytes();
    let stored = cipher.seal(&name, value, input.array());
    assert_eq!(stored_name.len(), 22);

    let name_part = ..1 + name.len().next_multiple_of(16);
    if other != name {
        assert_eq!(cipher.open_value(&other, &stored), Err(NotAuthentic));
        let mut grafted = cipher.seal(&other, b"", [0; 16]);
        grafted.splice(1 + other.len().next_multiple_of(16).., stored[name_part.end..].iter().copied());
        assert_eq!(cipher.open_value(&other, &grafted), Err(NotAuthentic), "a value moves to another name");
    }

    let (changed_name, changed) = (input.edited(&stored_name), input.edited(&stored));
    assert_eq!(cipher.open_value(&name, &changed).ok().as_deref(), (changed == stored).then_some(value));
    // An attribute whose value alone is damaged keeps its name, so that it can be removed.
    let keeps_name = changed_name == stored_name && changed.starts_with(&stored[name_part]);
    assert_eq!(cipher.open_name(&changed_name, &changed).ok(), keeps_name.then_some(name));
    match (keeps_name, changed == stored) {
        (true, true) => "opened",
        (true, false) => "name only",
        (false, _) => "refused",
    }
}

//! A master key among other text.

use cryptfs_format::MasterKey;
use cryptfs_format::gocryptfs::{MasterKeyError, parse_master_key};

use crate::input::{Input, field};
use crate::{Outcome, Target};

pub const TARGET: Target = Target {
    name: "gocryptfs-master-key",
    max_len: 600,
    seeds,
    quick_runs: 300,
    outcomes: &["found", "one of several"],
    check,
};

fn seeds() -> Vec<Vec<u8>> {
    let around = ["", "Your master key is:\r\n", "\x1b[2m", "deadbeef-", &"0123abcd-".repeat(8)];
    around
        .iter()
        .flat_map(|before| around.map(|after| [&[7; 32], &field(before)[..], after.as_bytes()].concat()))
        .collect()
}

fn check(mut input: Input<'_>) -> Outcome {
    let (bytes, before, after) = (input.array(), input.field(), input.rest());
    let groups: Vec<_> =
        bytes.as_chunks().0.iter().map(|&group| format!("{:08x}", u32::from_be_bytes(group))).collect();
    let printed = format!("key: \x1b[2m{}-\n    {}\x1b[0m.", groups[..4].join("-"), groups[4..].join("-"));
    // A text's first bytes tell its encoding, so they are fixed.
    let saved = [b"so", before, printed.as_bytes(), after].concat();
    match parse_master_key(&saved) {
        Ok(key) => {
            assert_eq!(key.fingerprint(), MasterKey::from_bytes(&bytes).fingerprint());
            // Any other text must at least not panic.
            let _ = parse_master_key(after);
            "found"
        }
        Err(error) => {
            assert_eq!(error, MasterKeyError::Several);
            "one of several"
        }
    }
}

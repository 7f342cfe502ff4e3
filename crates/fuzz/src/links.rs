//! Stored link targets.

use cryptfs_format::NotAuthentic;
use cryptfs_format::link::{self, LinkCipher};

use crate::input::{Edit, Input};
use crate::{Outcome, Target, other_master};

pub const TARGET: Target =
    Target { name: "links", max_len: 4096, seeds, quick_runs: 1000, outcomes: &["opened", "refused"], check };

fn seeds() -> Vec<Vec<u8>> {
    // One for each number of unused bits in the last character.
    let targets: [&[u8]; 3] = [b"a", b"/\xff", b"../"];
    Edit::samples().flat_map(|edit| targets.map(|target| [&[9; 16], &edit[..], target].concat())).collect()
}

fn check(mut input: Input<'_>) -> Outcome {
    let cipher = LinkCipher::new(&input.key());
    let (nonce, mut edits) = (input.array(), input.clone());
    input.field();
    let target = input.rest();
    assert_eq!(cipher.open(target), Err(NotAuthentic));

    let stored = cipher.seal(target, nonce).into_bytes();
    assert_eq!(link::clear_len(stored.len() as u64), target.len() as u64);
    assert_eq!(stored.len() <= 4095, target.len() <= 3039);
    assert_eq!(LinkCipher::new(&other_master()).open(&stored), Err(NotAuthentic));

    let changed = edits.edited(&stored);
    assert_eq!(cipher.open(&changed).ok().as_deref(), (changed == stored).then_some(target));
    if changed == stored { "opened" } else { "refused" }
}

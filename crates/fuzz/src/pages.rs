//! Single pages, and stored sizes.

use cryptfs_format::page::{self, FileId, PAGE_LEN, PAYLOAD, PageCipher, PageLabel};
use cryptfs_format::size::{MAX_CLEAR_SIZE, PageIndex, Stored};
use cryptfs_format::{Cipher, NotAuthentic};

use crate::input::{Edit, Input, field};
use crate::{Outcome, Target};

pub const PAGES: Target = Target {
    name: "pages",
    max_len: 600,
    seeds: page_seeds,
    quick_runs: 500,
    outcomes: &["opened", "refused"],
    check: check_page,
};

pub const SIZES: Target = Target {
    name: "sizes",
    max_len: 8,
    seeds: || [0, 9, 4048, 4096, 8144, 8191, MAX_CLEAR_SIZE, u64::MAX].map(|n| n.to_le_bytes().into()).into(),
    quick_runs: 5000,
    outcomes: &["as written", "left by a crash", "damaged"],
    check: check_size,
};

fn page_seeds() -> Vec<Vec<u8>> {
    let edits = Edit::samples().chain([0, 30, 32, 4079, 4095].map(|at| Edit::Flip.at(at, 0x80)));
    let seed = |cipher, edit: &[u8]| [&[cipher; 2][..], &[3; 48], &field("clear"), edit].concat();
    edits.flat_map(|edit| [seed(0, &edit), seed(1, &edit)]).collect()
}

fn check_page(mut input: Input<'_>) -> Outcome {
    let key = input.key();
    let ciphers = [input.choose(&Cipher::ALL), input.choose(&Cipher::ALL)];
    let indexes = [PageIndex(input.u64()), PageIndex(input.u64())];
    let (label, salt) = (PageLabel { file: FileId(input.array()), end_mark: input.u16() }, input.array());
    let (mut clear, text) = ([0; PAGE_LEN], input.field());
    clear[PAYLOAD][..text.len()].copy_from_slice(text);

    let mut sealed = clear;
    PageCipher::new(&key, ciphers[0]).seal(&mut sealed, indexes[0], label, salt);
    assert!(!page::is_hole(&sealed));
    let mut changed = input.edited(&sealed);
    changed.resize(PAGE_LEN, 0);
    let mut changed = changed.try_into().unwrap();
    let is_same = changed == sealed && ciphers[0] == ciphers[1] && indexes[0] == indexes[1];

    let opened = PageCipher::new(&key, ciphers[1]).open(&mut changed, indexes[1]);
    assert_eq!(opened, if is_same { Ok(label) } else { Err(NotAuthentic) });
    assert!(!is_same || changed[PAYLOAD] == clear[PAYLOAD]);
    if is_same { "opened" } else { "refused" }
}

fn check_size(mut input: Input<'_>) -> Outcome {
    let size = input.u64();
    if size <= MAX_CLEAR_SIZE {
        let (stored, pages) = (Stored::size_for(size), PageIndex::after(size));
        assert!(i64::try_from(stored.0).is_ok());
        assert_eq!((stored.clear_size(), stored.page()), (Some(size), pages));
        let last = pages.previous();
        assert_eq!(last.clear_start() + u64::from(last.end_mark(size)), size);
    }

    let stored = Stored(size);
    let Some(clear) = stored.clear_size() else {
        assert!((1..4096).contains(&size));
        return "damaged";
    };
    assert_eq!(PageIndex::after(clear), stored.page(), "the size takes in a page that is not stored whole");
    if (1..=4048).contains(&(size % 4096)) || size == 0 {
        assert_eq!(Stored::size_for(clear), stored);
        "as written"
    } else {
        assert_eq!(clear, size / 4096 * 4048);
        "left by a crash"
    }
}

use proptest::prelude::*;

use super::{master, other_master, seeded};
use crate::page::{FileId, PAGE_LEN, PAYLOAD, Page, PageCipher, PageLabel, is_hole};
use crate::size::PageIndex;
use crate::{Cipher, NotAuthentic};

const LABEL: PageLabel = PageLabel { file: FileId([7; 16]), end_mark: 100 };
const INDEX: PageIndex = PageIndex(5);

fn sealed(cipher: Cipher, salt: u8) -> Page {
    let mut page = [b'x'; PAGE_LEN];
    PageCipher::new(&master(), cipher).seal(&mut page, INDEX, LABEL, [salt; 14]);
    page
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_page_opens_to_what_was_sealed(fill: [u8; 31], index: u64, id: [u8; 16], end_mark in 0..=4048u16, salt: [u8; 14]) {
        let clear: Page = std::array::from_fn(|at| fill[at % fill.len()]);
        let label = PageLabel { file: FileId(id), end_mark };
        for cipher in Cipher::ALL.map(|cipher| PageCipher::new(&master(), cipher)) {
            let mut page = clear;
            cipher.seal(&mut page, PageIndex(index), label, salt);
            prop_assert_ne!(&page[PAYLOAD], &clear[PAYLOAD]);
            prop_assert_eq!(cipher.open(&mut page, PageIndex(index)), Ok(label));
            prop_assert_eq!(&page[PAYLOAD], &clear[PAYLOAD]);
        }
    }
}

#[test]
fn every_byte_of_a_page_is_authenticated() {
    for kind in Cipher::ALL {
        let (cipher, page) = (PageCipher::new(&master(), kind), sealed(kind, 1));
        for at in 0..PAGE_LEN {
            let mut changed = page;
            changed[at] ^= 1 << (at % 8);
            assert_eq!(cipher.open(&mut changed, INDEX), Err(NotAuthentic), "{kind:?}, byte {at}");
            assert_ne!(changed[PAYLOAD][2000..2032], [b'x'; 32], "clear bytes of a refused page");
        }
    }
}

#[test]
fn a_page_opens_only_in_its_place_with_its_key_and_cipher() {
    let [aegis, xchacha] = Cipher::ALL;
    for (kind, other_kind) in [(aegis, xchacha), (xchacha, aegis)] {
        let open = |master, cipher, index| PageCipher::new(&master, cipher).open(&mut sealed(kind, 1), index);
        assert_eq!(open(master(), kind, INDEX), Ok(LABEL));
        assert_eq!(open(other_master(), kind, INDEX), Err(NotAuthentic));
        assert_eq!(open(master(), other_kind, INDEX), Err(NotAuthentic));
        for bit in 0..64 {
            assert_eq!(open(master(), kind, PageIndex(INDEX.0 ^ (1 << bit))), Err(NotAuthentic));
        }
    }
}

#[test]
fn a_new_salt_gives_new_ciphertext() {
    for kind in Cipher::ALL {
        assert_ne!(sealed(kind, 1)[PAYLOAD][..16], sealed(kind, 2)[PAYLOAD][..16]);
    }
}

#[test]
fn only_a_page_of_zeros_is_a_hole_and_it_never_authenticates() {
    assert!(is_hole(&[0; PAGE_LEN]));
    for at in [0, 32, PAGE_LEN - 1] {
        let mut page = [0; PAGE_LEN];
        page[at] = 1;
        assert!(!is_hole(&page));
    }
    for kind in Cipher::ALL {
        assert_eq!(PageCipher::new(&master(), kind).open(&mut [0; PAGE_LEN], INDEX), Err(NotAuthentic));
    }
}

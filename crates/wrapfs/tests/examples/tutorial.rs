//! The tutorial's code is that of the examples, which are compiled.

const TUTORIAL: &str = include_str!("../../TUTORIAL.md");
const ROT13: &str = include_str!("../../examples/rot13.rs");
const STAMP: &str = include_str!("../../examples/stamp.rs");

fn code(text: &str) -> impl Iterator<Item = &str> {
    text.lines().filter(|line| !line.is_empty() && !line.starts_with("//!"))
}

fn blocks() -> impl Iterator<Item = &'static str> {
    TUTORIAL.split("```rust\n").skip(1).map(|rest| rest.split_once("```").unwrap().0)
}

fn is_from(block: &str, example: &str) -> bool {
    let mut rest = code(example);
    code(block).all(|line| rest.any(|other| other == line))
}

#[test]
fn each_block_is_from_an_example() {
    for block in blocks() {
        assert!(is_from(block, ROT13) || is_from(block, STAMP), "no example has:\n{block}");
    }
}

#[test]
fn the_blocks_add_up_to_the_examples() {
    let mut shown: Vec<_> = blocks().flat_map(code).collect();
    let mut compiled: Vec<_> = code(ROT13).chain(code(STAMP)).collect();
    shown.sort_unstable();
    compiled.sort_unstable();
    assert_eq!(shown, compiled);
}

#[test]
fn rot13_has_under_100_lines() {
    assert!(ROT13.lines().count() < 100);
}

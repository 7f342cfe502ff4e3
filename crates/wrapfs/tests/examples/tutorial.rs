//! The tutorial's code is that of the examples, which are compiled.

const TUTORIAL: &str = include_str!("../../TUTORIAL.md");
const ROT13: &str = include_str!("../../examples/rot13.rs");
const EXAMPLES: [&str; 3] =
    [ROT13, include_str!("../../examples/stamp.rs"), include_str!("../../examples/short_names.rs")];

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
        assert!(EXAMPLES.iter().any(|example| is_from(block, example)), "no example has:\n{block}");
    }
}

#[test]
fn the_blocks_add_up_to_the_examples() {
    let mut shown: Vec<_> = blocks().flat_map(code).collect();
    let mut compiled: Vec<_> = EXAMPLES.into_iter().flat_map(code).collect();
    shown.sort_unstable();
    compiled.sort_unstable();
    let difference = shown.iter().zip(&compiled).find(|(shown, compiled)| shown != compiled);
    assert_eq!((difference, shown.len()), (None, compiled.len()));
}

#[test]
fn rot13_has_under_100_lines() {
    assert!(ROT13.lines().count() < 100);
}

//! Every block of commands is run by a scene, or is exempt for a reason.

use super::markdown::{Block, pages};
use super::{first_steps, recipes, reference};

/// Pages of which no block is run here, and why.
const EXEMPT_PAGES: &[(&str, &str)] = &[
    (
        "docs/install.md",
        "It builds and installs packages. The package's tests and scripts/release-check run it.",
    ),
    ("docs/benchmark.md", "These are benchmarks."),
    ("docs/testing.md", "It builds and runs the tests."),
    ("docs/xfstests.md", "These are settings for an outside suite."),
    ("crates/wrapfs/TUTORIAL.md", "It builds the examples, which the tests of wrapfs run."),
];

/// Blocks that are not run: the page, words that the block holds, and why.
const EXEMPT_BLOCKS: &[(&str, &str, &str)] = &[
    ("docs/format.md", "rescue/read_volume.py", "It downloads packages. The reader's own tests run it."),
    ("README.md", "scripts/quickstart", "It builds the program and runs the tests."),
    (
        "docs/fstab-and-systemd.md",
        "systemctl --user",
        "It needs a booted systemd. units.rs runs the unit's commands.",
    ),
];

pub fn is_exempt(block: &Block) -> bool {
    EXEMPT_PAGES.iter().any(|(page, _)| block.is_in(page))
        || EXEMPT_BLOCKS.iter().any(|(page, words, _)| block.is_in(page) && block.text.contains(words))
}

fn shell_blocks() -> Vec<Block> {
    pages().into_iter().flat_map(|page| page.blocks).filter(Block::is_shell).collect()
}

#[test]
fn every_block_is_run_or_exempt() {
    let parts = [first_steps::PARTS, recipes::PARTS, reference::PARTS].concat();
    let mut blocks = shell_blocks();
    blocks.retain(|block| !is_exempt(block) && !parts.iter().any(|part| block.is_in(part)));
    let places: Vec<_> =
        blocks.iter().map(|it| format!("{}:{} (#{})", it.page, it.line, it.section)).collect();
    assert!(places.is_empty(), "give each a scene, or exempt it in {}: {places:#?}", file!());
}

#[test]
fn every_exemption_of_a_block_fits_one() {
    let blocks = shell_blocks();
    for (page, words, _) in EXEMPT_BLOCKS {
        let count = blocks.iter().filter(|block| block.is_in(page) && block.text.contains(words)).count();
        assert_eq!(count, 1, "the blocks of {page} that hold `{words}`");
    }
}

#[test]
fn getting_started_and_the_recipes_are_run_in_full() {
    let is_guide = |block: &Block| block.is_in("docs/getting-started.md") || block.is_in("docs/recipes.md");
    assert!(!shell_blocks().iter().any(|block| is_guide(block) && is_exempt(block)));
}

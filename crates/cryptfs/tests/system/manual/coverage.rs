//! Every block of commands is run by a scene, or is exempt for a reason.

use super::markdown::{Block, pages};
use super::{first_steps, recipes, reference};

const IN_THE_GUEST: &str =
    "It needs sudo or sshd. A part in tests/debian runs it, from the installed manual.";

/// Pages of which no block is run here, and why.
const EXEMPT_PAGES: &[(&str, &str)] = &[
    (
        "docs/install.md",
        "It builds and installs packages. The package's tests and scripts/release-check run it.",
    ),
    ("docs/browser.md", "It builds the page, or needs the package. scripts/release-check does both."),
    ("docs/login.md", IN_THE_GUEST),
    ("docs/debian-guest.md", "It boots a guest."),
    ("docs/benchmark.md", "These are benchmarks."),
    ("docs/testing.md", "It builds and runs the tests."),
    ("docs/xfstests.md", "These are settings for an outside suite."),
    ("crates/wrapfs/TUTORIAL.md", "It builds the examples, which the tests of wrapfs run."),
];

/// Blocks that are not run: the page, words that the block holds, and why.
const EXEMPT_BLOCKS: &[(&str, &str, &str)] = &[
    ("docs/format.md", "rescue/read_volume.py", "It downloads packages. The reader's own tests run it."),
    ("docs/access.md", "sudo tar", IN_THE_GUEST),
    ("docs/fstab-and-systemd.md", "sudo systemctl", IN_THE_GUEST),
    ("docs/recipes.md", "sudo pam-auth-update", IN_THE_GUEST),
    ("docs/recipes.md", "ann$ mkdir ~/team", IN_THE_GUEST),
    ("docs/recipes.md", "cryptfs rekey ~/team", IN_THE_GUEST),
    ("README.md", "scripts/quickstart", "It builds the program and runs the tests."),
    (
        "docs/fstab-and-systemd.md",
        "systemctl --user",
        "It needs a booted systemd. tests/debian/parts/user-unit.sh starts the unit.",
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
    let is_guide = |page: &str| ["docs/getting-started.md", "docs/recipes.md"].contains(&page);
    assert!(!EXEMPT_PAGES.iter().any(|(page, _)| is_guide(page)));
    assert!(EXEMPT_BLOCKS.iter().all(|(page, _, why)| !is_guide(page) || *why == IN_THE_GUEST));
}

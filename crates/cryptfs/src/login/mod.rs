//! What `pam_cryptfs` has this program do.

use crate::error::Result;

/// The hidden command's arguments.
#[derive(clap::Subcommand)]
pub enum Step {}

/// Takes one step of a login.
pub fn run(step: Step) -> Result<()> {
    match step {}
}

//! The arguments of the hidden command `cryptfs login`, with which the PAM module calls this program.
//!
//! A module that was loaded before an upgrade still passes these, so they must not change.

use clap::{Args, ValueEnum};

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum LoginStep {
    /// Somebody has typed a password: unlock the views of a user who is logged in
    Unlock,
    /// A session opens: mount or join the user's volumes
    Open,
    /// A session that is no login opens: hand over the user's namespace
    Enter,
    /// A session closes
    Close,
    /// The password has changed
    Change,
    /// Succeed if the user has a list of volumes
    Listed,
}

/// What the module says about one call.
#[derive(Args)]
pub struct PamCall {
    pub step: LoginStep,
    #[arg(long)]
    pub user: String,
    /// The process that stands for the login
    #[arg(long, default_value_t)]
    pub login: i32,
    /// How long the module waits
    #[arg(long, default_value_t)]
    pub seconds: u32,
    #[arg(long)]
    pub private: bool,
    /// Set for the second process
    #[arg(long)]
    pub worker: bool,
}

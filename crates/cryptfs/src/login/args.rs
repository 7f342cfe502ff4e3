//! The arguments of the hidden command `cryptfs login`, with which the PAM module calls this program.

use clap::{Args, Subcommand};

/// A module that was loaded before an upgrade still passes these, so they must not change.
#[derive(Subcommand)]
pub enum LoginStep {
    /// Somebody has typed a password: unlock the views of a user who is logged in
    Unlock(PamCall),
    /// A session opens: mount or join the user's volumes
    Open(PamCall),
    /// A session that is no login opens: hand over the user's namespace
    Enter(PamCall),
    /// A session closes
    Close(PamCall),
    /// The password has changed
    Change(PamCall),
    /// Succeed if the user has a list of volumes
    Listed {
        #[arg(long)]
        user: String,
    },
}

/// What the module says about one call.
#[derive(Args)]
pub struct PamCall {
    #[arg(long)]
    pub user: String,
    /// The process that stands for the login
    #[arg(long)]
    pub login: i32,
    /// How long the module waits
    #[arg(long)]
    pub seconds: u32,
    #[arg(long)]
    pub private: bool,
    /// Set for the second process
    #[arg(long)]
    pub worker: bool,
}

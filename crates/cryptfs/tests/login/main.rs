//! `pam_cryptfs` under pamtester, `su` and `passwd`, beside the real `pam_unix`.

mod failures;
mod homes;
mod hosts;
mod lists;
mod machine;
mod outcome;
mod passwords;
mod private;
mod sessions;
mod terminal;
mod trust;
mod wire;

//! The words for what the other crates and the daemon refuse.

pub mod daemon;
pub mod gocryptfs;
pub mod slots;
pub mod strays;
pub mod volume;

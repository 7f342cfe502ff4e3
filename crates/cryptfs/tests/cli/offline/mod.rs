//! The commands that need no mount.

mod copying;
mod interrupted;
mod migration;
mod moves;
mod reading;
mod refusals;
mod rekey;
pub mod sample;

//! The commands that need no mount.

mod adoption;
mod copying;
mod failures;
mod interrupted;
mod locating;
mod migration;
mod moves;
mod reading;
mod refusals;
mod rekey;
pub mod sample;
mod strays;
mod unfinished;

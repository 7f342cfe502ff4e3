//! The commands that need no mount.

mod adoption;
mod copying;
mod failures;
mod interrupted;
mod locating;
mod migration;
mod mirror;
mod moves;
mod permissions;
mod reading;
mod refusals;
mod rekey;
mod removal;
pub mod sample;
mod start;
mod strays;
pub mod undo;
mod unfinished;

//! `cryptfs check` and `cryptfs check --repair`.

mod command;
mod contents;
pub mod fixture;
mod headers;
mod interrupted;
mod names;
mod notes;
mod random;
mod storage;
mod trees;

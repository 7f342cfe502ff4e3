//! `cryptfs check` and `cryptfs check --repair`.

mod command;
mod contents;
mod headers;
mod interrupted;
pub mod lab;
mod names;
mod random;
mod storage;
mod trees;

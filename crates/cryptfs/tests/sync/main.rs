//! Volumes under sync tools and backups. `docs/sync.md` says what must hold.

#[allow(dead_code)]
#[macro_use]
#[path = "../mount/common.rs"]
mod common;
mod machine;
#[allow(dead_code)]
#[path = "../mount/mapping.rs"]
mod mapping;
mod namings;
#[allow(dead_code)]
#[path = "../storage/odd/mod.rs"]
mod odd;
mod terminal;

mod backup;
mod conflicts;
mod copiers;
mod headers;
mod lookalikes;
mod merging;
mod open_files;
mod removed_slots;
mod rewritten;
mod syncthing;

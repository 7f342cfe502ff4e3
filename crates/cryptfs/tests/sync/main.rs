//! Volumes under sync tools and backups. `docs/sync.md` says what must hold.

mod conflict_names;
mod machine;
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

//! The names that sync tools give to conflict copies.

use std::path::{Path, PathBuf};

#[derive(Clone, Copy, Debug)]
pub enum ConflictNaming {
    BeforeExtension(&'static str),
    AtEnd(&'static str),
}

use ConflictNaming::*;

pub const SYNCTHING: ConflictNaming = BeforeExtension(".sync-conflict-20260102-030405-ABCDEFG");

pub const ALL: [ConflictNaming; 13] = [
    SYNCTHING,
    // Dropbox
    BeforeExtension(" (Ann Lee's conflicted copy 2026-01-02)"),
    // Nextcloud
    BeforeExtension(" (conflicted copy 2026-01-02 030405)"),
    // OneDrive, and its client for Linux
    BeforeExtension("-LAPTOP"),
    BeforeExtension("-laptop-safeBackup-0001"),
    // Google Drive
    BeforeExtension(" (1)"),
    BeforeExtension("[Conflict]"),
    // rclone bisync: before 1.66, since, and with --suffix-keep-extension
    AtEnd("..path1"),
    AtEnd("..path2"),
    AtEnd(".conflict1"),
    AtEnd(".conflict2"),
    BeforeExtension(".conflict3"),
    BeforeExtension(".conflict4"),
];

impl ConflictNaming {
    pub fn of(self, path: &Path) -> PathBuf {
        let name = path.file_name().unwrap().to_str().unwrap();
        let (at, added) = match self {
            BeforeExtension(added) => (name.rfind('.').unwrap_or(name.len()), added),
            AtEnd(added) => (name.len(), added),
        };
        path.with_file_name([&name[..at], added, &name[at..]].concat())
    }
}

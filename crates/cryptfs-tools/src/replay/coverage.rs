//! What the intent logs say that a crash may have done to a file.

use cryptfs_format::intent::ChangeScope;
use cryptfs_format::page::FileId;
use cryptfs_volume::intent::{DeadLog, HEARTBEAT};
use lowerfs::Status;

/// What was written this many seconds before a crash is on the disk. The kernel's default for writeback is 30.
const WRITEBACK: i64 = 600;
/// A change can come this many seconds after the last heartbeat that reached the disk.
const OVERRUN: i64 = 3 * HEARTBEAT.as_secs() as i64;

#[derive(Clone, Copy)]
pub(super) struct LogCoverage {
    /// Whether a log names the file. Otherwise only its ctime suggests that the mount changed it.
    pub(super) is_named: bool,
    /// If the file shrinks, what lies past the size may have been cut off on purpose, and last pages of
    /// zeros may be holes that were synced.
    pub(super) scope: ChangeScope,
    /// Whether pages before the last may have been on their way to the disk.
    pub(super) may_lack_pages: bool,
}

impl LogCoverage {
    /// `None` if no log covers the file. `id` is `None` for a file with no authentic page.
    pub(super) fn of(logs: &[DeadLog], id: Option<FileId>, status: &Status) -> Option<Self> {
        logs.iter().filter_map(|log| Self::by(log, id, ctime(status))).reduce(|one, other| Self {
            is_named: one.is_named || other.is_named,
            scope: one.scope.union(other.scope),
            may_lack_pages: one.may_lack_pages || other.may_lack_pages,
        })
    }

    fn by(log: &DeadLog, id: Option<FileId>, ctime: (i64, u32)) -> Option<Self> {
        let intents = &log.intents;
        let is_new = ctime >= intents.began;
        let is_recent = is_new && ctime.0 >= log.last_seen - WRITEBACK;
        let is_in_time = ctime.0 <= log.last_seen + OVERRUN;
        let scope = id.and_then(|id| intents.scope(id));
        let is_listed = id.is_some_and(|id| intents.files.contains_key(&id));
        let is_covered =
            scope.is_some() || (is_in_time && if id.is_some() { intents.has_overflowed } else { is_new });
        is_covered.then_some(Self {
            is_named: scope.is_some(),
            scope: if intents.has_overflowed && is_new {
                ChangeScope::ANY
            } else {
                scope.unwrap_or(ChangeScope::WRITE)
            },
            may_lack_pages: is_listed || is_recent,
        })
    }
}

/// Whether a file must be opened to tell if `log` covers it.
///
/// A page can reach the disk before its inode does. The file then has its old ctime, and its old size.
pub(super) fn may_cover(log: &DeadLog, status: &Status) -> bool {
    let intents = &log.intents;
    ctime(status) >= intents.began || intents.has_overflowed || intents.sizes.contains(&status.size)
}

fn ctime(status: &Status) -> (i64, u32) {
    (status.changed.tv_sec, status.changed.tv_nsec as u32)
}

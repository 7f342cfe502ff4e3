//! Reports the entries that appear in a folder or are rewritten there.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::time::Duration;

use lowerfs::paths::proc_path;
use lowerfs::{Dir, StoredName};
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};

use super::is_ready_within;

/// An inotify instance. It does not learn of other machines' changes.
pub struct Inotify(OwnedFd);

impl Inotify {
    /// Watches these folders, and not their subfolders.
    pub fn watch<'a>(dirs: impl IntoIterator<Item = &'a Dir>) -> io::Result<Self> {
        let queue = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
        for dir in dirs {
            // inotify takes only paths. This one leads to the open folder, even beneath a view.
            inotify::add_watch(
                &queue,
                proc_path(dir),
                WatchFlags::CREATE | WatchFlags::MOVED_TO | WatchFlags::CLOSE_WRITE,
            )?;
        }
        Ok(Self(queue))
    }

    /// Waits for an event, but no longer than `time`. Gives the name of each, and `None` where the queue overflowed.
    pub fn wait(&self, time: Option<Duration>) -> Vec<Option<StoredName>> {
        is_ready_within(&self.0, time);
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let (mut reader, mut names) = (inotify::Reader::new(&self.0, &mut buffer), Vec::new());
        while let Ok(event) = reader.next() {
            names.push(event.file_name().and_then(|name| StoredName::new(name.to_bytes()).ok()));
        }
        names
    }
}

//! Hearing of the entries that arrive in a folder.

use std::ffi::{OsStr, OsString};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use lowerfs::Dir;
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};

use crate::os::is_ready_within;

/// Tells of what this machine makes, rewrites or moves in. Other machines' changes go unheard.
pub struct Arrivals(OwnedFd);

impl Arrivals {
    /// Watches these folders, and not their subfolders.
    pub fn watch<'a>(folders: impl IntoIterator<Item = &'a Dir>) -> io::Result<Self> {
        let queue = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
        for folder in folders {
            inotify::add_watch(
                &queue,
                // inotify takes only paths. This one leads to the open folder, even beneath a view.
                format!("/proc/self/fd/{}", folder.as_fd().as_raw_fd()),
                WatchFlags::CREATE | WatchFlags::MOVED_TO | WatchFlags::CLOSE_WRITE,
            )?;
        }
        Ok(Self(queue))
    }

    /// Waits for the first, but no longer than `time`. Gives all names, and `None` in the place of lost ones.
    pub fn wait(&self, time: Option<Duration>) -> Vec<Option<OsString>> {
        is_ready_within(&self.0, time);
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let (mut reader, mut names) = (inotify::Reader::new(&self.0, &mut buffer), Vec::new());
        while let Ok(event) = reader.next() {
            names.push(event.file_name().map(|name| OsStr::from_bytes(name.to_bytes()).to_owned()));
        }
        names
    }
}

//! Finds what lies in a lower folder and no view shows: unencrypted files, and files under a retired key.

use std::ops::ControlFlow;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::Duration;

use cryptfs_volume::{Key, Landmarks, Location, QUICK_TIME, Retired, Strays};

use crate::control::reach::Found;
use crate::output::{self, NAMED, escape};
use crate::system::paths;
use crate::warning::Warning;
use crate::words::strays as words;

/// How long past its own limit a quick search may wait for storage that does not answer.
const GRACE: Duration = Duration::from_secs(1);

/// The unencrypted entries of a lower folder.
#[derive(Default)]
pub struct ClearFiles {
    pub count: usize,
    /// A few of the paths, escaped.
    pub first: Vec<String>,
}

impl ClearFiles {
    /// Looks through the top of `lower`. A folder that cannot be listed gives no warning.
    pub fn find(lower: impl AsFd, landmarks: &Landmarks) -> Self {
        Self::of(&landmarks.unencrypted_at_top(lower.as_fd()).unwrap_or_default())
    }

    pub fn of(paths: &[PathBuf]) -> Self {
        Self { count: paths.len(), first: paths.iter().take(NAMED).map(escape).collect() }
    }

    /// The warning about them, if there are any in `dir`.
    pub fn warning<'a>(&'a self, dir: &'a Path) -> Option<Warning<'a>> {
        (self.count > 0).then_some(Warning::ClearFiles { dir, found: self })
    }
}

/// Warns of both kinds, for a command that has the key. It lists only the top and the folders of retired keys.
pub fn warn_of_strays(location: &Location, key: &Key) {
    warn_of_clear_files(location, key);
    if let Some(line) = retired_files(location, key) {
        output::warn(&line, &words::how_to_import(location));
    }
}

/// The first half of [`warn_of_strays`].
pub fn warn_of_clear_files(location: &Location, key: &Key) {
    if let Ok(lower) = paths::open_folder(&location.dir) {
        let found = ClearFiles::find(lower, &Landmarks::keyless(location, key.naming()));
        found.warning(&location.dir).inspect(|warning| warning.show());
    }
}

/// A line with the clear paths of the first files under a retired key, if there are any.
pub fn retired_files(location: &Location, key: &Key) -> Option<String> {
    let mut files = Vec::new();
    cryptfs_tools::retired::for_each_file(&Retired::of(location, key), |paths| {
        files.push(escape(paths.clear.unwrap_or(paths.stored)));
        if files.len() > NAMED { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    });
    let more = if files.len() > NAMED { " and more" } else { "" };
    files.truncate(NAMED);
    (!files.is_empty()).then(|| words::retired(&location.dir, &(files.join(", ") + more)))
}

/// Searches a mounted volume quickly and without its key. It runs in this process, since the daemon must stay free to
/// answer `lock`.
pub fn search_mounted(found: &Found) -> Option<Strays> {
    let (landmarks, reached) = (found.volume.landmarks.clone()?, found.reach(None).ok()?);
    let (sender, receiver) = mpsc::channel();
    let search = move || {
        // The path leads through a descriptor that `reached` holds.
        let reached = &reached;
        let lower = paths::open_folder(&reached.location.dir);
        let _ = sender.send(lower.and_then(|lower| landmarks.search_quickly(lower.as_fd())));
    };
    std::thread::Builder::new().spawn(search).ok()?;
    match receiver.recv_timeout(QUICK_TIME + GRACE) {
        Ok(strays) => strays.ok(),
        Err(_) => Some(Strays { is_cut_short: true, ..Strays::default() }),
    }
}

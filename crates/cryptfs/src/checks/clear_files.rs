//! Finds what lies in a lower folder and no view shows: unencrypted files, and files under a retired key.

use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::Duration;

use cryptfs_volume::{Key, Location, QUICK_ENTRIES, QUICK_TIME, RootScan, Strays, VolumeLayout};
use indicatif::HumanCount;

use crate::control::handle::DaemonHandle;
use crate::diagnostic::{Diagnostic, print_warning, warn};
use crate::output::{NAMED, command_line, escape, some_paths};

/// How long past its own limit a quick search may wait for storage that does not answer.
const SEARCH_GRACE: Duration = Duration::from_secs(1);

/// The warning about the unencrypted `paths` in `dir`, if there are any.
pub fn clear_files_warning(dir: &Path, paths: &[PathBuf]) -> Option<Diagnostic> {
    (!paths.is_empty()).then(|| {
        Diagnostic::new(
            format!("{} holds unencrypted files: {}", escape(dir), some_paths(paths)),
            "`cryptfs adopt` on that folder lists them, asks, and takes them into the volume",
        )
    })
}

/// Warns of unencrypted entries in the root. A folder that cannot be listed gives no warning.
pub fn warn_of_clear_files(scan: &RootScan, layout: &VolumeLayout) {
    let paths = scan.unencrypted_entries(layout).unwrap_or_default();
    clear_files_warning(scan.location().dir(), &paths).inspect(print_warning);
}

/// Warns of both kinds. It lists only the root and the folders of retired keys, so that a login does not wait.
pub fn warn_of_strays(scan: &RootScan, key: &Key, layout: &VolumeLayout) {
    warn_of_clear_files(scan, layout);
    if let Some(line) = retired_files(scan, key) {
        warn(line, how_to_import(scan.location()));
    }
}

/// A line with the clear paths of the first files under a retired key, if there are any.
pub fn retired_files(scan: &RootScan, key: &Key) -> Option<String> {
    let (location, mut files) = (scan.location(), Vec::new());
    cryptfs_tools::retired::for_each_file(location, &scan.retired_keys(key), |paths| {
        files.push(escape(paths.clear.unwrap_or(paths.stored)));
        if files.len() > NAMED { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    });
    let more = if files.len() > NAMED { " and more" } else { "" };
    files.truncate(NAMED);
    (!files.is_empty()).then(|| retired_message(location.dir(), &(files.join(", ") + more)))
}

/// Searches a mounted volume quickly and without its key. It runs in this process, since the daemon must stay free to
/// answer `lock`.
pub fn search_mounted(found: &DaemonHandle) -> Option<Strays> {
    let (layout, location) = (found.volume.layout.clone()?, found.open_location(None).ok()?);
    let (sender, receiver) = mpsc::channel();
    let search =
        move || _ = sender.send(location.root().ok().and_then(|root| layout.search_quickly(&root).ok()));
    std::thread::Builder::new().spawn(search).ok()?;
    match receiver.recv_timeout(QUICK_TIME + SEARCH_GRACE) {
        Ok(strays) => strays,
        Err(_) => Some(Strays { is_cut_short: true, ..Strays::default() }),
    }
}

/// The next step for unencrypted files.
pub fn how_to_adopt(location: &Location) -> String {
    format!("`{}` lists them, asks, and takes them into the volume", command_line("adopt", location))
}

/// Says that `dir` has files under a retired key. `files` lists them for people.
pub fn retired_message(dir: &Path, files: &str) -> String {
    format!("{} holds files under a retired key, which no view shows: {files}", escape(dir))
}

/// The next step for files under a retired key.
pub fn how_to_import(location: &Location) -> String {
    format!(
        "`{} --retired` brings them back, while the volume is not mounted",
        command_line("import", location)
    )
}

/// For a quick search that has reached its limit.
pub fn cut_short_note() -> String {
    format!(
        "the search for unencrypted files ended at its limit of {} entries or {} s; `cryptfs check` searches all",
        HumanCount(QUICK_ENTRIES as u64),
        QUICK_TIME.as_secs()
    )
}

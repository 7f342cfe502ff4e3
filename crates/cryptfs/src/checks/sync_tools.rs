//! Recognises folders that a sync tool uploads, by the files that it keeps at their top.

use std::path::{Path, PathBuf};
use std::{env, fs};

use crate::diagnostic::{Diagnostic, Result};
use crate::output::escape;

/// A sign that a folder is the top of a synced tree.
enum SyncSign {
    /// An entry with this relative path.
    Entry(&'static str),
    /// The same, where the tool also keeps a folder of that name in the home, for its own use.
    OutsideHome(&'static str),
    /// A regular file. A folder of that name holds settings.
    File(&'static str),
    /// An entry whose name begins with one of these and ends in `.db`.
    Journal(&'static [&'static str]),
}

use SyncSign::{Entry, File, Journal, OutsideHome};

const TOOLS: &[(&str, &[SyncSign])] = &[
    ("Syncthing", &[Entry(".stfolder")]),
    ("Dropbox", &[File(".dropbox"), Entry(".dropbox.cache")]),
    ("Maestral", &[Entry(".maestral-root"), Entry(".maestral.cache")]),
    ("Nextcloud or ownCloud", &[Journal(&[".sync_", "._sync_"]), Entry(".csync_journal.db")]),
    ("OneDrive", &[Entry(".849C9593-D756-4E56-8D6E-42412F2A707B")]),
    ("Google Drive", &[Entry(".tmp.driveupload"), Entry(".tmp.drivedownload")]),
    ("Grive", &[Entry(".grive_state"), OutsideHome(".grive")]),
    ("Insync", &[OutsideHome(".insync-trash")]),
    ("Resilio Sync", &[Entry(".sync/ID")]),
    ("Seafile", &[OutsideHome(".seafile-data")]),
    ("MEGA", &[Entry(".debris"), Entry(".megaignore")]),
];

impl SyncSign {
    fn is_in(&self, folder: &Path, home: Option<&Path>) -> bool {
        let entry = |name| fs::symlink_metadata(folder.join(name));
        match self {
            Entry(name) => entry(name).is_ok(),
            OutsideHome(name) => home != Some(folder) && entry(name).is_ok(),
            File(name) => entry(name).is_ok_and(|found| found.is_file()),
            Journal(starts) => fs::read_dir(folder).into_iter().flatten().flatten().any(|found| {
                found.file_name().to_str().is_some_and(|name| {
                    starts.iter().any(|start| name.starts_with(start)) && name.ends_with(".db")
                })
            }),
        }
    }
}

/// The tool that watches the resolved path `view`, and the top of what it watches.
pub fn watching(view: &Path) -> Option<(&'static str, PathBuf)> {
    let home = env::home_dir().and_then(|home| home.canonicalize().ok());
    let home = home.as_deref();
    let onedrive = home.and_then(onedrive_folder);
    view.ancestors().find_map(|folder| {
        let marked = TOOLS.iter().find(|(_, signs)| signs.iter().any(|sign| sign.is_in(folder, home)));
        let configured = (onedrive.as_deref() == Some(folder)).then_some("OneDrive");
        Some((marked.map(|(tool, _)| *tool).or(configured)?, folder.to_owned()))
    })
}

/// The OneDrive client for Linux leaves no such file, so its settings must tell.
fn onedrive_folder(home: &Path) -> Option<PathBuf> {
    let settings = env::var_os("XDG_CONFIG_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let settings = settings.unwrap_or_else(|| home.join(".config")).join("onedrive");
    if !settings.is_dir() {
        return None;
    }
    let text = fs::read_to_string(settings.join("config")).unwrap_or_default();
    let mut values = text.lines().filter_map(|line| line.split_once('='));
    let folder =
        values.rfind(|(key, _)| key.trim() == "sync_dir").and_then(|(_, value)| value.split('"').nth(1));
    let folder = Path::new(folder.unwrap_or("~/OneDrive"));
    home.join(folder.strip_prefix("~").unwrap_or(folder)).canonicalize().ok()
}

/// Refuses to put clear text where a sync tool would upload it.
pub fn check_unsynced(folder: &Path, force: bool) -> Result<()> {
    match watching(folder).filter(|_| !force) {
        Some((tool, top)) => Err(Diagnostic::new(
            format!("{tool} syncs {}, and would upload the clear text in {}", escape(top), escape(folder)),
            "use a folder that is not synced, or pass --force",
        )),
        None => Ok(()),
    }
}

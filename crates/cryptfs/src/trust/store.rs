//! The file that holds a user's records. A failure to read or write it gives a warning, and stops no command.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use lowerfs::{GivenPath, TempFile, known_name};
use rustix::io::Errno;

use super::records::Records;
use crate::diagnostic::{reason, warn};
use crate::os::{self, mounts, paths, user_dirs};
use crate::output::escape;

pub(super) const FILE: &str = "volumes.json";
/// Where root can give a user a state folder outside a home that is itself a view.
const SYSTEM_FOLDER: &str = "/var/lib/cryptfs";

/// This user's records of volumes, as one command or login sees them.
#[derive(Clone, Default)]
pub struct TrustStore {
    /// Folders that are about to become views, and so must stay empty.
    future_views: Vec<PathBuf>,
    /// A login takes no flags, and a home that is not unlocked yet is not worth a warning.
    pub(super) is_login: bool,
    /// Shared between clones, so that one command warns once.
    has_warned: Arc<AtomicBool>,
}

impl TrustStore {
    /// For a login that mounts these views. The user's home may be one of them, and may not be mounted yet.
    pub fn for_login(views: Vec<PathBuf>) -> Self {
        Self { future_views: views, is_login: true, ..Self::default() }
    }

    /// The same, but it writes nothing into the folder `view` until that is mounted on.
    pub fn keeping_out_of(&self, view: &Path) -> Self {
        let mut store = self.clone();
        store.future_views.push(view.into());
        store
    }

    /// The records, for work on the lower folder `dir`.
    pub(super) fn read(&self, dir: &Path) -> Records {
        self.folder_for(dir).map(|folder| self.read_in(&folder)).unwrap_or_default()
    }

    /// Runs `change` on the records. Only if that changes something, it runs again under a lock, and the result is written.
    pub(super) fn edit(&self, dir: &Path, change: impl Fn(&mut Records)) {
        let Some(folder) = self.folder_for(dir) else { return };
        let mut records = self.read_in(&folder);
        let before = records.clone();
        change(&mut records);
        if records != before
            && let Err(error) = rewrite(&folder, change)
        {
            self.warn_of("write", &folder.join(FILE), &error);
        }
    }

    fn read_in(&self, folder: &Path) -> Records {
        let path = folder.join(FILE);
        load(&path).inspect_err(|error| self.warn_of("read", &path, error)).unwrap_or_default()
    }

    /// `None` if there is no place for the records.
    pub(super) fn folder_for(&self, dir: &Path) -> Option<PathBuf> {
        let Some(folder) = folder().and_then(|folder| paths::resolve(&folder).ok()) else {
            self.warn("this user has no home folder");
            return None;
        };
        let dir = &paths::resolve(dir).unwrap_or_else(|_| dir.into());
        let is_bare = |top: &Path| folder.starts_with(top) && !matches!(mounts::view_at(top), Ok(Some(_)));
        if is_bare(dir) || self.future_views.iter().any(|view| is_bare(view)) {
            if !self.is_login {
                self.warn(&format!("{} lies in the encrypted folder or its view", escape(&folder)));
            }
            return None;
        }
        Some(folder)
    }

    fn warn_of(&self, action: &str, path: &Path, error: &io::Error) {
        let is_locked_home = self.is_login && error.raw_os_error() == Some(Errno::NOKEY.raw_os_error());
        if !is_locked_home {
            self.warn(&format!("cannot {action} {}: {}", escape(path), reason(error)));
        }
    }

    fn warn(&self, cause: &str) {
        if !self.has_warned.swap(true, Ordering::Relaxed) {
            let hint = format!(
                "put that right, set XDG_STATE_HOME, or have root make the folder {SYSTEM_FOLDER}/{} for this user",
                os::own_user()
            );
            warn(format!("a forged or old header may go unnoticed: {cause}"), hint);
        }
    }
}

/// The user's state folder.
fn folder() -> Option<PathBuf> {
    let given =
        || Some(Path::new(SYSTEM_FOLDER).join(os::own_user().to_string())).filter(|it| user_dirs::is_own(it));
    let own = user_dirs::xdg("XDG_STATE_HOME").map(|state| state.join("cryptfs"));
    own.or_else(given).or_else(|| Some(user_dirs::home()?.join(".local/state/cryptfs")))
}

pub(super) fn load(path: &Path) -> io::Result<Records> {
    match fs::read(path) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Ok(Records::default())
        }
        bytes => {
            serde_json::from_slice(&bytes?).map_err(|error| io::Error::new(ErrorKind::InvalidData, error))
        }
    }
}

/// Records that cannot be read are not replaced: they may be a later version's, or can be mended.
pub(super) fn rewrite(folder: &Path, change: impl Fn(&mut Records)) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let dir = GivenPath::new(folder).open_dir()?;
    let lock = File::from(dir.open_for_reading()?);
    // On storage without locks, the worst is that one of two changes is lost.
    let _ = lock.lock();
    let mut records = load(&folder.join(FILE))?;
    change(&mut records);
    let bytes = serde_json::to_vec_pretty(&records)?;
    TempFile::replace(&dir, &known_name(FILE), known_name(format!("{FILE}.tmp")), &bytes)
}

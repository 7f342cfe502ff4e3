//! The file that holds a user's records. Whatever goes wrong with it only warns.

use std::env;
use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use nix::unistd::{User, geteuid};
use parking_lot::Mutex;
use rustix::io::Errno;

use super::records::Records;
use crate::error::reason;
use crate::output::{self, escape};
use crate::system::{self, mounts, paths};

const FILE: &str = "volumes.json";
/// Where root can give a user a state folder outside a home that is itself a view.
const SYSTEM_FOLDER: &str = "/var/lib/cryptfs";

static FUTURE_VIEWS: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());
static IS_LOGIN: AtomicBool = AtomicBool::new(false);
static HAS_WARNED: AtomicBool = AtomicBool::new(false);

/// Keeps the records out of a folder that is to become a view, and so must stay empty.
pub fn keep_out_of(view: &Path) {
    FUTURE_VIEWS.lock().push(view.into());
}

/// Says that this is a login. It takes no flags, and a home that is not open yet is not worth a warning.
pub fn serve_login() {
    IS_LOGIN.store(true, Ordering::Relaxed);
}

pub(super) fn is_login() -> bool {
    IS_LOGIN.load(Ordering::Relaxed)
}

pub(super) struct Store {
    folder: Option<PathBuf>,
}

impl Store {
    /// The caller's, for work on the lower folder `dir`.
    pub(super) fn beside(dir: &Path) -> Self {
        let Some(folder) = folder().and_then(|folder| paths::resolve(&folder).ok()) else {
            warn("this user has no home folder");
            return Self { folder: None };
        };
        let dir = &paths::resolve(dir).unwrap_or_else(|_| dir.into());
        let is_bare = |top: &Path| folder.starts_with(top) && !matches!(mounts::view_at(top), Ok(Some(_)));
        if is_bare(dir) || FUTURE_VIEWS.lock().iter().any(|view| is_bare(view)) {
            if !is_login() {
                warn(&format!("{} lies in the encrypted folder or its view", escape(&folder)));
            }
            return Self { folder: None };
        }
        Self { folder: Some(folder) }
    }

    pub(super) fn read(&self) -> Records {
        let Some(path) = self.folder.as_ref().map(|folder| folder.join(FILE)) else {
            return Records::default();
        };
        load(&path).unwrap_or_else(|error| {
            warn_of("read", &path, &error);
            Records::default()
        })
    }

    /// `change` may run twice, the second time under a lock. Nothing is written unless it changes something.
    pub(super) fn update(&self, change: impl Fn(&mut Records)) {
        let Some(folder) = &self.folder else { return };
        let mut records = self.read();
        let before = records.clone();
        change(&mut records);
        if records != before
            && let Err(error) = rewrite(folder, change)
        {
            warn_of("write", &folder.join(FILE), &error);
        }
    }
}

/// `sudo` and `setuid=` can leave another user's environment behind, and a login has none.
fn folder() -> Option<PathBuf> {
    let user = system::own_user();
    let variable = |name| env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let is_own = |path: &PathBuf| path.metadata().is_ok_and(|it| it.uid() == user);
    let is_anothers = |path: &PathBuf| {
        path.ancestors().find_map(|it| it.metadata().ok()).is_some_and(|it| ![0, user].contains(&it.uid()))
    };
    if let Some(state) = variable("XDG_STATE_HOME").filter(|state| !is_anothers(state)) {
        return Some(state.join("cryptfs"));
    }
    if let Some(given) = Some(Path::new(SYSTEM_FOLDER).join(user.to_string())).filter(is_own) {
        return Some(given);
    }
    // `mount.fuse3` sets it to `/root`, whoever the user is.
    let home = variable("HOME").filter(|home| home != "/root" && (is_own(home) || paths::is_absent(home)));
    let home =
        home.or_else(|| Some(User::from_uid(geteuid()).ok()??.dir)).filter(|home| home.is_absolute())?;
    Some(home.join(".local/state/cryptfs"))
}

fn load(path: &Path) -> io::Result<Records> {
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
fn rewrite(folder: &Path, change: impl Fn(&mut Records)) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let lock = File::open(folder)?;
    // Without locks, the worst is that one of two changes is lost.
    let _ = lock.lock();
    let (path, draft) = (folder.join(FILE), folder.join(format!("{FILE}.tmp")));
    let mut records = load(&path)?;
    change(&mut records);
    let mut file = File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
    file.write_all(&serde_json::to_vec_pretty(&records)?)?;
    file.sync_all()?;
    drop(file);
    fs::rename(&draft, &path)?;
    let _ = lock.sync_all();
    Ok(())
}

fn warn_of(action: &str, path: &Path, error: &io::Error) {
    let is_locked_home = is_login() && error.raw_os_error() == Some(Errno::NOKEY.raw_os_error());
    if !is_locked_home {
        warn(&format!("cannot {action} {}: {}", escape(path), reason(error)));
    }
}

fn warn(cause: &str) {
    if !HAS_WARNED.swap(true, Ordering::Relaxed) {
        let hint = format!(
            "put that right, set XDG_STATE_HOME, or have root make the folder {SYSTEM_FOLDER}/{} for this user",
            system::own_user()
        );
        output::warn(&format!("a forged or old header may go unnoticed: {cause}"), &hint);
    }
}

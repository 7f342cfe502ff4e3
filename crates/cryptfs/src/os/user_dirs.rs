//! This user's home and XDG base directories.
//!
//! `sudo` and `setuid=` can leave another user's environment behind, and a login has none.

use std::env;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::unistd::{User, geteuid};

use super::{own_user, paths};

fn absolute_path_in(variable: &str) -> Option<PathBuf> {
    env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute())
}

/// Whether `path` exists and belongs to this user.
pub fn is_own(path: &Path) -> bool {
    path.metadata().is_ok_and(|it| it.uid() == own_user())
}

/// The folder that a variable such as `XDG_STATE_HOME` names, unless that is another ordinary user's.
pub fn xdg(variable: &str) -> Option<PathBuf> {
    absolute_path_in(variable).filter(|path| {
        path.ancestors()
            .find_map(|it| it.metadata().ok())
            .is_none_or(|it| [0, own_user()].contains(&it.uid()))
    })
}

/// `HOME` if it can be this user's, and else the folder in the user database.
pub fn home() -> Option<PathBuf> {
    // `mount.fuse3` sets it to `/root`, whoever the user is.
    let home =
        absolute_path_in("HOME").filter(|home| home != "/root" && (is_own(home) || paths::is_absent(home)));
    home.or_else(|| Some(User::from_uid(geteuid()).ok()??.dir)).filter(|home| home.is_absolute())
}

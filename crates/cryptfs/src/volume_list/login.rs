//! The volumes that a user's logins mount. A login reads their list as that user, and has none of their environment.

use std::fs::{File, TryLockError};
use std::time::{Duration, Instant};

use nix::unistd::User;

use super::{ListFile, ListedVolume, RELATIVE_PATH, VolumeFields};
use crate::diagnostic::Result;
use crate::os::{mounts, paths};

/// Each volume costs a run of the KDF, and all must fit into the time that the PAM module waits.
pub const MAX_VOLUMES: usize = 8;
/// How long a login waits for another to mount a volume.
const LOCK_TIMEOUT: Duration = Duration::from_secs(2);

/// The list that the administrator keeps for a user.
pub fn administrators_list(user: &User) -> ListFile {
    ListFile { path: format!("/etc/cryptfs/login/{}.toml", user.name).into(), home: user.dir.clone() }
}

/// The list that a user keeps.
pub fn users_list(user: &User) -> ListFile {
    ListFile { path: user.dir.join(".config").join(RELATIVE_PATH), home: user.dir.clone() }
}

/// The list that counts. There is only one, so that a locked home folder cannot hide a part of it.
pub fn find(user: &User) -> Option<ListFile> {
    [administrators_list(user), users_list(user)].into_iter().find(ListFile::exists)
}

/// The volumes of `list` that a login mounts, in order.
pub fn volumes_in(list: &ListFile) -> Result<Vec<ListedVolume>> {
    let entries =
        Vec::from_iter(ListedVolume::all_in(list)?.into_iter().filter(ListedVolume::opens_at_login));
    if entries.len() > MAX_VOLUMES {
        return Err(list.unusable(format!("it has more than {MAX_VOLUMES} volumes without login = false")));
    }
    Ok(entries)
}

/// Whether `list` gives a login anything to do, if only to report a mistake.
pub fn is_in_use(list: &ListFile) -> bool {
    list.exists() && !volumes_in(list).is_ok_and(|entries| entries.is_empty())
}

/// An entry for the home folder, if that is a volume that the administrator's list has left uncovered.
pub fn unlisted_home(user: &User) -> Option<ListedVolume> {
    let list = administrators_list(user);
    let is_bare = list.path.exists()
        && paths::resolve(&list.home).is_ok_and(|home| matches!(mounts::view_at(&home), Ok(None)))
        && cryptfs_volume::is_volume(&list.home);
    is_bare
        .then(|| ListedVolume { list, fields: VolumeFields { dir: "~".into(), ..VolumeFields::default() } })
}

/// Keeps this user's other logins from mounting at the same moment. Others who can read the list can lock it too, so
/// the wait is short.
pub fn lock(list: &ListFile) -> Option<File> {
    let (file, began) = (paths::open_at_once(&list.path).ok()?, Instant::now());
    while matches!(file.try_lock(), Err(TryLockError::WouldBlock)) && began.elapsed() < LOCK_TIMEOUT {
        std::thread::sleep(Duration::from_millis(10));
    }
    Some(file)
}

//! The list of a user's volumes, which serves `open`, the user unit and logins. `docs/volumes.md` has its format.

mod entry;
mod fields;
mod file;
pub mod login;

use std::path::{Path, PathBuf};

use cryptfs_volume::Location;
use nix::unistd::{User, geteuid};

pub use self::entry::{ListedSettings, ListedVolume};
pub use self::fields::{Paths, VolumeFields, check_name};
pub use self::file::ListFile;
use crate::diagnostic::{Diagnostic, Result};
use crate::os::{paths, user_dirs};
use crate::output::{escape, some_paths};

/// The list within a user's configuration folder.
const RELATIVE_PATH: &str = "cryptfs/login.toml";

/// The volumes that this process's user knows by name.
#[derive(Default)]
pub struct KnownVolumes(pub Vec<ListedVolume>);

/// The list that this process's user keeps. It need not exist.
pub fn own_list() -> Result<ListFile> {
    let home = user_dirs::home().ok_or_else(|| {
        Diagnostic::new(
            "this user has no home folder for a list of volumes",
            "set HOME, or use `cryptfs mount`",
        )
    })?;
    let folder = user_dirs::xdg("XDG_CONFIG_HOME").unwrap_or_else(|| home.join(".config"));
    Ok(ListFile { path: folder.join(RELATIVE_PATH), home })
}

impl KnownVolumes {
    /// The user's own list, and then the one that their logins read, if that is another.
    pub fn read() -> Result<Self> {
        let own = own_list().ok();
        let user = User::from_uid(geteuid()).ok().flatten();
        let is_other =
            |list: &ListFile| own.as_ref().is_none_or(|own| !paths::is_same(&own.path, &list.path));
        let for_logins = user.as_ref().and_then(login::find).filter(is_other);
        let mut entries: Vec<ListedVolume> = Vec::new();
        for list in own.iter().chain(&for_logins).filter(|list| list.exists()) {
            let mut more = ListedVolume::all_in(list)?;
            more.retain(|entry| entries.iter().all(|own| !own.fields.is_same_volume(&entry.fields)));
            entries.extend(more);
        }
        Ok(Self(entries))
    }

    /// The volume with this name. A list that was written by hand can have two.
    pub fn named(&self, name: &Path) -> Result<Option<&ListedVolume>> {
        let mut found = self.0.iter().filter(|entry| Path::new(&entry.name()) == name);
        match (found.next(), found.next()) {
            (Some(one), Some(other)) => Err(Diagnostic::new(
                format!(
                    "two volumes have the name {}: {}",
                    escape(name),
                    some_paths(&[&one.fields.dir, &other.fields.dir])
                ),
                format!("give one a line as = \"NAME\" in {}, or use its path", escape(&other.list.path)),
            )),
            (one, _) => Ok(one),
        }
    }

    /// The entry of the volume at `location`.
    pub fn at(&self, location: &Location) -> Option<&ListedVolume> {
        self.0.iter().find(|entry| entry.is_at(location))
    }

    /// The only volume whose separate view is the resolved path `view`.
    pub fn shown_on(&self, view: &Path) -> Option<&ListedVolume> {
        let mut found = self.0.iter().filter(|entry| entry.separate_view().as_deref() == Some(view));
        found.next().filter(|_| found.next().is_none())
    }

    /// The error for a word that is neither a path nor a name.
    pub fn unknown(&self, word: &Path) -> Diagnostic {
        let names = Vec::from_iter(self.0.iter().map(ListedVolume::name));
        let hint = match names.is_empty() {
            true => "`cryptfs open DIR VIEW` opens a volume, and remembers it".into(),
            false => format!("`cryptfs list` shows the volumes, which are {}", some_paths(&names)),
        };
        Diagnostic::new(format!("there is no folder or known volume named {}", escape(word)), hint)
    }
}

/// The separate view that this process's user has listed for the volume at `location`.
pub fn separate_view(location: &Location) -> Option<PathBuf> {
    KnownVolumes::read().ok()?.at(location)?.separate_view()
}

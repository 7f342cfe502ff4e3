//! Where a volume's files and header lie.

use std::path::{Path, PathBuf};

use cryptfs_format::gocryptfs;

use crate::{Format, KeyName};

/// A volume's folder, and its header if that is kept elsewhere.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Location {
    /// The lower folder.
    pub dir: PathBuf,
    /// An outside header. Without one, the header is `cryptfs.toml` or `gocryptfs.conf` in the folder.
    pub header: Option<PathBuf>,
    /// Which of the folder's further keys, whose header is `cryptfs.NAME.toml`.
    pub name: Option<KeyName>,
}

impl Location {
    /// The volume in `dir` whose key has no name.
    pub fn of(dir: impl Into<PathBuf>) -> Self {
        Self { dir: dir.into(), header: None, name: None }
    }

    /// The file that holds the key: a native volume's header, or a gocryptfs volume's config.
    pub fn header_path_in(&self, format: Format) -> PathBuf {
        let own = match format {
            Format::Native => self.own_entry("toml"),
            Format::Gocryptfs => gocryptfs::config::FILE_NAME.into(),
        };
        self.header.clone().unwrap_or_else(|| self.dir.join(own))
    }

    /// A native volume's header.
    pub fn header_path(&self) -> PathBuf {
        self.header_path_in(Format::Native)
    }

    /// The spare copy, beside the header.
    pub fn spare_path(&self) -> PathBuf {
        with_suffix(&self.header_path(), ".spare")
    }

    /// The name of the folder in which repairs keep the originals of what they change. Each key has its
    /// own, since it is closed to other users.
    pub fn kept_folder(&self) -> String {
        self.own_entry("damaged")
    }

    /// The file that says that a move is unfinished.
    pub fn marker_path(&self) -> PathBuf {
        self.dir.join(self.own_entry("moving"))
    }

    /// What a prompt names: the folder, or the header of a further key.
    pub fn subject(&self) -> PathBuf {
        if self.name.is_some() { self.header_path() } else { self.dir.clone() }
    }

    fn own_entry(&self, extension: &str) -> String {
        match &self.name {
            None => format!("cryptfs.{extension}"),
            Some(name) => format!("cryptfs.{}.{extension}", name.as_str()),
        }
    }
}

pub fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut path = path.as_os_str().to_owned();
    path.push(suffix);
    path.into()
}

/// The folder that holds `path`, also for a bare name.
pub fn parent_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

//! Where a volume's files and header lie.

use std::path::{Path, PathBuf};

use cryptfs_format::gocryptfs;

use crate::Format;

/// A volume's folder, and its header if that is kept elsewhere.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Location {
    /// The lower folder.
    pub dir: PathBuf,
    /// An outside header. Without one, the header is `cryptfs.toml` or `gocryptfs.conf` in the folder.
    pub header: Option<PathBuf>,
}

impl Location {
    /// The file that holds the key: a native volume's header, or a gocryptfs volume's config.
    pub fn header_path_in(&self, format: Format) -> PathBuf {
        let own = match format {
            Format::Native => "cryptfs.toml",
            Format::Gocryptfs => gocryptfs::config::FILE_NAME,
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
}

pub(crate) fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut path = path.as_os_str().to_owned();
    path.push(suffix);
    path.into()
}

/// The folder that holds `path`, also for a bare name.
pub(crate) fn parent_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

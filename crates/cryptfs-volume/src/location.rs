//! Where a volume's files and header lie.

use std::path::{Path, PathBuf};

use cryptfs_format::gocryptfs;
use lowerfs::{Dir, GivenPath, StoredName, Widening, known_name};

use crate::diagnostic::{Diagnostic, Result};
use crate::{Format, KeyName};

/// A volume's folder, its header if that is kept elsewhere, and the name of its key.
///
/// All paths here are those that the user knows, and go into messages as they are. A location can also hold the folder
/// [open](Self::with_root). Paths into the folder are then resolved from that descriptor, so they reach a folder that a
/// view covers. Otherwise it holds no descriptor: the folder need not exist, and no mount is kept busy.
#[derive(Clone, Debug)]
pub struct Location {
    dir: PathBuf,
    header: Option<PathBuf>,
    name: Option<KeyName>,
    root: Option<Dir>,
}

impl Location {
    /// Without an outside `header`, the header is `cryptfs.toml`, `cryptfs.NAME.toml` or `gocryptfs.conf` in `dir`.
    pub fn new(dir: impl Into<PathBuf>, header: Option<PathBuf>, name: Option<KeyName>) -> Self {
        Self { dir: dir.into(), header, name, root: None }
    }

    /// The volume in `dir` whose key has no name.
    pub fn of(dir: impl Into<PathBuf>) -> Self {
        Self::new(dir, None, None)
    }

    /// The same volume in the open folder `root`, whatever its path leads to from now on.
    pub fn with_root(&self, root: &Dir) -> Self {
        Self { root: Some(root.with_widening(Widening::Never)), ..self.clone() }
    }

    /// The same outside header and name with another folder, which is not held open.
    pub fn with_dir(&self, dir: impl Into<PathBuf>) -> Self {
        Self::new(dir, self.header.clone(), self.name.clone())
    }

    /// The same folder with another outside header, or none.
    pub fn with_header(&self, header: Option<PathBuf>) -> Self {
        Self { header, ..self.clone() }
    }

    /// The same folder with another key.
    pub fn with_name(&self, name: Option<KeyName>) -> Self {
        Self { name, ..self.clone() }
    }

    /// The path of the lower folder.
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// The header, if the user has named one.
    pub fn outside_header(&self) -> Option<&Path> {
        self.header.as_deref()
    }

    /// Which of the folder's further keys it is.
    pub fn name(&self) -> Option<&KeyName> {
        self.name.as_ref()
    }

    /// The lower folder: the one that is held open, or else the one that the path leads to now.
    pub fn root(&self) -> Result<Dir> {
        let open = || GivenPath::new(&self.dir).open_dir().map_err(Diagnostic::at(&self.dir));
        self.root.clone().map_or_else(open, Ok)
    }

    /// The way to `path`. If it lies in the lower folder and that is held open, the way starts there.
    pub fn resolve<'a>(&'a self, path: &'a Path) -> GivenPath<'a> {
        match (&self.root, path.strip_prefix(&self.dir)) {
            (Some(root), Ok(rest)) => GivenPath::from_dir(root, rest),
            _ => GivenPath::new(path),
        }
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
        // `with_added_extension` would drop a trailing slash, and so find a spare beside a header that cannot be opened.
        let mut path = self.header_path();
        path.as_mut_os_string().push(".spare");
        path
    }

    /// The header, and then its spare if the format has one.
    pub fn header_files(&self, format: Format) -> Vec<PathBuf> {
        let spare = (format == Format::Native).then(|| self.spare_path());
        [self.header_path_in(format)].into_iter().chain(spare).collect()
    }

    /// The name of the folder in which repairs keep the originals of what they change. Each key has its
    /// own, since it is closed to other users.
    pub fn quarantine_name(&self) -> String {
        self.own_entry("damaged")
    }

    /// The name of the file in the root that says that a move is unfinished.
    pub fn marker_name(&self) -> StoredName {
        known_name(self.own_entry("moving"))
    }

    /// The path of that file.
    pub fn marker_path(&self) -> PathBuf {
        self.dir.join(self.marker_name().as_os_str())
    }

    /// The name of the file in the root that says that the volume is a container.
    pub fn container_name(&self) -> StoredName {
        known_name(self.own_entry("container"))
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

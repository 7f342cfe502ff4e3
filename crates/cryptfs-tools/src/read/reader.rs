//! Finds and reads a volume's entries. Nothing here writes, and no link is followed.

use std::ffi::{OsStr, OsString};
use std::io;
use std::ops::Range;
use std::path::{Component, Path, PathBuf};

use cryptfs_format::name::is_made_up_for;
use cryptfs_volume::diagnostic::{Cause, Diagnostic, Result, WRONG_KEY, escape};
use cryptfs_volume::{Key, Location, RootScan};
use lowerfs::ffi::{OsStrExt, OsStringExt};
use lowerfs::{FileType, Status, StoredName, parent_of};
use wrapfs::Layer;

use super::error::{EntryError, fatal_at};
use super::source::{PIECE_LEN, SourceFile, link_target};
use crate::layered::{LayeredDir, LayeredTree};
use crate::paths::{Paths, top_paths};

/// The deepest nesting of folders. No path within `PATH_MAX` is deeper.
pub const MAX_DEPTH: u16 = 2048;

/// A volume, or one stored file of one, under its key.
pub struct VolumeReader {
    pub(crate) tree: LayeredTree,
    /// If this is set, the volume consists of that one entry of the root.
    lone_file: Option<StoredName>,
}

/// An entry of a volume.
pub struct VolumeEntry {
    /// Both are empty for the root.
    pub paths: Paths,
    /// With the clear size of a file or a link.
    pub status: Status,
    /// Its folder and its name there. `None` for the root.
    parent: Option<(LayeredDir, StoredName)>,
}

impl VolumeReader {
    /// A volume, or any folder of one. Files under its retired keys are left out.
    pub fn open(scan: &RootScan, key: &Key) -> Result<Self> {
        let layout = scan.layout(key);
        Ok(Self::of_tree(LayeredTree::of_volume(scan, key)?.excluding(move |name| layout.is_retired(name))))
    }

    pub(crate) fn of_tree(tree: LayeredTree) -> Self {
        Self { tree: tree.read_only(), lone_file: None }
    }

    /// A volume that holds nothing but the stored entry at `path`, under the first of `keys` that opens it. Also gives
    /// that key's place.
    pub fn of_file(path: &Path, keys: &[Key]) -> Result<(Self, usize)> {
        for (place, key) in keys.iter().enumerate() {
            let reader = Self::of_file_under(path, key)?;
            if reader.opens_lone_file()? {
                return Ok((reader, place));
            }
        }
        let line = format!("this key opens neither the name nor the contents of {}", escape(path));
        Err(Diagnostic::new(line, "give the header or recovery key of the volume that it is from")
            .with_code(WRONG_KEY))
    }

    fn of_file_under(path: &Path, key: &Key) -> Result<Self> {
        let lone_file = Some(file_name(path)?);
        let mut tree = LayeredTree::open(&Location::of(parent_of(path)), Some(key))?;
        // Its stored name says more than a made-up one would.
        tree.recovers_in_root = false;
        Ok(Self { lone_file, ..Self::of_tree(tree) })
    }

    /// Whether the lone file's name, first byte or last byte decrypts, which proves the key.
    fn opens_lone_file(&self) -> Result<bool> {
        let entry = self.find(Path::new(""))?;
        if entry.paths.clear.is_some() || !entry.status.kind.is_file() {
            return Ok(entry.paths.clear.is_some());
        }
        let FileReader(source) = entry.open()?;
        let opens_at = |offset| matches!(source.file.read(&mut [0], offset), Ok(1));
        Ok(opens_at(0) || opens_at(entry.status.size.saturating_sub(1)))
    }

    /// The entry with this clear path. A lone file is found by its name, or by the empty path.
    pub fn find(&self, path: &Path) -> Result<VolumeEntry> {
        let found = match &self.lone_file {
            None => Some(self.descend(path, LayeredDir::stored_name)?).filter(|it| it.paths.clear.is_some()),
            Some(stored) => {
                let (entry, clear) =
                    (self.find_stored(stored.as_os_str().as_ref())?, PathBuf::from_iter(components(path)?));
                (clear.as_os_str().is_empty() || entry.paths.clear == Some(clear)).then_some(entry)
            }
        };
        found.ok_or_else(|| no_such_path(path))
    }

    /// The entry with this stored path. It has no clear path if one of the names does not decrypt.
    pub fn find_stored(&self, path: &Path) -> Result<VolumeEntry> {
        self.descend(path, |_, name| StoredName::new(name.as_bytes()))
    }

    fn descend(
        &self,
        path: &Path,
        stored_name: impl Fn(&LayeredDir, &OsStr) -> io::Result<StoredName>,
    ) -> Result<VolumeEntry> {
        let status = Status::of(&self.tree.root.lower).map_err(fatal_at(&self.tree.path))?;
        let mut entry = VolumeEntry { paths: top_paths(), status, parent: None };
        for name in components(path)? {
            let dir = self.open_dir(&entry)?;
            let child = stored_name(&dir, name).and_then(|stored| {
                let paths = entry.paths.join(&stored, self.tree.clear_name(&dir, &stored)?.as_deref());
                VolumeEntry::at(dir, stored, paths)
            });
            entry = child.map_err(fatal_at(path))?.ok_or_else(|| no_such_path(path))?;
        }
        Ok(entry)
    }

    pub(super) fn open_dir(&self, entry: &VolumeEntry) -> Result<LayeredDir> {
        match &entry.parent {
            None => Ok(self.tree.root.clone()),
            Some(_) if !entry.status.kind.is_dir() => Err(not_a_folder(entry.path())),
            Some(_) if entry.paths.stored.iter().count() > MAX_DEPTH.into() => Err(too_deep(&self.tree.path)),
            Some((dir, stored)) => dir.open_dir(stored).map_err(fatal_at(entry.path())),
        }
    }
}

impl VolumeEntry {
    pub(super) fn at(dir: LayeredDir, stored: StoredName, paths: Paths) -> io::Result<Option<Self>> {
        let Some(mut status) = dir.lower.status_of(&stored)? else { return Ok(None) };
        match status.kind {
            FileType::RegularFile => status.size = dir.layer.clear_size(status.size),
            FileType::Symlink => status.size = dir.layer.clear_target_len(status.size),
            _ => {}
        }
        Ok(Some(Self { paths, status, parent: Some((dir, stored)) }))
    }

    /// The clear path if there is one, and `.` for the root.
    pub fn path(&self) -> &Path {
        let path = self.paths.clear.as_ref().unwrap_or(&self.paths.stored);
        if self.parent.is_some() { path } else { Path::new(".") }
    }

    /// Whether its own name is lost.
    pub fn has_made_up_name(&self) -> bool {
        let names = self.path().file_name().zip(self.paths.stored.file_name());
        names.is_some_and(|(clear, stored)| is_made_up_for(clear.as_bytes(), stored.as_bytes()))
    }

    /// The target, if it is a symbolic link.
    pub fn link_target(&self) -> Result<Option<OsString>, EntryError> {
        let link = self.parent.as_ref().filter(|_| self.status.kind.is_symlink());
        link.map(|(dir, stored)| {
            link_target(&dir.open(stored, FileType::Symlink)?, true).map(OsString::from_vec)
        })
        .transpose()
    }

    /// Opens a regular file.
    pub fn open(&self) -> Result<FileReader> {
        let Some((dir, stored)) = self.parent.as_ref().filter(|_| self.status.kind.is_file()) else {
            return Err(Diagnostic::new(
                format!("{} is not a regular file", escape(self.path())),
                "name a file in the volume; links are not followed, and `cryptfs ls -l` shows where one leads",
            ));
        };
        let source = dir.open(stored, FileType::RegularFile).and_then(|file| SourceFile::new(file, true));
        source.map(FileReader).map_err(fatal_at(self.path()))
    }
}

/// An open regular file.
pub struct FileReader(SourceFile);

impl FileReader {
    /// Writes all its bytes, with zeros for what is damaged. The outer error is that of `out`.
    pub fn write_to(&self, out: &mut impl io::Write) -> io::Result<Result<(), EntryError>> {
        self.write_range_to(0..u64::MAX, out)
    }

    /// The same for the bytes that it has in `range`. The inner error is for a damaged ending, and for any damage that
    /// this or an earlier call has met.
    pub fn write_range_to(
        &self,
        range: Range<u64>,
        out: &mut impl io::Write,
    ) -> io::Result<Result<(), EntryError>> {
        let (Self(source), end, mut buffer) = (self, range.end.min(self.0.size), Vec::new());
        for offset in (range.start..end).step_by(PIECE_LEN as usize) {
            buffer.resize((end - offset).min(PIECE_LEN) as usize, 0);
            match source.read(&mut buffer, offset) {
                Ok(()) => out.write_all(&buffer)?,
                failed => return Ok(failed),
            }
        }
        let damage = source.damage().map_err(EntryError::Failed);
        Ok(damage.and_then(|part| part.map_or(Ok(()), |part| Err(EntryError::Damaged(part)))))
    }
}

/// The names in a path within a volume. A leading slash stands for the volume's root.
pub(crate) fn components(path: &Path) -> Result<Vec<&OsStr>> {
    let names = path.components().filter_map(|component| match component {
        Component::Normal(name) => Some(Ok(name)),
        Component::ParentDir => Some(Err(Diagnostic::new(
            format!("{} has .. in it", escape(path)),
            "give a path from the volume's root",
        )
        .with_cause(Cause::NoSuchPath))),
        _ => None,
    });
    names.collect()
}

pub(crate) fn file_name(path: &Path) -> Result<StoredName> {
    StoredName::new(path.file_name().unwrap_or_default().as_bytes()).map_err(fatal_at(path))
}

fn no_such_path(path: &Path) -> Diagnostic {
    Diagnostic::new(
        format!("the volume has no {}", escape(path)),
        "give a path from the volume's root; `cryptfs ls` lists what is there",
    )
    .with_cause(Cause::NoSuchPath)
}

pub(crate) fn not_a_folder(path: &Path) -> Diagnostic {
    Diagnostic::new(
        format!("{} is not a folder", escape(path)),
        "links are not followed; `cryptfs ls -l` shows where one leads",
    )
    .with_cause(Cause::PathBlocked)
}

pub(crate) fn too_deep(path: &Path) -> Diagnostic {
    Diagnostic::new(
        format!("{} has folders nested more than {MAX_DEPTH} deep", escape(path)),
        "move the deepest folders further up",
    )
    .with_cause(Cause::PathBlocked)
}

//! Reads a list, and changes one of its entries. What the user has written around that entry stays as it is.

use std::fs::{DirBuilder, File};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use cryptfs_volume::text;
use lowerfs::{GivenPath, StoredName, TempFile, known_name};
use serde::Deserialize;
use toml_edit::{DocumentMut, Item, Table};

use super::VolumeFields;
use crate::diagnostic::{Diagnostic, IoResultExt, Result};
use crate::os::{self, paths};
use crate::output::escape;

const MAX_BYTES: usize = 1 << 20;
const MAX_VOLUMES: usize = 1000;
/// The first lines of a new list.
const HEADING: &str = "# The volumes that `cryptfs open NAME` knows. You can edit this file.\n\
                       # Each key is named for a flag: see `cryptfs open --help`.\n\n";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Contents {
    #[serde(default)]
    volume: Vec<VolumeFields>,
}

/// Where a list lies.
#[derive(Clone)]
pub struct ListFile {
    pub path: PathBuf,
    /// What `~` stands for.
    pub home: PathBuf,
}

impl ListFile {
    /// Whether there is anything to read, or to complain of.
    pub fn exists(&self) -> bool {
        match self.path.symlink_metadata() {
            Ok(_) => true,
            // A system account's home is often closed to it, or is no folder.
            Err(error) if error.kind() == ErrorKind::PermissionDenied => self.is_administrators(),
            Err(error) => !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory),
        }
    }

    /// Whether root keeps it for the user. Commands never change such a list.
    pub fn is_administrators(&self) -> bool {
        self.path.starts_with("/etc/cryptfs")
    }

    /// Its volumes, in order.
    pub fn read(&self) -> Result<Vec<VolumeFields>> {
        self.parse(&self.load()?)
    }

    /// Puts `new` in the place of the entry `old`. Without the one it adds, and without the other it removes.
    pub fn replace(&self, old: Option<&VolumeFields>, new: Option<&VolumeFields>) -> Result<()> {
        // The list may be a link into a folder of dotfiles.
        let path = paths::resolve(&self.path)?;
        let folder = path.parent().unwrap_or(Path::new("/"));
        DirBuilder::new().recursive(true).mode(0o700).create(folder).or_cannot("make the folder", folder)?;
        let lock = File::open(folder).or_cannot("open", folder)?;
        // On storage without locks, the worst is that one of two changes is lost.
        let _ = lock.lock();
        let text = if self.exists() { self.load()? } else { String::new() };
        let entries = self.parse(&text)?;
        // Another command may have added the same volume meanwhile.
        let place = entries.iter().position(|it| old.or(new).is_some_and(|own| it.is_same_volume(own)));
        let mut document: DocumentMut = text.parse().map_err(|error| self.unusable(format!("{error}")))?;
        let item = document.remove("volume");
        let mut tables = item.and_then(|it| it.into_array_of_tables().ok()).unwrap_or_default();
        match (place, new) {
            (Some(place), Some(new)) => update(tables.get_mut(place).expect("it was parsed"), new),
            (Some(place), None) => {
                // The comments above an entry may be about the whole file, or the entry before it.
                let above = |table: &Table| {
                    table.decor().prefix().and_then(|it| it.as_str()).unwrap_or("\n").to_owned()
                };
                let comments = tables.get(place).map(above).filter(|it| it.contains('#')).unwrap_or_default();
                tables.remove(place);
                match tables.get_mut(place) {
                    Some(next) => {
                        let own = above(next);
                        next.decor_mut().set_prefix(comments + &own);
                    }
                    None => {
                        document.set_trailing(comments + document.trailing().as_str().unwrap_or_default())
                    }
                }
            }
            (None, Some(new)) => {
                // Comments at the end of the file stay above the new entry.
                let above = match text.trim().is_empty() {
                    true => HEADING.into(),
                    false => format!("{}\n", document.trailing().as_str().unwrap_or_default()),
                };
                document.set_trailing("");
                let mut table = Table::new();
                table.decor_mut().set_prefix(above);
                update(&mut table, new);
                tables.push(table);
            }
            (None, None) => return Ok(()),
        }
        document.insert("volume", Item::ArrayOfTables(tables));
        let text = document.to_string();
        self.parse(&text)?;
        write(&path, &text).or_cannot("write", &self.path)
    }

    fn parse(&self, text: &str) -> Result<Vec<VolumeFields>> {
        self.check_length(text.len())?;
        let contents: Contents = toml_edit::de::from_str(text).map_err(|error| {
            let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
            self.unusable(format!("line {}: {}", before.matches('\n').count() + 1, error.message()))
        })?;
        if contents.volume.len() > MAX_VOLUMES {
            return Err(self.unusable(format!("it has more than {MAX_VOLUMES} volumes")));
        }
        Ok(contents.volume)
    }

    /// A list can name a command, so it must be safe from other users.
    fn load(&self) -> Result<String> {
        let path = &self.path;
        let file = paths::open_at_once(path).or_cannot("read", path)?;
        let status = file.metadata().or_cannot("read", path)?;
        if !status.is_file() {
            return Err(self.unusable("it is not a file"));
        }
        if ![0, os::own_user()].contains(&status.uid()) || status.mode() & 0o002 != 0 {
            return Err(Diagnostic::new(
                format!("cannot use {}: other users can change it", escape(path)),
                format!("give it to {} or root, and run `chmod o-w` on it", os::user_name(os::own_user())),
            ));
        }
        let mut bytes = Vec::new();
        file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes).or_cannot("read", path)?;
        self.check_length(bytes.len())?;
        let decoded = text::decode(&bytes);
        if decoded.had_errors || text::looks_like_unmarked_utf16(&bytes) {
            return Err(self.unusable("it is not UTF-8"));
        }
        Ok(decoded.text.to_string())
    }

    fn check_length(&self, length: usize) -> Result<()> {
        if length > MAX_BYTES {
            return Err(self.unusable(format!("it is longer than {MAX_BYTES} bytes")));
        }
        Ok(())
    }

    pub(super) fn unusable(&self, fault: impl AsRef<str>) -> Diagnostic {
        // A value may have several lines, and a message has one.
        let fault = fault.as_ref().lines().next().unwrap_or_default();
        Diagnostic::new(
            format!("cannot use {}: {fault}", escape(&self.path)),
            "correct it: each [[volume]] has dir, and may have view and the flags of `cryptfs open`, such as idle = \"30m\"",
        )
    }
}

/// Makes `table` say what `fields` say. A key that stays keeps its place and its comments.
fn update(table: &mut Table, fields: &VolumeFields) {
    let wanted = toml_edit::ser::to_document(fields).expect("the fields are strings, lists and booleans");
    table.retain(|key, _| wanted.contains_key(key));
    for (key, item) in wanted.iter() {
        match (table.get_mut(key).and_then(Item::as_value_mut), item.as_value()) {
            (Some(old), Some(new)) => {
                let decor = old.decor().clone();
                *old = new.clone();
                *old.decor_mut() = decor;
            }
            _ => drop(table.insert(key, item.clone())),
        }
    }
}

/// Replaces the file at the resolved `path` in one step. The caller holds the lock on its folder.
fn write(path: &Path, text: &str) -> io::Result<()> {
    let (Some(folder), Some(name)) = (path.parent(), path.file_name()) else {
        return Err(ErrorKind::IsADirectory.into());
    };
    let (dir, name) = (GivenPath::new(folder).open_dir()?, StoredName::new(name.as_encoded_bytes())?);
    TempFile::replace(&dir, &name, known_name(".cryptfs-list.tmp"), text.as_bytes())
}

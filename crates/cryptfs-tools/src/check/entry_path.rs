//! The path of an entry, in clear and stored names. Entries share their folder's, so any depth is cheap.

use std::ffi::{OsStr, OsString};
use std::io::Result;
use std::iter::successors;
use std::ops::Add;
use std::sync::Arc;

use lowerfs::{Dir, StoredName};

use crate::Paths;

/// Stands for a clear name that is not known.
pub(super) const UNKNOWN_NAME: &str = "?";

#[derive(Clone)]
pub(crate) struct EntryPath(Option<Arc<Component>>);

struct Component {
    parent: EntryPath,
    stored: StoredName,
    clear: OsString,
    stored_len: PathLen,
}

/// The length of a path.
#[derive(Clone, Copy, Default)]
pub(super) struct PathLen {
    pub(super) bytes: usize,
    pub(super) characters: usize,
}

impl PathLen {
    pub(super) fn of(name: &[u8]) -> Self {
        Self { bytes: name.len(), characters: String::from_utf8_lossy(name).chars().count() }
    }

    /// The length once a slash and `name` have been added.
    pub(super) fn with(self, name: &StoredName) -> Self {
        self + Self::of(b"/") + Self::of(name.as_bytes())
    }
}

impl Add for PathLen {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { bytes: self.bytes + other.bytes, characters: self.characters + other.characters }
    }
}

impl EntryPath {
    pub(crate) const ROOT: Self = Self(None);

    pub(super) fn child(&self, stored: StoredName, clear: impl Into<OsString>) -> Self {
        let stored_len = self.stored_len().with(&stored);
        Self(Some(Arc::new(Component { parent: self.clone(), stored, clear: clear.into(), stored_len })))
    }

    /// The length of the stored path, with a slash before each name.
    pub(super) fn stored_len(&self) -> PathLen {
        self.0.as_ref().map(|last| last.stored_len).unwrap_or_default()
    }

    /// The entry's folder, its stored name and its clear name. The root has none.
    pub(crate) fn split(&self) -> Option<(&Self, &StoredName, &OsStr)> {
        self.0.as_deref().map(|last| (&last.parent, &last.stored, &*last.clear))
    }

    /// The folder that holds it. The root holds itself.
    pub(crate) fn folder(&self) -> &Self {
        self.split().map_or(self, |(parent, ..)| parent)
    }

    pub(crate) fn is_root(&self) -> bool {
        self.0.is_none()
    }

    /// Whether one is a clone of the other.
    pub(crate) fn is_same(&self, other: &Self) -> bool {
        self.0.as_ref().map(Arc::as_ptr) == other.0.as_ref().map(Arc::as_ptr)
    }

    pub(crate) fn paths(&self) -> Paths {
        let components = self.components();
        if components.is_empty() {
            return Paths { clear: Some(".".into()), stored: ".".into() };
        }
        Paths {
            clear: Some(components.iter().map(|it| &it.clear).collect()),
            stored: components.iter().map(|it| it.stored.as_os_str()).collect(),
        }
    }

    /// Opens this folder one name at a time, since its path may be longer than `PATH_MAX`.
    pub(crate) fn open_dir(&self, root: &Dir) -> Result<Dir> {
        self.components().iter().try_fold(root.clone(), |dir, next| dir.open_dir(&next.stored))
    }

    /// From the top down.
    fn components(&self) -> Vec<&Component> {
        let mut all = Vec::from_iter(successors(self.0.as_deref(), |last| last.parent.0.as_deref()));
        all.reverse();
        all
    }
}

impl Drop for Component {
    /// The derived drop would recurse once for each level.
    fn drop(&mut self) {
        let mut next = self.parent.0.take();
        while let Some(mut component) = next.and_then(Arc::into_inner) {
            next = component.parent.0.take();
        }
    }
}

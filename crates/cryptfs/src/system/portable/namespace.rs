//! There are no mount namespaces.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use super::needs_linux;

pub fn enter_new() -> io::Result<()> {
    needs_linux()
}

pub fn own() -> io::Result<Vec<OwnedFd>> {
    needs_linux()
}

pub fn enter(_: &[OwnedFd]) -> io::Result<()> {
    needs_linux()
}

pub fn bind(_view: &Path, _dir: &Path) -> io::Result<()> {
    needs_linux()
}

pub fn enter_machines() -> io::Result<()> {
    needs_linux()
}

pub fn enter_under_same_root(_: impl AsFd) -> io::Result<()> {
    needs_linux()
}

pub fn find_pinned(_: &Path) -> io::Result<Option<File>> {
    needs_linux()
}

pub fn make_pinned(_folder: &Path, _pin: &Path) -> io::Result<File> {
    needs_linux()
}

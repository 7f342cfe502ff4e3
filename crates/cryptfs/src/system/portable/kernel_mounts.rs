//! The mount table counts as empty: the commands that run here look in it only for views.

use std::io;
use std::path::Path;

use super::needs_linux;
use crate::error::Result;

pub fn table() -> Result<Vec<u8>> {
    Ok(Vec::new())
}

pub fn unmount(_: &Path, _lazily: bool) -> io::Result<()> {
    needs_linux()
}

pub fn unmount_by_force(_: &Path) -> io::Result<()> {
    needs_linux()
}

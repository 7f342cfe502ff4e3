//! No folder can be watched.

use std::ffi::OsString;
use std::io;
use std::path::Path;
use std::time::Duration;

use super::needs_linux;

pub enum Arrivals {}

impl Arrivals {
    pub fn watch<'a>(_: impl IntoIterator<Item = &'a Path>) -> io::Result<Self> {
        needs_linux()
    }

    pub fn wait(&self, _: Option<Duration>) -> Vec<Option<OsString>> {
        match *self {}
    }
}

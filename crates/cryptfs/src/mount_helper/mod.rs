//! The form in which `mount(8)` calls this program.

use std::ffi::OsString;

use crate::error::Result;

/// The arguments of the command that `arguments` stand for.
pub fn translate(arguments: Vec<OsString>) -> Result<Vec<OsString>> {
    Ok(arguments)
}

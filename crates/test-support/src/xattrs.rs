//! Extended attributes.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::Path;

use rustix::fs::XattrFlags;
use rustix::io::Errno;

/// Creates or replaces an xattr.
pub fn set_attribute(path: impl AsRef<Path>, name: &str, value: impl AsRef<[u8]>) -> Result<(), Errno> {
    rustix::fs::setxattr(path.as_ref(), name, value.as_ref(), XattrFlags::empty())
}

/// The value of an xattr.
pub fn attribute(path: impl AsRef<Path>, name: impl rustix::path::Arg) -> Result<Vec<u8>, Errno> {
    let mut value = vec![0; 1 << 16];
    let len = rustix::fs::getxattr(path.as_ref(), name, &mut value)?;
    value.truncate(len);
    Ok(value)
}

/// The names of the `user.*` attributes, sorted.
#[track_caller]
pub fn attribute_names(path: impl AsRef<Path>) -> Vec<OsString> {
    let mut buffer = vec![0_u8; 1 << 16];
    let len = rustix::fs::llistxattr(path.as_ref(), &mut buffer).unwrap();
    let names = buffer[..len].split(|&byte| byte == 0).filter(|name| name.starts_with(b"user."));
    let mut names: Vec<_> = names.map(|name| OsString::from_vec(name.to_vec())).collect();
    names.sort();
    names
}

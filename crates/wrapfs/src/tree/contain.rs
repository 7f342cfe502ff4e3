//! Every call into a layer goes through here, so that whatever it does ends as an ordinary error,
//! on whose path lookups and handles are given back.

use std::io::{Error, ErrorKind, Result};
use std::panic::{AssertUnwindSafe, catch_unwind};

use rustix::io::Errno;

use super::Tree;
use crate::Layer;

/// The kernel drops a reply with a larger `errno`, and the program would wait for ever.
const MAX_ERRNO: i32 = 511;

impl<L: Layer> Tree<L> {
    /// For the calls that take none of the layer's state.
    pub(super) fn ask<T>(&self, call: impl FnOnce(&L) -> Result<T>) -> Result<T> {
        contain(|| call(&*self.layer.get()?), || ())
    }
}

/// `after_panic` runs once the locks that `call` took have been released.
pub(super) fn contain<T>(call: impl FnOnce() -> Result<T>, after_panic: impl FnOnce()) -> Result<T> {
    match catch_unwind(AssertUnwindSafe(call)) {
        Ok(result) => result.map_err(with_errno),
        Err(_) => {
            after_panic();
            Err(Error::other("the layer panicked"))
        }
    }
}

/// An error that is left without an `errno` is logged, and answered with `EIO`.
fn with_errno(error: Error) -> Error {
    let errno = match (error.raw_os_error(), error.kind()) {
        (Some(1..=MAX_ERRNO), _) => return error,
        (Some(code), _) => return Error::other(format!("the layer failed with {code}, which is no errno")),
        (None, ErrorKind::NotFound) => Errno::NOENT,
        (None, ErrorKind::PermissionDenied) => Errno::ACCESS,
        (None, ErrorKind::AlreadyExists) => Errno::EXIST,
        (None, ErrorKind::InvalidInput) => Errno::INVAL,
        (None, ErrorKind::InvalidFilename) => Errno::NAMETOOLONG,
        (None, ErrorKind::Unsupported) => Errno::NOTSUP,
        (None, ErrorKind::ReadOnlyFilesystem) => Errno::ROFS,
        (None, ErrorKind::StorageFull) => Errno::NOSPC,
        (None, ErrorKind::QuotaExceeded) => Errno::DQUOT,
        (None, ErrorKind::FileTooLarge) => Errno::FBIG,
        (None, _) => return error,
    };
    if let Some(message) = error.get_ref() {
        tracing::warn!("{message}");
    }
    errno.into()
}

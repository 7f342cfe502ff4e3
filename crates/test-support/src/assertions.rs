//! Assertions about files, folders and failed calls.

use std::path::Path;
use std::{fs, io};

use rustix::io::Errno;

use crate::{View, list, stat};

/// Checks what the kernel has cached, and then what is stored.
pub fn now_and_after_remount(view: &mut View, check: impl Fn(&Path)) {
    check(view);
    view.remount();
    println!("checking again after a remount");
    check(view);
}

/// Compares bytes, and prints only where they first differ.
#[track_caller]
pub fn assert_same(found: &[u8], expected: &[u8], what: impl std::fmt::Debug) {
    if found != expected {
        let at = found.iter().zip(expected).take_while(|(found, expected)| found == expected).count();
        let (found, expected) = ((found.len(), found.get(at)), (expected.len(), expected.get(at)));
        panic!("{what:?} differs at byte {at}: length and byte are {found:?}, not {expected:?}");
    }
}

/// Checks both the contents and the size of a file.
#[track_caller]
pub fn assert_holds(path: impl AsRef<Path>, expected: impl AsRef<[u8]>) {
    let (path, expected) = (path.as_ref(), expected.as_ref());
    match fs::read(path) {
        Ok(found) => assert_same(&found, expected, path),
        Err(error) => panic!("reading {path:?}: {error}"),
    }
    assert_eq!(stat(path).len(), expected.len() as u64, "the size of {path:?}");
}

/// Checks that [`list`] finds nothing.
#[track_caller]
pub fn assert_empty(folder: impl AsRef<Path>) {
    assert_eq!(list(folder), [""; 0]);
}

/// The error number of a call, or `None` if it succeeded.
pub fn errno<T>(result: Result<T, impl Into<io::Error>>) -> Option<Errno> {
    result.err().map(|error| Errno::from_io_error(&error.into()).expect("an error from the system"))
}

/// Checks the error number of a call.
#[track_caller]
pub fn assert_fails<T>(result: Result<T, impl Into<io::Error>>, expected: Errno) {
    assert_eq!(errno(result), Some(expected));
}

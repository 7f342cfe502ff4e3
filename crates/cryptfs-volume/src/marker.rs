//! Reads the marker, which keeps a volume shut while a move is unfinished.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

pub use cryptfs_format::marker::Kind;
use cryptfs_format::marker::{HEAD_LEN, Head};
use rustix::fs::{AtFlags, CWD, OFlags};

use crate::disk::{self, Links, read_regular};
use crate::{Key, Location, entries};

/// Fails if a move is unfinished at `location`.
pub fn check_none(location: &Location) -> Result<(), crate::Error> {
    let path = location.marker_path();
    read(CWD, &path).map_err(crate::Error::at(&path))?.map_or(Ok(()), |head| {
        Err(crate::Error::Moving { dir: location.dir.clone(), kind: head.map(|head| head.kind) })
    })
}

/// The move that is unfinished at `location`, for those who only read.
pub fn unfinished(location: &Location) -> Result<Option<Head>, crate::Error> {
    let path = location.marker_path();
    Ok(read(CWD, &path).map_err(crate::Error::at(&path))?.flatten())
}

/// Fails if `key` has a part in an unfinished move in the folder, under whichever name.
pub fn check_none_with(Location { dir, .. }: &Location, key: &Key) -> Result<(), crate::Error> {
    let find = || {
        let root = disk::open_quietly(CWD, dir.as_os_str().as_bytes(), OFlags::RDONLY | OFlags::DIRECTORY)?;
        for name in disk::names(&root)? {
            let name = name?;
            if entries::is_marker(&name)
                && let Some(Some(head)) = read(&root, std::ffi::OsStr::from_bytes(&name).as_ref())?
                && [head.lead, head.other].contains(&key.fingerprint())
            {
                return Ok(Some(head.kind));
            }
        }
        Ok(None)
    };
    match find() {
        Ok(None) => Ok(()),
        Ok(kind) => Err(crate::Error::Moving { dir: dir.clone(), kind }),
        // The caller finds that out, and says it better.
        Err(error) if is_out_of_reach(&error) => Ok(()),
        Err(error) => Err(crate::Error::at(dir)(error)),
    }
}

/// `None` if there is no marker, and `Some(None)` for one that is damaged or closed to this user.
fn read(dir: impl AsFd, path: &Path) -> io::Result<Option<Option<Head>>> {
    let read = match read_regular(dir.as_fd(), path, Links::Refuse, HEAD_LEN) {
        // It is its maker's alone.
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
            let status = rustix::fs::statat(dir, path, AtFlags::SYMLINK_NOFOLLOW);
            status.map(|it| (it.st_size > 0).then_some(None)).map_err(Into::into)
        }
        read => read.map(|bytes| parse(&bytes?)),
    };
    read.or_else(|error| if is_out_of_reach(&error) { Ok(None) } else { Err(error) })
}

fn is_out_of_reach(error: &io::Error) -> bool {
    use io::ErrorKind::{InvalidFilename, NotADirectory, NotFound, PermissionDenied};
    matches!(error.kind(), NotFound | NotADirectory | InvalidFilename | PermissionDenied)
}

/// A crash before the first sync leaves nothing, or zeros.
pub fn parse(bytes: &[u8]) -> Option<Option<Head>> {
    bytes.iter().any(|&byte| byte != 0).then(|| Head::parse(bytes.first_chunk()?))
}

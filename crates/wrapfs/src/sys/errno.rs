//! The errors that mean more than their names say.

use rustix::io::Errno;

pub const NO_ATTRIBUTE: Errno = Errno::NODATA;
pub const NO_KEY: Errno = Errno::NOKEY;
/// Storage has failed to give back what it holds, by a bad sector or its own checksum.
pub const LOST_DATA: &[Errno] = &[Errno::IO, Errno::BADMSG, Errno::UCLEAN, Errno::NODATA];

//! The errors that each system has its own name for.

pub use self::named::*;

#[cfg(target_os = "linux")]
mod named {
    use rustix::io::Errno;

    pub const NO_ATTRIBUTE: Errno = Errno::NODATA;
    pub const NO_KEY: Errno = Errno::NOKEY;
    /// Storage has failed to give back what it holds, by a bad sector or its own checksum.
    pub const LOST_DATA: &[Errno] = &[Errno::IO, Errno::BADMSG, Errno::UCLEAN, Errno::NODATA];
}

#[cfg(target_os = "freebsd")]
mod named {
    use rustix::io::Errno;

    pub const NO_ATTRIBUTE: Errno = Errno::NOATTR;
    pub const NO_KEY: Errno = Errno::NEEDAUTH;
    pub const LOST_DATA: &[Errno] = &[Errno::IO, Errno::BADMSG, Errno::from_raw_os_error(libc::EINTEGRITY)];
}

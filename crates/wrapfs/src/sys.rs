//! The system calls that rustix has no safe wrapper for.

#![allow(unsafe_code)]

use std::ffi::CStr;
use std::io;
use std::ops::{Range, RangeInclusive};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, IntoRawFd, OwnedFd};

use rustix::io::{Errno, Result};

fn check(result: libc::c_int) -> Result<libc::c_int> {
    if result < 0 {
        Err(Errno::from_io_error(&io::Error::last_os_error()).unwrap_or(Errno::IO))
    } else {
        Ok(result)
    }
}

pub(crate) fn sync_file_range(file: BorrowedFd<'_>, range: Range<u64>, flags: u32) -> Result<()> {
    let start = range.start.try_into().map_err(|_| Errno::FBIG)?;
    let len = (range.end - range.start).try_into().map_err(|_| Errno::FBIG)?;
    // SAFETY: the call takes integers only.
    check(unsafe { libc::sync_file_range(file.as_raw_fd(), start, len, flags) }).map(drop)
}

/// One of `fcntl`'s commands for record locks. Returns the kind and the bytes as the call leaves them.
pub(crate) fn record_lock(
    file: BorrowedFd<'_>,
    command: libc::c_int,
    kind: libc::c_int,
    range: RangeInclusive<u64>,
) -> Result<(libc::c_int, RangeInclusive<u64>)> {
    const LAST: u64 = i64::MAX as u64;
    let len = if *range.end() == LAST { 0 } else { range.end() - range.start() + 1 };
    // SAFETY: all zeros are a valid `flock`.
    let mut lock: libc::flock = unsafe { std::mem::zeroed() };
    lock.l_type = kind as _;
    lock.l_start = (*range.start()).try_into().map_err(|_| Errno::OVERFLOW)?;
    lock.l_len = len.try_into().map_err(|_| Errno::OVERFLOW)?;
    // SAFETY: these commands take a `flock`, which outlives the call.
    check(unsafe { libc::fcntl(file.as_raw_fd(), command, &raw mut lock) })?;
    let first = lock.l_start as u64;
    Ok((lock.l_type.into(), first..=if lock.l_len > 0 { first + (lock.l_len - 1) as u64 } else { LAST }))
}

/// Unlike dropping it, this reports what the file system says.
pub(crate) fn close(file: OwnedFd) -> Result<()> {
    // SAFETY: the descriptor is owned, and is not used again whatever the result.
    check(unsafe { libc::close(file.into_raw_fd()) }).map(drop)
}

pub(crate) fn fanotify_init(flags: u32) -> Result<OwnedFd> {
    // SAFETY: the call takes integers only.
    let fd = check(unsafe { libc::fanotify_init(flags, libc::O_RDONLY as u32) })?;
    // SAFETY: the descriptor is new, and nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(fd) })
}

pub(crate) fn fanotify_mark(group: BorrowedFd<'_>, flags: u32, mask: u64, path: &CStr) -> Result<()> {
    // SAFETY: the path ends in a NUL and outlives the call.
    check(unsafe { libc::fanotify_mark(group.as_raw_fd(), flags, mask, libc::AT_FDCWD, path.as_ptr()) })
        .map(drop)
}

/// The bytes of a file's handle, as fanotify reports them.
pub(crate) fn file_handle(file: BorrowedFd<'_>) -> Result<Vec<u8>> {
    const MAX_HANDLE: usize = 128;
    /// `struct file_handle`, with room for the longest handle.
    #[repr(C)]
    struct Handle {
        len: u32,
        kind: i32,
        bytes: [u8; MAX_HANDLE],
    }

    let get = |flags: libc::c_int| {
        let mut handle = Handle { len: MAX_HANDLE as u32, kind: 0, bytes: [0; MAX_HANDLE] };
        let mut mount_id: libc::c_int = 0;
        // SAFETY: the path ends in a NUL, `handle` has the room that its `len` claims, and all
        // three outlive the call.
        check(unsafe {
            libc::name_to_handle_at(
                file.as_raw_fd(),
                c"".as_ptr(),
                (&raw mut handle).cast(),
                &raw mut mount_id,
                flags,
            )
        })?;
        Ok(handle.bytes[..handle.len as usize].to_vec())
    };
    match get(libc::AT_EMPTY_PATH | libc::AT_HANDLE_FID) {
        // AT_HANDLE_FID needs Linux 6.5.
        Err(Errno::INVAL) => get(libc::AT_EMPTY_PATH),
        result => result,
    }
}

/// Reads an attribute of an entry, without following it if it is a link.
pub(crate) fn getxattrat(
    folder: BorrowedFd<'_>,
    entry: &CStr,
    name: &CStr,
    value: &mut [u8],
) -> Result<usize> {
    /// The same on every architecture but Alpha and MIPS, where it gives `ENOSYS`.
    const NUMBER: libc::c_long = 464;
    /// `struct xattr_args`.
    #[repr(C, align(8))]
    struct Arguments {
        value: u64,
        size: u32,
        flags: u32,
    }

    let size = value.len().try_into().map_err(|_| Errno::INVAL)?;
    let arguments = Arguments { value: value.as_mut_ptr().expose_provenance() as u64, size, flags: 0 };
    // SAFETY: both strings end in a NUL, `value` has the room that `arguments` claims, and all
    // four outlive the call.
    let len = unsafe {
        libc::syscall(
            NUMBER,
            folder.as_raw_fd(),
            entry.as_ptr(),
            libc::AT_SYMLINK_NOFOLLOW,
            name.as_ptr(),
            &raw const arguments,
            size_of::<Arguments>(),
        )
    };
    check(len as libc::c_int).map(|len| len as usize)
}

/// Counts of the kernel's pages.
pub(crate) struct CacheState {
    pub(crate) cached: u64,
    pub(crate) dirty: u64,
}

/// What the kernel's cache holds of a range that is not empty. Needs Linux 6.5.
pub(crate) fn cache_state(file: BorrowedFd<'_>, range: Range<u64>) -> Result<CacheState> {
    /// `cachestat`, numbered as [`getxattrat`] is.
    const NUMBER: libc::c_long = 451;
    // `struct cachestat_range`, and `struct cachestat`, which begins with those two counts.
    let range = [range.start, range.end - range.start];
    let mut counts = [0u64; 5];
    // SAFETY: both arrays are laid out as those structures are, and outlive the call.
    let result = unsafe { libc::syscall(NUMBER, file.as_raw_fd(), range.as_ptr(), counts.as_mut_ptr(), 0) };
    check(result as libc::c_int).map(|_| CacheState { cached: counts[0], dirty: counts[1] })
}

/// Takes a read lease and gives it back. `EAGAIN` means that the file is open for writing.
pub(crate) fn try_read_lease(file: BorrowedFd<'_>) -> Result<()> {
    const F_SETSIG: libc::c_int = 10;
    // A writer that comes between is announced by a signal. SIGIO would end the process, and SIGURG is ignored.
    // SAFETY: the call takes integers only.
    check(unsafe { libc::fcntl(file.as_raw_fd(), F_SETSIG, libc::SIGURG) })?;
    // SAFETY: likewise.
    check(unsafe { libc::fcntl(file.as_raw_fd(), libc::F_SETLEASE, libc::F_RDLCK) })?;
    // SAFETY: likewise.
    check(unsafe { libc::fcntl(file.as_raw_fd(), libc::F_SETLEASE, libc::F_UNLCK) }).map(drop)
}

/// Gives this thread a umask of its own.
pub(crate) fn unshare_umask() -> Result<()> {
    // SAFETY: CLONE_FS leaves the descriptor table shared.
    check(unsafe { libc::unshare(libc::CLONE_FS) }).map(drop)
}

/// Sets the owner of the files that this thread creates.
pub(crate) fn set_file_owner(uid: u32, gid: u32) -> Result<()> {
    // SAFETY: the calls take integers only. They report no errors, so each is made twice: the
    // second returns the ID that is then in force.
    let now = unsafe {
        libc::setfsgid(gid);
        libc::setfsuid(uid);
        (libc::setfsuid(uid) as u32, libc::setfsgid(gid) as u32)
    };
    if now == (uid, gid) { Ok(()) } else { Err(Errno::PERM) }
}

/// Has glibc shrink its heaps as soon as their ends are free. By default it keeps as much as the largest table took.
pub(crate) fn keep_heaps_small() {
    #[cfg(target_env = "gnu")]
    // SAFETY: the calls take integers only.
    unsafe {
        libc::mallopt(libc::M_MXFAST, 0);
        // Tables get mappings of their own. No request allocates this much.
        libc::mallopt(libc::M_MMAP_THRESHOLD, 256 << 10);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 256 << 10);
    }
}

/// glibc keeps freed memory that lies between blocks in use, until it is told otherwise.
pub(crate) fn return_free_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: the call takes an integer only.
    unsafe {
        libc::malloc_trim(0);
    }
}

pub(crate) fn is_ignored(signal: libc::c_int) -> bool {
    // SAFETY: all zeros are a valid `sigaction`. With no new action, the call only fills it in.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    }
}

/// The kernel keeps a sleeping thread's registers. On other processors this does nothing.
pub(crate) fn clear_vector_registers() {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: each block runs only on a processor that has its instructions, and changes only
    // registers that it declares clobbered.
    unsafe {
        use std::arch::asm;
        if is_x86_feature_detected!("avx512vl") {
            asm!(
                ".irp n,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31",
                r"vpxord xmm\n, xmm\n, xmm\n",
                ".endr",
                clobber_abi("C")
            );
        }
        if is_x86_feature_detected!("avx") {
            asm!("vzeroall", clobber_abi("C"));
        } else {
            asm!(
                ".irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15",
                r"pxor xmm\n, xmm\n",
                ".endr",
                clobber_abi("C")
            );
        }
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: this changes only registers that it declares clobbered.
    unsafe {
        std::arch::asm!(
            ".irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31",
            r"movi v\n\().2d, #0",
            ".endr",
            clobber_abi("C")
        );
    }
}

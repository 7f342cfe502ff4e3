//! This process's heaps, signals and registers.

/// Has glibc shrink its heaps as soon as their ends are free, so that the memory of forgotten nodes goes back to the
/// system. By default it keeps as much as the largest table took.
pub fn keep_heaps_small() {
    #[cfg(target_env = "gnu")]
    // SAFETY: the calls take integers only.
    unsafe {
        libc::mallopt(libc::M_MXFAST, 0);
        // Each further arena would reserve 64 MiB of address space.
        libc::mallopt(libc::M_ARENA_MAX, 1);
        // Large tables get mappings of their own. A file's shadow takes up to 1 MiB, and with less than these each
        // file that is written would fault all of that in again.
        libc::mallopt(libc::M_MMAP_THRESHOLD, 1536 << 10);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 2 << 20);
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

/// The machine's memory, in pages.
pub(crate) fn memory_pages() -> u64 {
    // SAFETY: the call takes an integer only.
    unsafe { libc::sysconf(libc::_SC_PHYS_PAGES) as u64 }
}

/// Whether the signal's disposition is `SIG_IGN`, which signal-hook cannot tell.
pub(crate) fn is_ignored(signal: libc::c_int) -> bool {
    // SAFETY: all zeros are a valid `sigaction`. With no new action, the call only fills it in.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    }
}

/// The kernel keeps a sleeping thread's registers, keys included. This does nothing except on x86-64 and AArch64.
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

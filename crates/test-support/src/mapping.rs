//! Shared mappings of whole files.

#![expect(unsafe_code, reason = "there is no safe way to map a file")]

use std::fs::File;

use memmap2::MmapMut;

/// Maps all of a file, shared and writable.
pub fn map_shared(file: &File) -> MmapMut {
    // SAFETY: the file is in the test's own sandbox. Tests change it by other means only while
    // they hold no slice of the mapping.
    unsafe { MmapMut::map_mut(file) }.unwrap()
}

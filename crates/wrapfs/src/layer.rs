//! The trait that a stackable file system implements.

use std::ffi::{OsStr, OsString};
use std::io::{Error, Result};
use std::ops::Range;

use lowerfs::ffi::OsStrExt;

use crate::{LowerFile, LowerFolder, Region, StoredName};

/// Says how names, link targets, attributes, sizes and contents are stored. *Clear* is what
/// programs see, and *stored* is what the level below holds. Every method passes through by
/// default.
///
/// | To change | Write |
/// |---|---|
/// | names | [`stored_name`](Self::stored_name), [`clear_name`](Self::clear_name) |
/// | link targets | [`stored_target`](Self::stored_target), [`clear_target`](Self::clear_target), [`clear_target_len`](Self::clear_target_len) |
/// | attributes | the four methods with `attribute` in their names |
/// | bytes, leaving zeros and offsets alone | [`read`](Self::read), [`write`](Self::write) |
/// | zeros, offsets or sizes | also [`clear_size`](Self::clear_size), [`set_size`](Self::set_size), [`reserve`](Self::reserve), [`punch_hole`](Self::punch_hole), [`find_region`](Self::find_region) |
///
/// Modes, owners, times, ACLs, hard links and special files always pass through.
///
/// A method that a later version adds will by default call these, do nothing, or fail with
/// `Unsupported`. It will not take data past a layer that does not know of it.
///
/// # Threads
///
/// Methods are called from several threads at once, also for one folder or file. But entries are
/// created in and removed from a folder one at a time, and a call that changes a file's contents
/// has the file to itself, unless the layer [`writes_in_parallel`](Self::writes_in_parallel). The one
/// exception is the conflict copy of a file that was replaced from outside while it was being
/// written, which is created at any time, under a name of its own.
///
/// One of those threads may have `SCHED_IDLE` and be pinned to a core, and a thread that it starts inherits both. So
/// start any threads of your own when you build the layer.
///
/// # Errors
///
/// An error made from an `errno` reaches the program as it is, except that `ENOSYS` becomes
/// `EOPNOTSUPP`. So does an
/// [`ErrorKind`](std::io::ErrorKind) from this table:
///
/// | Kind | `errno` |
/// |---|---|
/// | `NotFound` | `ENOENT` |
/// | `PermissionDenied` | `EACCES` |
/// | `AlreadyExists` | `EEXIST` |
/// | `InvalidInput` | `EINVAL` |
/// | `InvalidFilename` | `ENAMETOOLONG` |
/// | `Unsupported` | `EOPNOTSUPP` |
/// | `ReadOnlyFilesystem` | `EROFS` |
/// | `StorageFull` | `ENOSPC` |
/// | `QuotaExceeded` | `EDQUOT` |
/// | `FileTooLarge` | `EFBIG` |
///
/// Any other error becomes `EIO`. So does a panic, after which the state that the call was given is
/// replaced. Either way only that request fails.
///
/// An error's message is logged through `tracing`, in a span with the stored entry's inode number.
#[allow(unused_variables)]
pub trait Layer: Send + Sync + 'static {
    /// What the layer remembers about a folder, or `()`. It is a cache: a default one may replace it
    /// at any time, while calls that are under way go on with the old one.
    #[doc(alias = "Dir")]
    type Folder: Default + Send + Sync;

    /// What the layer remembers about an open file, or `()`. It is a cache, and must never hold
    /// bytes that are yet to be stored: a default one may replace it whenever no call is using it.
    /// All who have the file open share it, but in [shared](crate::MountOptions::shared) mode it
    /// lasts only while wrapfs keeps other machines from changing the file. Other calls get a new one.
    type File: Default + Send + Sync;

    /// The stored name that the entry `name` has, or would get if it were created now. This is
    /// asked for every use of a name, which has at most 255 bytes.
    fn stored_name(
        &self,
        folder: &Self::Folder,
        below: &dyn LowerFolder,
        name: &OsStr,
    ) -> Result<StoredName> {
        StoredName::new(name.as_bytes())
    }

    /// The clear name of a stored entry, or `None` to leave it out of listings. An error fails the
    /// listing.
    fn clear_name(
        &self,
        folder: &Self::Folder,
        below: &dyn LowerFolder,
        stored: &StoredName,
    ) -> Result<Option<OsString>> {
        Ok(Some(stored.as_os_str().to_owned()))
    }

    /// Another program created, changed or removed `stored`. Returns the clear names that this
    /// concerns, so that the kernel stops trusting what it has cached under them.
    ///
    /// The default asks [`clear_name`](Self::clear_name), which is enough unless names depend on
    /// side files. Those may be gone by now, so remember such names in [`Folder`](Self::Folder).
    /// After an error, all of the folder's names are checked again, which is slow.
    #[doc(alias("invalidate", "fanotify"))]
    fn changed_outside(
        &self,
        folder: &Self::Folder,
        below: &dyn LowerFolder,
        stored: &StoredName,
    ) -> Result<Vec<OsString>> {
        Ok(self.clear_name(folder, below, stored)?.into_iter().collect())
    }

    /// Called before an entry is created or renamed to `stored`, for writing side files. An error
    /// refuses the entry.
    fn before_create(
        &self,
        folder: &Self::Folder,
        below: &dyn LowerFolder,
        name: &OsStr,
        stored: &StoredName,
    ) -> Result<()> {
        Ok(())
    }

    /// Called once `stored` has been removed or renamed away, or could not be created, for removing
    /// side files. Returns the clear names that now lead to another entry because of that, as when
    /// one entry hid another. Most layers have none. An error is only logged.
    fn after_remove(
        &self,
        folder: &Self::Folder,
        below: &dyn LowerFolder,
        stored: &StoredName,
    ) -> Result<Vec<OsString>> {
        Ok(Vec::new())
    }

    /// Called on a folder that has just been made, before any program sees it, for writing side
    /// files. After an error the folder is removed again. The root is never passed: preparing it is
    /// for whoever sets up the storage.
    #[doc(alias("init_dir", "mkdir"))]
    fn furnish_folder(&self, folder: &Self::Folder, below: &dyn LowerFolder) -> Result<()> {
        Ok(())
    }

    /// Whether a file that [`clear_name`](Self::clear_name) hides may be deleted when nothing else
    /// keeps its folder from being removed. If the folder stays after all, small ones are put back.
    #[doc(alias("is_disposable", "rmdir"))]
    fn is_litter(&self, folder: &Self::Folder, below: &dyn LowerFolder, stored: &StoredName) -> Result<bool> {
        Ok(false)
    }

    /// How a symbolic link's target is stored. The result may hold no NUL.
    #[doc(alias = "symlink")]
    fn stored_target(&self, target: &[u8]) -> Result<Vec<u8>> {
        Ok(target.to_vec())
    }

    /// The inverse of [`stored_target`](Self::stored_target).
    #[doc(alias = "readlink")]
    fn clear_target(&self, stored: &[u8]) -> Result<Vec<u8>> {
        Ok(stored.to_vec())
    }

    /// The length of a link's clear target, from that of the stored one.
    fn clear_target_len(&self, stored_len: u64) -> u64 {
        stored_len
    }

    /// How the name of an extended attribute is stored. Both names are whole, as in `user.colour`.
    /// Attributes in `system.`, which are ACLs, never reach a layer.
    ///
    /// The level below interprets `security.` attributes, and refuses namespaces that it does not
    /// know. So store a changed name or value under `user.`, and leave the others as they are.
    #[doc(alias = "xattr")]
    fn stored_attribute_name(&self, name: &[u8]) -> Result<Vec<u8>> {
        Ok(name.to_vec())
    }

    /// The clear name of a stored attribute, or `None` to hide it. `value` reads its stored value.
    fn clear_attribute_name(
        &self,
        stored: &[u8],
        value: &dyn Fn() -> Result<Vec<u8>>,
    ) -> Result<Option<Vec<u8>>> {
        Ok(Some(stored.to_vec()))
    }

    /// How the value of the attribute with the clear name `name` is stored.
    fn stored_attribute_value(&self, name: &[u8], value: &[u8]) -> Result<Vec<u8>> {
        Ok(value.to_vec())
    }

    /// The inverse of [`stored_attribute_value`](Self::stored_attribute_value).
    fn clear_attribute_value(&self, name: &[u8], stored: &[u8]) -> Result<Vec<u8>> {
        Ok(stored.to_vec())
    }

    /// A regular file's clear size, from its stored size alone. A new file is stored empty, so zero
    /// must give zero.
    fn clear_size(&self, stored_size: u64) -> u64 {
        stored_size
    }

    /// Puts the clear bytes from `offset` on into `buffer`, and returns how many. If that leaves
    /// room it is asked for the rest, until it returns zero for the end of the file.
    ///
    /// The kernel reads whole pages, so an error costs programs at least 4 KiB.
    fn read(
        &self,
        file: &Self::File,
        below: &dyn LowerFile,
        buffer: &mut [u8],
        offset: u64,
    ) -> Result<usize> {
        below.read_at(buffer, offset)
    }

    /// Stores all of `data` at the clear `offset`. If that is past the end of the file, the gap
    /// must read as zeros.
    ///
    /// A program's `write` waits for this, and gets its error. The pages of a mapping come later and
    /// in any order, so their errors reach `msync`, `fsync` or `close`.
    fn write(&self, file: &Self::File, below: &dyn LowerFile, data: &[u8], offset: u64) -> Result<()> {
        below.write_at(data, offset)
    }

    /// Whether [`write`](Self::write), [`set_size`](Self::set_size) and
    /// [`punch_hole`](Self::punch_hole) may run beside any other call on the same file. The layer
    /// then does its own locking.
    fn writes_in_parallel(&self) -> bool {
        false
    }

    /// Cuts the file to a clear size, or lengthens it with clear zeros.
    #[doc(alias = "truncate")]
    fn set_size(&self, file: &Self::File, below: &dyn LowerFile, size: u64) -> Result<()> {
        below.set_size(size)
    }

    /// Reserves the space for a clear range, leaving the size and contents as they are. A layer
    /// that cannot may fail with `Unsupported`.
    #[doc(alias = "fallocate")]
    fn reserve(&self, file: &Self::File, below: &dyn LowerFile, range: Range<u64>) -> Result<()> {
        below.reserve(range)
    }

    /// Makes a clear range read as zeros, leaving the size as it is. The range may reach past the
    /// end. A layer that cannot may fail with `Unsupported`.
    fn punch_hole(&self, file: &Self::File, below: &dyn LowerFile, range: Range<u64>) -> Result<()> {
        below.punch_hole(range)
    }

    /// The first clear offset from `offset` on that is in such a region, or `None` if the file ends
    /// first. The end of the file counts as a hole. Zeros may be called data, but `cp` and `tar`
    /// skip whatever is called a hole.
    #[doc(alias("lseek", "SEEK_DATA", "SEEK_HOLE"))]
    fn find_region(
        &self,
        file: &Self::File,
        below: &dyn LowerFile,
        region: Region,
        offset: u64,
    ) -> Result<Option<u64>> {
        below.find_region(region, offset)
    }

    /// Makes the file durable, as `fsync` does, or as `fdatasync` if `data_only`.
    fn sync(&self, file: &Self::File, below: &dyn LowerFile, data_only: bool) -> Result<()> {
        below.sync(data_only)
    }
}

/// [`Layer::read`] until `buffer` is full or the file ends. The kernel would fill the rest with zeros.
pub fn read_fully<L: Layer>(
    layer: &L,
    file: &L::File,
    below: &dyn LowerFile,
    buffer: &mut [u8],
    offset: u64,
) -> Result<usize> {
    let mut done = 0;
    while done < buffer.len() {
        match layer.read(file, below, &mut buffer[done..], offset + done as u64)? {
            0 => break,
            len if len > buffer.len() - done => {
                return Err(Error::other("the layer read more than it had room for"));
            }
            len => done += len,
        }
    }
    Ok(done)
}

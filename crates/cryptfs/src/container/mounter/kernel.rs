//! Mounts an image with root's rights: a loop device, and the kernel's ext4 on top of the outer view.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use lowerfs::paths::proc_path;
use lowerfs::{block, fanotify};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::mount::{self, FsMountFlags, FsOpenFlags, MountAttrFlags, MoveMountFlags, UnmountFlags};

use super::messages::AttachOrder;
use super::owner::hand_over;
use crate::container::e2fs::BLOCK_SIZE;
use crate::container::folder::ContainerFolder;
use crate::os::mounts;

/// The inner file system. Nothing here keeps it busy, so a plain `umount` ends it, and returns once all is stored.
pub(super) struct InnerMount {
    pub device: u64,
    pub node: PathBuf,
    /// Tells this use of the loop device from a later one.
    sequence: u64,
    /// The fanotify group that hears of every use, if that is asked for.
    uses: Option<OwnedFd>,
    _request_size: RequestSize,
}

impl InnerMount {
    /// `image` must be open for direct I/O. Otherwise the outer view would cache every block once more.
    pub fn attach(folder: &ContainerFolder, image: &File, order: &AttachOrder) -> io::Result<Self> {
        let (node, loop_device) = block::attach_loop(image.as_fd(), BLOCK_SIZE as u32)?;
        let (device, sequence) = (loop_device.metadata()?.rdev(), block::disk_sequence(loop_device.as_fd())?);
        let _request_size = RequestSize::set(&node);
        let mut inner = Self { _request_size, device, node, sequence, uses: None };
        let mut flags = MountAttrFlags::MOUNT_ATTR_NOSUID | MountAttrFlags::MOUNT_ATTR_NODEV;
        flags.set(MountAttrFlags::MOUNT_ATTR_RDONLY, order.read_only);
        flags.set(MountAttrFlags::MOUNT_ATTR_NOEXEC, order.noexec);
        flags.set(MountAttrFlags::MOUNT_ATTR_NOATIME, order.noatime);
        let (mount, root) = inner.mount_nowhere(order.read_only, flags)?;
        if !order.read_only {
            hand_over(&root, folder.owner()?, order.allow_other)?;
        }
        inner.uses = order.watches_use.then(|| fanotify::watch_uses(root.as_fd())).transpose()?;
        // This goes by descriptors, so no change of a path can put it anywhere but on the outer view.
        let by_descriptors =
            MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
        mount::move_mount(mount, "", folder, "", by_descriptors)?;
        Ok(inner)
    }

    /// Opens the root, wherever the file system is mounted and even if that is nowhere. `None` if it has gone.
    pub fn open_root(&self) -> Option<OwnedFd> {
        let _device = self.open_if_mounted()?;
        // A second mount must agree with the first on this, and an error can have made that one read-only.
        let mount = |is_read_only| self.mount_nowhere(is_read_only, MountAttrFlags::empty()).ok();
        Some(mount(false).or_else(|| mount(true))?.1)
    }

    /// Whether the file system still exists, in any namespace or none.
    pub fn is_alive(&self) -> bool {
        self.open_if_mounted().is_some()
    }

    /// The loop device cannot pass to another file while it is open. One that is mounted refuses `O_EXCL`.
    fn open_if_mounted(&self) -> Option<File> {
        let device = File::open(&self.node).ok()?;
        let is_busy = || {
            let exclusive = File::options().read(true).custom_flags(libc::O_EXCL).open(&self.node);
            exclusive.is_err_and(|error| error.kind() == ErrorKind::ResourceBusy)
        };
        (block::disk_sequence(device.as_fd()).ok()? == self.sequence && is_busy()).then_some(device)
    }

    /// Takes the file system off the outer view. Returns false if programs keep it there, which `force` overrules.
    pub fn unmount(&self, folder: &ContainerFolder, force: bool) -> io::Result<bool> {
        let (table, point) = (mounts::all().map_err(io::Error::other)?, fs::read_link(proc_path(folder))?);
        if !table.iter().any(|mount| mount.device == self.device && mount.point == point) {
            return Ok(true);
        }
        // For `umount`, the path of the outer root leads on to what is mounted on top.
        match mount::unmount(
            proc_path(folder),
            if force { UnmountFlags::DETACH } else { UnmountFlags::empty() },
        ) {
            Err(Errno::BUSY) => Ok(false),
            result => Ok(result.map(|()| true)?),
        }
    }

    /// If programs or other mounts still hold the file system, stores what they have written and fails all their
    /// later calls. Otherwise they would go on reading from the cache, and writing to it.
    pub fn cut_off(&self) -> io::Result<()> {
        self.open_root().map_or(Ok(()), |root| block::shut_down(root.as_fd()))
    }

    /// Whether a program has opened, read or written anything since the last call.
    pub fn was_used(&self) -> bool {
        self.uses.as_ref().is_some_and(|group| fanotify::drain(group.as_fd()))
    }

    /// A mount that is in no namespace, and its open root. A file system that is mounted already is shared.
    fn mount_nowhere(&self, is_read_only: bool, flags: MountAttrFlags) -> io::Result<(OwnedFd, OwnedFd)> {
        let context = mount::fsopen("ext4", FsOpenFlags::FSOPEN_CLOEXEC)?;
        mount::fsconfig_set_string(&context, "source", &self.node)?;
        // A discard becomes a hole in the image. The inode tables are holes from the start, and need no zeroing.
        // A mount through udisks may have made `nodelalloc` the default.
        let options: &[&str] = if is_read_only { &["ro"] } else { &["discard", "noinit_itable", "delalloc"] };
        options.iter().try_for_each(|option| mount::fsconfig_set_flag(&context, *option))?;
        mount::fsconfig_create(&context)?;
        let mount = mount::fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, flags)?;
        let root = rustix::fs::openat(&mount, ".", OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?;
        Ok((mount, root))
    }
}

/// Keeps a loop device's requests to the 1 MiB that FUSE takes at once. A longer one would go as two, with a stored page in
/// common. The setting outlasts this use of the device, so it is put back.
struct RequestSize(PathBuf, Vec<u8>);

impl RequestSize {
    fn set(node: &Path) -> Self {
        let setting = mounts::block_setting(node, "queue/max_sectors_kb");
        let before = fs::read(&setting).unwrap_or_default();
        let _ = fs::write(&setting, "1024");
        Self(setting, before)
    }
}

impl Drop for RequestSize {
    fn drop(&mut self) {
        let _ = fs::write(&self.0, &self.1);
    }
}

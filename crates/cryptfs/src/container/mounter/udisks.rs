//! Mounts an image without root: udisks sets up the loop device and mounts it, and the view becomes a link to there.

use std::cell::Cell;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use lowerfs::storage::mountinfo;
use rustix::fs::{FallocateFlags, Mode, OFlags, fallocate, fstat, fstatvfs, openat, syncfs};

use super::messages::AttachOrder;
use super::owner::hand_over;
use crate::container::folder::ContainerFolder;
use crate::container::{e2fs, refusals};
use crate::diagnostic::{Diagnostic, Result, reason};
use crate::os::programs::SearchArea;
use crate::os::udisks::Udisks;
use crate::os::{self, fuse, mounts, paths, view_link};
use crate::output::escape;

const WITHOUT_UDISKS: &str =
    "run the command with sudo; or mount it with -o image, and read the image with debugfs or fuse2fs";
/// From this kernel on, ext4 refuses every write once its journal has failed. Older ones do only without `delalloc`.
const FAILS_WRITES: (u8, u8) = (6, 6);
/// From this kernel on, a loop device asks for the size of its file in root's name, which FUSE may refuse.
const ASKS_FOR_SIZE: (u8, u8) = (6, 17);

/// Refuses a container that udisks will not mount for this process, or not in this way.
pub(super) fn check_available(dir: &Path, view: &Path, allows_others: bool) -> Result<()> {
    let why_not = match Udisks::connect().map(|udisks| udisks.is_permitted()) {
        Ok(Ok(true)) => None,
        Ok(Ok(false)) => Some("polkit does not allow that here, as in any login from another machine".into()),
        Ok(Err(error)) if error.kind() == ErrorKind::NotFound => {
            Some("the package udisks2 or polkitd is not installed".into())
        }
        Ok(Err(error)) => Some(format!("udisks does not answer: {}", escape(reason(&error)))),
        Err(_) => Some("this system has no D-Bus to reach udisks on".into()),
    };
    if let Some(why_not) = why_not {
        let line =
            format!("{} is a container, and mounting one needs root or udisks, but {why_not}", escape(dir));
        return Err(Diagnostic::new(line, WITHOUT_UDISKS));
    }
    if view == dir {
        return Err(refusals::unfit(dir, "covering its folder without root", "name a VIEW, or use sudo"));
    }
    if allows_others {
        return Err(refusals::unfit(
            dir,
            "-o allow_other without root",
            "leave that option out, or use sudo",
        ));
    }
    if !fuse::may_allow_others() && os::kernel_version() >= ASKS_FOR_SIZE {
        return Err(needs_allow_other(dir));
    }
    Ok(())
}

fn needs_allow_other(dir: &Path) -> Diagnostic {
    Diagnostic::new(
        format!(
            "on this kernel, udisks can mount the container in {} only if FUSE lets root in",
            escape(dir)
        ),
        "add the line user_allow_other to /etc/fuse.conf, then mount again; or run the command with sudo",
    )
}

/// The inner file system. As with root's mount, nothing here keeps it busy, and the loop device goes with it.
pub(super) struct UdisksMount {
    pub device: u64,
    pub node: PathBuf,
    /// Tells this use of the loop device from a later one.
    sequence: u64,
    view: PathBuf,
    /// What the device had read and written at the last [`was_used`](Self::was_used).
    traffic: Cell<[u64; 2]>,
    stranded: Cell<Option<Stranded>>,
}

/// A file system that has been unmounted from under its programs. Only root could shut it down.
pub(super) struct Stranded {
    root: OwnedFd,
    node: PathBuf,
    /// A nameless file that has all the free blocks. The next `e2fsck` frees them.
    _filler: Option<OwnedFd>,
    /// How many sectors had been written when the last sync ended.
    written: u64,
}

impl UdisksMount {
    /// Writes into the image the mount options that udisks does not pass on.
    pub fn prepare(image: &File, view: &Path) -> Result<()> {
        // Unless root may call `statfs` on the outer view, the loop device offers discards and then fails them.
        let discards = mounts::view_at(view)?.is_some_and(|outer| outer.has("allow_other"));
        e2fs::set_mount_options(
            image,
            [("discard", discards), ("nodelalloc", os::kernel_version() < FAILS_WRITES)],
        )
    }

    /// `image` must be open for direct I/O.
    pub fn attach(folder: &ContainerFolder, image: &File, order: &AttachOrder) -> Result<Self> {
        let failed = |error: io::Error| {
            Diagnostic::new(
                format!(
                    "udisks cannot mount the container in {}: {}",
                    escape(&folder.dir),
                    escape(reason(&error))
                ),
                match error.kind() {
                    ErrorKind::PermissionDenied => {
                        "the login that mounted it must be at the machine, and active; or unmount it, and use sudo"
                    }
                    _ if order.read_only => {
                        "if it was not closed properly, mount it, or a copy of it, for writing once"
                    }
                    _ => "`cryptfs check` shows whether it is damaged; with sudo, udisks is not needed",
                },
            )
        };
        let udisks = Udisks::connect().map_err(failed)?;
        let node = udisks.set_up_loop(image.as_fd(), order.read_only).map_err(failed)?;
        let flags = [(order.read_only, "ro"), (order.noexec, "noexec"), (order.noatime, "noatime")];
        let flags = Vec::from_iter(flags.into_iter().filter_map(|(is_set, flag)| is_set.then_some(flag)));
        let mounted = match udisks.mount(&node, &flags.join(",")) {
            // A desktop mounts each loop device of its user, unless the package's udev rule is there.
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
            Err(_) if block_file(&node, "size").trim() == "0" => Err(needs_allow_other(&folder.dir)),
            mounted => mounted.map_err(failed),
        };
        // This sets the flag `autoclear` of a mounted device. udisks's own call for that would `stat` the image as root.
        let deleted = udisks.delete_loop(&node).map_err(failed);
        mounted?;
        let device = fs::metadata(&node).map_err(failed)?.rdev();
        let (view, (traffic, stranded)) = (order.view.clone().into(), Default::default());
        let sequence = sequence_of(&node).unwrap_or_default();
        let inner = Self { device, node, sequence, view, traffic, stranded };
        let shown = deleted.and_then(|()| inner.show(folder, &flags, order.read_only));
        shown.inspect_err(|_| _ = udisks.unmount(&inner.node, true)).map(|()| inner)
    }

    /// Points the view at the mount, if that is as it was asked for.
    fn show(&self, folder: &ContainerFolder, flags: &[&str], is_read_only: bool) -> Result<()> {
        let mount = self.mount().filter(|mount| flags.iter().all(|flag| mount.has(flag)));
        let (mount, root) = mount.zip(self.open_root()).ok_or_else(|| Diagnostic::new(
            format!("the container in {} was mounted with other options, or belongs to another user", escape(&folder.dir)),
            "turn off the desktop's automounting; or mount it with sudo, which gives it to the owner of its folder",
        ))?;
        if !is_read_only {
            let handed = folder.owner().and_then(|owner| hand_over(&root, owner, false));
            handed.map_err(|error| Diagnostic {
                hint: "mount it with sudo once, which gives it to the owner of its folder".into(),
                ..Diagnostic::io("take over the container in", &folder.dir, error)
            })?;
        }
        view_link::point_at(&self.view, Some(&mount.point)).map_err(Diagnostic::at(&self.view))
    }

    /// Whether the loop device still has the image.
    pub fn is_alive(&self) -> bool {
        sequence_of(&self.node) == Some(self.sequence)
    }

    fn mount(&self) -> Option<mounts::MountEntry> {
        mountinfo::of_device(self.device).filter(|_| self.is_alive())
    }

    /// Opens the root. `None` if it is no longer mounted.
    pub fn open_root(&self) -> Option<OwnedFd> {
        let root = paths::open_folder(&self.mount()?.point).ok()?;
        fstat(&root).is_ok_and(|it| it.st_dev == self.device).then_some(root)
    }

    /// Returns false if programs keep it mounted, which `force` overrules.
    pub fn unmount(&self, force: bool) -> io::Result<bool> {
        let unmount = |lazily| Udisks::connect()?.unmount(&self.node, lazily);
        // Programs in another mount namespace do not keep this mount busy, and no path leads to their file system once it
        // has gone. So the root is opened first, which does keep it busy.
        let is_used = !SearchArea::Device(self.device).programs().is_empty();
        let held = is_used.then(|| self.open_root()).flatten();
        // This keeps new programs out while udisks is at work.
        let _ = force.then(|| view_link::point_at(&self.view, None));
        let unmounted = self
            .mount()
            .map_or(Ok(()), |_| unmount(false))
            .or_else(|error| self.mount().map_or(Ok(()), |_| Err(error)));
        if unmounted.is_err() && !force {
            return Ok(false);
        }
        let _ = view_link::point_at(&self.view, None);
        // A bind mount can hold it too.
        let Some(root) = held.or_else(|| self.open_root()) else {
            return unmounted.map(|()| true);
        };
        let (_filler, unmounted) = (fill(&root), unmounted.or_else(|_| unmount(true)));
        let synced = syncfs(&root);
        let (node, written) = (self.node.clone(), traffic(&self.node)[1]);
        self.stranded.set(Some(Stranded { root, node, _filler, written }));
        unmounted.and(synced.map_err(Into::into)).map(|()| true)
    }

    /// Gives the file system, if [`unmount`](Self::unmount) has left it to its programs.
    pub fn take_stranded(&self) -> Option<Stranded> {
        self.stranded.take()
    }

    /// Whether the device has been read or written since the last call. Only root hears of reads from the cache.
    pub fn was_used(&self) -> bool {
        let now = traffic(&self.node);
        self.traffic.replace(now) != now
    }
}

impl Stranded {
    /// Fails all later writes, once the daemon refuses the image's. Fails itself if one has come since the last sync.
    pub fn stop(self) -> Result<()> {
        let _ = syncfs(&self.root);
        let has_lost = traffic(&self.node)[1] != self.written;
        fail_journal(&self.root);
        if has_lost {
            let line = "programs went on writing to the container while it was taken away";
            return Err(Diagnostic::new(line, "check the files that they were writing"));
        }
        Ok(())
    }
}

/// Has ext4 commit a change now. On a device that refuses writes, its journal fails, and with it every later change.
pub(super) fn fail_journal(root: impl AsFd) {
    let _ = fstat(&root).and_then(|it| rustix::fs::fchmod(&root, Mode::from_raw_mode(it.st_mode)));
    let _ = rustix::fs::fsync(root);
}

/// Takes all free blocks, so that a program gets `ENOSPC` for new data that the last sync would miss. They stay holes.
fn fill(root: &OwnedFd) -> Option<OwnedFd> {
    let filler = openat(root, ".", OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty()).ok()?;
    let _ = fallocate(&filler, FallocateFlags::empty(), 0, fstatvfs(root).ok()?.f_bfree * e2fs::BLOCK_SIZE);
    Some(filler)
}

/// How many sectors a device has been asked to read, and to write.
fn traffic(node: &Path) -> [u64; 2] {
    let counters = block_file(node, "stat");
    [2, 6].map(|field| counters.split_whitespace().nth(field).and_then(|it| it.parse().ok()).unwrap_or(0))
}

/// A number that changes whenever a loop device is given another file, or none.
fn sequence_of(node: &Path) -> Option<u64> {
    block_file(node, "diskseq").trim().parse().ok()
}

fn block_file(node: &Path, name: &str) -> String {
    fs::read_to_string(mounts::block_setting(node, name)).unwrap_or_default()
}

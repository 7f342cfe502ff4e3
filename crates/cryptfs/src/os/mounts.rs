//! Finds views in the kernel's mount table. That never calls into a file system, so it works on dead views.

use std::collections::HashSet;
use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::Duration;

use cryptfs_volume::diagnostic::{Diagnostic, Result};
pub use lowerfs::storage::mountinfo::MountEntry;
use lowerfs::storage::mountinfo::{self, OWN_TABLE};
use wrapfs::MountOptions;

use super::{own_user, paths, process, view_link};

/// The FUSE subtype of a view. The kernel shows its type as `fuse.cryptfs`.
pub const VIEW_SUBTYPE: &str = "cryptfs";
/// The subtype of the mounts that `--ciphertext` adds.
pub const CIPHERTEXT_SUBTYPE: &str = "cryptfs-stored";
/// The subtype of the gocryptfs program's mounts. In reverse mode, `-reverse` follows.
const GOCRYPTFS_SUBTYPE: &str = "gocryptfs";

/// `options`, with the subtype and the source by which the mount of the lower folder `dir` is found again.
pub fn labelled(mut options: MountOptions, subtype: &str, dir: &Path) -> MountOptions {
    (options.kind, options.source) = (subtype.into(), dir.to_string_lossy().into_owned());
    options
}

fn is_view(mount: &MountEntry) -> bool {
    mount.fuse_subtype() == Some(VIEW_SUBTYPE) && mount.owner.is_some()
}

/// Every mount that this process can see. A [view that is a link](view_link) has the link as its point.
pub fn all() -> Result<Vec<MountEntry>> {
    let table = Path::new(OWN_TABLE);
    let mut all = mountinfo::read(table).map_err(|error| Diagnostic::io("read", table, error))?;
    for view in all.iter_mut().filter(|mount| is_view(mount)) {
        if let Some(link) = view.owner.and_then(|owner| view_link::of_mount_point(&view.point, owner)) {
            view.point = link;
        }
    }
    Ok(all)
}

/// Every Cryptfs view that this process can see.
pub fn views() -> Result<Vec<MountEntry>> {
    Ok(all()?.into_iter().filter(is_view).collect())
}

/// Whether this user has made the mount.
pub fn is_own(view: &MountEntry) -> bool {
    view.owner == Some(own_user())
}

/// The views that this user has mounted.
pub fn own_views() -> Result<Vec<MountEntry>> {
    Ok(views()?.into_iter().filter(is_own).collect())
}

/// The first mount of each view.
pub fn without_bind_mounts(views: impl IntoIterator<Item = MountEntry>) -> Vec<MountEntry> {
    let mut seen = HashSet::new();
    views.into_iter().filter(|view| seen.insert(view.device)).collect()
}

/// Every mount of `--ciphertext` that this process can see.
pub fn ciphertext_mounts() -> Result<Vec<MountEntry>> {
    Ok(all()?.into_iter().filter(|mount| mount.fuse_subtype() == Some(CIPHERTEXT_SUBTYPE)).collect())
}

/// A process in whose mount namespace there is such a view.
pub fn process_seeing(is_wanted: impl Fn(&MountEntry) -> bool) -> Option<i32> {
    process::all_pids().into_iter().find(|pid| {
        let table = mountinfo::read(format!("/proc/{pid}/mountinfo").as_ref()).unwrap_or_default();
        table.iter().any(|mount| is_view(mount) && is_wanted(mount))
    })
}

/// The view at the resolved path `point`, unless another kind of mount lies on top of it. For a container this is the
/// outer view.
pub fn view_at(point: &Path) -> Result<Option<MountEntry>> {
    let table = all()?;
    let top = mountinfo::topmost(&table, point).map(|top| outer_view(&table, top).unwrap_or(top));
    Ok(top.filter(|mount| is_view(mount)).cloned())
}

/// The view of the container whose inner file system `mount` is. If udisks has mounted it, only the loop device tells.
fn outer_view<'a>(table: &'a [MountEntry], mount: &MountEntry) -> Option<&'a MountEntry> {
    mountinfo::outer_view(table, mount).or_else(|| {
        let node = Some(&mount.source).filter(|it| it.as_os_str().as_bytes().starts_with(b"/dev/loop"))?;
        let image =
            PathBuf::from(OsString::from_vec(std::fs::read(block_setting(node, "loop/backing_file")).ok()?));
        let is_it = |view: &&MountEntry| {
            Some(&view.point)
                == view.owner.and_then(|owner| view_link::of_mount_point(image.parent()?, owner)).as_ref()
        };
        table.iter().filter(|it| is_view(it)).rfind(is_it)
    })
}

/// The inner file system on `view`, if that is the view of an unlocked container.
pub fn inner_of(view: &MountEntry) -> Option<MountEntry> {
    inner_of_device(view.device)
}

/// The same for the view with this device number.
pub fn inner_of_device(device: u64) -> Option<MountEntry> {
    let table = all().ok()?;
    table.iter().find(|it| outer_view(&table, it).is_some_and(|view| view.device == device)).cloned()
}

/// The device number that programs see on the files of the view with this one.
pub fn device_of_files(device: u64) -> u64 {
    inner_of_device(device).map_or(device, |inner| inner.device)
}

/// Waits for the mounter of a dead daemon to take the inner file system off `view`. Returns whether none is there.
pub fn await_uncovered(view: &MountEntry) -> bool {
    (0..200).any(|_| inner_of(view).map(|_| thread::sleep(Duration::from_millis(25))).is_none())
}

/// The file under `/sys` for a setting or counter of the ext4 on the device `node`.
pub fn ext4_setting(node: &Path, name: &str) -> PathBuf {
    Path::new("/sys/fs/ext4").join(node.file_name().unwrap_or_default()).join(name)
}

/// The same for the block device itself.
pub fn block_setting(node: &Path, name: &str) -> PathBuf {
    Path::new("/sys/class/block").join(node.file_name().unwrap_or_default()).join(name)
}

/// Whether the ext4 on the device `node` has met an error since `e2fsck` last went over it.
pub fn has_ext4_errors(node: &Path) -> bool {
    std::fs::read_to_string(ext4_setting(node, "errors_count")).is_ok_and(|count| count.trim() != "0")
}

/// Whether the folder with the resolved path `dir` lies beneath a view of itself.
pub fn is_covered(dir: &Path) -> Result<bool> {
    Ok(view_at(dir)?.is_some_and(|view| view.is_view_of(dir)))
}

/// The mount point through which the gocryptfs program can write to the folder with the resolved path `dir`. Unless it
/// was given another name, gocryptfs sets the source to the path as it was typed, made absolute, with `_` for each comma.
pub fn gocryptfs_writer_of(dir: &Path) -> Result<Option<PathBuf>> {
    let spelt = dir.as_os_str().as_bytes().iter().map(|&byte| if byte == b',' { b'_' } else { byte });
    let spelt = PathBuf::from(OsString::from_vec(spelt.collect()));
    let names_it = |source: &Path| source == spelt || (source.is_absolute() && paths::is_same(source, dir));
    // The superblock's option comes last, and decides: a bind mount can be `ro` while another mount writes, and
    // gocryptfs 2.6 leaves `rw` on the mount of a read-only superblock.
    let writes = |mount: &MountEntry| {
        mount.fuse_subtype() == Some(GOCRYPTFS_SUBTYPE)
            && mount.options.iter().rfind(|it| *it == "ro" || *it == "rw").is_none_or(|it| it == "rw")
    };
    Ok(all()?.into_iter().find(|mount| writes(mount) && names_it(&mount.source)).map(|mount| mount.point))
}

/// Whether the gocryptfs program has mounted what shows at the resolved path `point`.
pub fn is_gocryptfs_view(point: &Path) -> Result<bool> {
    let table = all()?;
    let subtype = mountinfo::topmost(&table, point).and_then(MountEntry::fuse_subtype);
    Ok(subtype.is_some_and(|subtype| subtype.starts_with(GOCRYPTFS_SUBTYPE)))
}

//! The parser of `/proc/PID/mountinfo`. Reading that table sends no request to any file system.
//!
//! The `procfs` crate is of no use here: it refuses the whole table if one path is not UTF-8, and leaves the kernel's
//! escapes in the others.

use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

/// The table of this process's mount namespace.
pub const OWN_TABLE: &str = "/proc/self/mountinfo";

const LOOP_MAJOR: u32 = 7;

/// One line of the table.
#[derive(Clone, Debug)]
pub struct MountEntry {
    id: u64,
    parent: u64,
    /// The superblock's device number, which its bind mounts and copies in other namespaces share.
    pub device: u64,
    /// The mount point.
    pub point: PathBuf,
    /// For a view: the lower folder, with any bytes that are not UTF-8 replaced.
    pub source: PathBuf,
    /// For a FUSE mount: the user who mounted it.
    pub owner: Option<u32>,
    fs_type: String,
    /// The options of the mount, then those of its superblock.
    pub options: Vec<String>,
}

impl MountEntry {
    /// What follows `fuse.` in the type of a FUSE mount.
    pub fn fuse_subtype(&self) -> Option<&str> {
        self.fs_type.strip_prefix("fuse.")
    }

    /// Whether this is a FUSE mount whose source is the lower folder `dir`.
    pub fn is_view_of(&self, dir: &Path) -> bool {
        self.fuse_subtype().is_some() && self.source.as_os_str() == &*dir.to_string_lossy()
    }

    /// Whether the mount or its superblock has this option.
    pub fn has(&self, option: &str) -> bool {
        self.options.iter().any(|it| it == option)
    }

    fn parse(line: &[u8]) -> Option<Self> {
        let text = |field| str::from_utf8(field).ok();
        let fields = Vec::from_iter(line.split(|&byte| byte == b' '));
        let [id, parent, device, _root, point, options, rest @ ..] = &fields[..] else { return None };
        let [.., b"-", fs_type, source, super_options] = rest else { return None };
        let (major, minor) = text(device)?.split_once(':')?;
        let options = [*options, *super_options].join(&b',');
        let options: Vec<String> = String::from_utf8_lossy(&options).split(',').map(Into::into).collect();
        Some(Self {
            id: text(id)?.parse().ok()?,
            parent: text(parent)?.parse().ok()?,
            device: rustix::fs::makedev(major.parse().ok()?, minor.parse().ok()?),
            point: unescape(point),
            source: unescape(source),
            owner: options.iter().find_map(|option| option.strip_prefix("user_id=")?.parse().ok()),
            fs_type: String::from_utf8_lossy(fs_type).into(),
            options,
        })
    }
}

/// Every mount in the `table` of some process.
pub fn read(table: &Path) -> io::Result<Vec<MountEntry>> {
    Ok(parse(&std::fs::read(table)?))
}

/// A mount of the superblock with this device number, if this process can see one.
pub fn of_device(device: u64) -> Option<MountEntry> {
    read(Path::new(OWN_TABLE)).ok()?.into_iter().find(|mount| mount.device == device)
}

/// The mount that shows at the resolved path `point`, if that is a mount point.
pub fn topmost<'a>(table: &'a [MountEntry], point: &Path) -> Option<&'a MountEntry> {
    let stack = || table.iter().filter(|mount| mount.point == point);
    stack().rfind(|mount| !stack().any(|above| above.parent == mount.id))
}

/// The view that `mount` lies on top of, if it is a container's inner file system.
pub fn outer_view<'a>(table: &'a [MountEntry], mount: &MountEntry) -> Option<&'a MountEntry> {
    let is_beneath =
        |it: &&MountEntry| it.id == mount.parent && it.point == mount.point && it.owner.is_some();
    table
        .iter()
        .find(is_beneath)
        .filter(|_| mount.fs_type == "ext4" && rustix::fs::major(mount.device) == LOOP_MAJOR)
}

fn parse(table: &[u8]) -> Vec<MountEntry> {
    table.split(|&byte| byte == b'\n').filter_map(MountEntry::parse).collect()
}

/// The kernel writes spaces, tabs, line ends and backslashes as `\ooo`, and in a source `#` too.
fn unescape(mut field: &[u8]) -> PathBuf {
    let mut bytes = Vec::new();
    loop {
        field = match field {
            [b'\\', a @ b'0'..=b'3', b @ b'0'..=b'7', c @ b'0'..=b'7', rest @ ..] => {
                bytes.push((a - b'0') << 6 | (b - b'0') << 3 | (c - b'0'));
                rest
            }
            [byte, rest @ ..] => {
                bytes.push(*byte);
                rest
            }
            [] => return OsString::from_vec(bytes).into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TABLE: &[u8] = b"\
        41 40 0:52 / /v rw - tmpfs  rw\n\
        40 1 0:51 / /v rw,nosuid shared:7 master:2 - fuse.cryptfs /l rw,user_id=1000,group_id=9\n\
        42 1 0:53 / /a\\040b\\012\\134040\xff ro - fuse.cryptfs - ro,user_id=0,group_id=0\n\
        43 1 0:54 / /s rw - fuse.sshfs cryptfs rw,user_id=0,group_id=0\n";

    #[test]
    fn a_fuse_mount_has_a_subtype_and_an_owner() {
        let table = parse(TABLE);
        let found = Vec::from_iter(table.iter().map(|mount| mount.fuse_subtype().zip(mount.owner)));
        assert_eq!(found, [None, Some(("cryptfs", 1000)), Some(("cryptfs", 0)), Some(("sshfs", 0))]);
    }

    #[test]
    fn escapes_are_undone_once() {
        assert_eq!(parse(TABLE)[2].point.as_os_str().as_encoded_bytes(), b"/a b\n\\040\xff");
    }

    #[test]
    fn the_top_of_a_stack_is_found_in_any_order() {
        assert_eq!(topmost(&parse(TABLE), Path::new("/v")).unwrap().id, 41);
    }
}

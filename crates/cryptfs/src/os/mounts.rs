//! The kernel's mount table. Finding views in it never calls into a file system, so it works on dead views.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use super::error::OsResult;
use super::kernel_mounts;
use super::paths;

/// The subtype that marks our mounts: the kernel shows them as `fuse.cryptfs`.
pub const KIND: &str = "cryptfs";
/// The subtype of the mounts that `--ciphertext` adds.
pub const STORED_KIND: &str = "cryptfs-stored";
/// The type of the gocryptfs program's mounts. In reverse mode, `-reverse` follows.
const GOCRYPTFS: &[u8] = b"fuse.gocryptfs";

/// One line of the table.
#[derive(Clone, Debug)]
pub struct MountEntry {
    id: u64,
    parent: u64,
    /// The file system's device number, which its bind mounts and copies in other namespaces share.
    pub device: u64,
    /// Where it is mounted.
    pub point: PathBuf,
    /// For a view: the lower folder, with any bytes that are not UTF-8 replaced.
    pub source: PathBuf,
    /// For a Cryptfs view, and only then: the user who mounted it.
    pub owner: Option<u32>,
    /// The type of its file system.
    kind: Vec<u8>,
    /// The options of the mount, then those of its file system.
    pub options: Vec<String>,
}

impl MountEntry {
    /// Whether this is a Cryptfs view.
    pub fn is_view(&self) -> bool {
        self.owner.is_some()
    }

    /// Whether this is a view whose lower folder had the path `dir`.
    pub fn is_view_of(&self, dir: &Path) -> bool {
        self.is_view() && self.source.as_os_str() == &*dir.to_string_lossy()
    }

    /// Whether this shows a volume's ciphertext.
    pub fn shows_ciphertext(&self) -> bool {
        self.kind.strip_prefix(b"fuse.") == Some(STORED_KIND.as_bytes())
    }

    /// Whether the mount or its file system has this option.
    pub fn has(&self, option: &str) -> bool {
        self.options.iter().any(|it| it == option)
    }

    fn parse(line: &[u8]) -> Option<Self> {
        let text = |field| std::str::from_utf8(field).ok();
        let fields: Vec<&[u8]> = line.split(|&byte| byte == b' ').collect();
        let [id, parent, device, _root, point, options, rest @ ..] = &fields[..] else { return None };
        let [.., b"-", kind, source, shared_options] = rest else { return None };
        let (major, minor) = text(device)?.split_once(':')?;
        let options = [*options, *shared_options].join(&b',');
        let options: Vec<String> = String::from_utf8_lossy(&options).split(',').map(Into::into).collect();
        let owner = options.iter().find_map(|option| option.strip_prefix("user_id=")?.parse().ok());
        Some(Self {
            id: text(id)?.parse().ok()?,
            parent: text(parent)?.parse().ok()?,
            device: rustix::fs::makedev(major.parse().ok()?, minor.parse().ok()?),
            point: unescape(point),
            source: unescape(source),
            owner: owner.filter(|_| kind.strip_prefix(b"fuse.") == Some(KIND.as_bytes())),
            kind: kind.to_vec(),
            options,
        })
    }
}

/// The kernel writes spaces, tabs, line ends and backslashes as `\ooo`.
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

fn parse(table: &[u8]) -> Vec<MountEntry> {
    table.split(|&byte| byte == b'\n').filter_map(MountEntry::parse).collect()
}

/// Every mount that this process can see.
pub fn all() -> OsResult<Vec<MountEntry>> {
    Ok(parse(&kernel_mounts::table()?))
}

/// Every Cryptfs view that this process can see.
pub fn views() -> OsResult<Vec<MountEntry>> {
    Ok(all()?.into_iter().filter(MountEntry::is_view).collect())
}

/// The mounts that another process sees, which may be in another namespace.
pub fn seen_by(process: i32) -> Vec<MountEntry> {
    parse(&std::fs::read(format!("/proc/{process}/mountinfo")).unwrap_or_default())
}

/// The view at the resolved path `point`, unless another kind of mount lies on top of it.
pub fn view_at(point: &Path) -> OsResult<Option<MountEntry>> {
    Ok(topmost(&all()?, point).filter(|entry| entry.is_view()).cloned())
}

/// Whether the folder with the resolved path `dir` lies beneath a view of itself.
pub fn is_covered(dir: &Path) -> OsResult<bool> {
    Ok(view_at(dir)?.is_some_and(|view| view.is_view_of(dir)))
}

/// Where the gocryptfs program can write to the folder with the resolved path `dir`. It gives the
/// path as it was typed, made absolute and with `_` for each comma, unless it was told another name.
pub fn gocryptfs_writer_of(dir: &Path) -> OsResult<Option<PathBuf>> {
    let spelt = dir.as_os_str().as_bytes().iter().map(|&byte| if byte == b',' { b'_' } else { byte });
    let spelt = PathBuf::from(OsString::from_vec(spelt.collect()));
    let names_it = |source: &Path| source == spelt || (source.is_absolute() && paths::is_same(source, dir));
    // The file system's own word comes last, and decides: a bind mount can say `ro` of one that is
    // written elsewhere, and gocryptfs 2.6 leaves `rw` on the mount of a read-only one.
    let writes = |entry: &MountEntry| {
        entry.kind == GOCRYPTFS
            && entry.options.iter().rfind(|it| *it == "ro" || *it == "rw").is_none_or(|it| it == "rw")
    };
    Ok(all()?.into_iter().find(|entry| writes(entry) && names_it(&entry.source)).map(|entry| entry.point))
}

/// Whether the gocryptfs program has mounted what shows at the resolved path `point`.
pub fn is_gocryptfs_view(point: &Path) -> OsResult<bool> {
    Ok(topmost(&all()?, point).is_some_and(|entry| entry.kind.starts_with(GOCRYPTFS)))
}

fn topmost<'a>(table: &'a [MountEntry], point: &Path) -> Option<&'a MountEntry> {
    let stack = || table.iter().filter(|entry| entry.point == point);
    stack().rfind(|entry| !stack().any(|above| above.parent == entry.id))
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
    fn only_our_type_is_a_view() {
        let owners: Vec<_> = parse(TABLE).iter().map(|entry| entry.owner).collect();
        assert_eq!(owners, [None, Some(1000), Some(0), None]);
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

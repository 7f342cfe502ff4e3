//! Compares what the tree shows with the plain folder.

use std::fs::{self, File, Metadata};
use std::io::Result;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use lowerfs::{Widening, xattr};
use rustix::io::Errno;

use super::kernel::{FakeKernel, plain_children, plain_metadata};
use super::step_log::explain;
use crate::tree::{AccessMode, DirStream, ListedEntry, ListingDetail, NodeAttrs, NodeId};
use crate::{Layer, Region};

/// Asserts that both sides succeeded, or failed alike, and returns both values.
pub(super) fn agree<A, B>(
    ours: Result<A>,
    plain: std::result::Result<B, impl Into<std::io::Error>>,
) -> Option<(A, B)> {
    match (ours, plain.map_err(Into::into)) {
        (Ok(ours), Ok(plain)) => Some((ours, plain)),
        (Err(ours), Err(plain)) if ours.raw_os_error() == plain.raw_os_error() => None,
        (Ok(_), Err(plain)) => panic!("the layer succeeded, and the plain folder failed: {plain}"),
        (Err(ours), Ok(_)) => panic!("the layer failed, and the plain folder did not: {}", explain(&ours)),
        (Err(ours), Err(plain)) => {
            panic!("the plain folder failed with {plain}, the layer with {}", explain(&ours))
        }
    }
}

/// The same for a call that a layer may refuse with `EOPNOTSUPP`.
pub(super) fn agree_if_supported(ours: Result<()>, plain: impl FnOnce() -> rustix::io::Result<()>) {
    if !ours.as_ref().is_err_and(|error| Errno::from_io_error(error) == Some(Errno::NOTSUP)) {
        agree(ours, plain());
    }
}

impl<L: Layer> FakeKernel<L> {
    pub(super) fn compare_entry(&mut self, path: &Path, entries_per_reply: usize) {
        let (id, plain) = (self.node(path), plain_metadata(path));
        self.compare_metadata(&self.tree.getattr(id).expect("metadata"), &plain);
        if plain.is_symlink() {
            let target = fs::read_link(path).expect("the plain link reads");
            let ours = self.tree.read_link(id).expect("clear_target");
            assert!(ours == target.as_os_str().as_bytes(), "clear_target does not undo stored_target");
        } else if plain.is_dir() {
            self.compare_listing(path, entries_per_reply);
            self.compare_attributes(id, path);
        } else if plain.is_file() {
            self.tree.open(id, AccessMode::Read, None).expect("open");
            let file = File::open(path).expect("the plain file opens");
            self.compare_contents(id, &file, 0, plain.len() as usize + 1);
            self.compare_holes(id, &file);
            self.tree.close(id, AccessMode::Read);
            self.compare_attributes(id, path);
        }
    }

    pub(super) fn compare_metadata(&self, entry: &NodeAttrs, plain: &Metadata) {
        let ours = &entry.status;
        assert_eq!(ours.kind.as_raw_mode() | ours.mode, plain.mode(), "mode");
        assert_eq!(u64::from(ours.links), plain.nlink(), "links");
        if !plain.is_dir() {
            let (method, size) =
                (if plain.is_symlink() { "clear_target_len" } else { "clear_size" }, plain.len());
            assert!(ours.size == size, "{method} gives {}, and the size should be {size}", ours.size);
        }
    }

    pub(super) fn compare_contents(&self, id: NodeId, plain: &File, offset: u64, len: usize) {
        let mut ours = vec![0xaa; len];
        let len = self.tree.read(id, &mut ours, offset).expect("read");
        let size = plain.metadata().expect("the plain file has metadata").len();
        let due = size.saturating_sub(offset).min(ours.len() as u64);
        assert!(
            len as u64 == due,
            "a read at {offset} in a file of {size} bytes gave {len} bytes, not {due}"
        );
        let plain = read(plain, offset, len);
        if ours[..len] != plain {
            let n = ours.iter().zip(&plain).take_while(|(ours, plain)| ours == plain).count();
            let at = offset + n as u64;
            panic!("byte {at} of {size} reads as {:#04x}, and should be {:#04x}", ours[n], plain[n]);
        }
    }

    /// A layer may place holes differently, but must never call data a hole.
    fn compare_holes(&self, id: NodeId, plain: &File) {
        let size = plain.metadata().expect("the plain file has metadata").len();
        let find = |region, offset| self.tree.find_region(id, region, offset).expect("find_region");
        let mut at = 0;
        while at < size {
            let data = find(Region::Data, at).unwrap_or(size);
            assert!(
                (at..=size).contains(&data),
                "find_region puts the data after {at} at {data}, in {size} bytes"
            );
            let is_zeros = read(plain, at, (data - at) as usize).iter().all(|&byte| byte == 0);
            assert!(is_zeros, "find_region calls {at}..{data} a hole, and it holds data");
            let hole = find(Region::Hole, data).unwrap_or(size);
            assert!(
                at < hole && hole <= size,
                "find_region puts the hole after {data} at {hole}, in {size} bytes"
            );
            at = hole;
        }
        let at_end = (find(Region::Data, size), find(Region::Hole, size));
        assert!(
            at_end == (None, None),
            "find_region must give None at the end of a file, and gives {at_end:?}"
        );
    }

    fn compare_listing(&mut self, path: &Path, entries_per_reply: usize) {
        let id = self.node(path);
        let (mut listing, mut position, mut found) = (DirStream::default(), 0, Vec::new());
        loop {
            let (tree, mut reply) = (&self.tree, Vec::new());
            let mut take = |listed: &ListedEntry<'_>| {
                let fits = reply.len() < entries_per_reply;
                reply.extend(fits.then(|| (listed.name.to_owned(), listed.next, listed.attrs)));
                fits
            };
            tree.list(id, &mut listing, position, ListingDetail::Attributes, &mut take).expect("list");
            let Some(last) = reply.last() else { break };
            position = last.1;
            if found.len() % 2 == 1 {
                // The kernel may go on through another program's handle.
                listing = DirStream::default();
            }
            for (name, _, entry) in reply.into_iter().filter(|(name, ..)| name != "." && name != "..") {
                let child = path.join(name);
                let shown = self.show(&child);
                assert!(child.symlink_metadata().is_ok(), "clear_name lists {shown}, which nobody made");
                self.count(&child, &entry.unwrap_or_else(|| panic!("{shown} is listed, and has no status")));
                found.push(child);
            }
        }
        found.sort();
        let shown =
            |paths: &[PathBuf]| paths.iter().map(|path| self.show(path)).collect::<Vec<_>>().join(" ");
        let due = plain_children(path);
        assert!(found == due, "clear_name lists [{}], and should list [{}]", shown(&found), shown(&due));
    }

    fn compare_attributes(&self, id: NodeId, path: &Path) {
        let plain = File::open(path).expect("the plain entry opens");
        let mut expected = xattr::list(&plain).expect("the plain attributes list");
        let mut names = self.tree.list_xattrs(id).expect("attribute_names");
        expected.sort();
        names.sort();
        assert!(names == expected, "clear_attribute_name does not undo stored_attribute_name");
        for name in names {
            let ours = self.tree.get_xattr(id, &name).expect("clear_attribute_value");
            let plain = xattr::get(&plain, &name, Widening::Always).expect("the plain attribute reads");
            assert!(ours == plain, "clear_attribute_value does not undo stored_attribute_value");
        }
    }
}

fn read(plain: &File, offset: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    plain.read_exact_at(&mut bytes, offset).expect("the plain file reads");
    bytes
}

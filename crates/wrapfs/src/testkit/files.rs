//! The random operations on open files.

use std::fs::File;
use std::os::unix::fs::FileExt;

use rustix::fs::FallocateFlags;

use super::client::Client;
use super::compare::{agree, agree_if_supported};
use super::draw::Draw;
use super::trail::Trail;
use crate::Layer;
use crate::tree::NodeId;

/// A file that is open on both sides.
pub(super) struct OpenFile {
    pub(super) id: NodeId,
    pub(super) plain: File,
    /// Its path when it was opened.
    pub(super) label: String,
}

impl OpenFile {
    pub(super) fn step<L: Layer>(&self, client: &Client<L>, draw: &mut Draw, trail: &Trail) {
        let (id, file, tree) = (self.id, &self.plain, &client.tree);
        let metadata = || file.metadata().expect("the plain file has metadata");
        let (size, choice) = (metadata().len(), draw.rng.u8(..12));
        let offset = if matches!(choice, 4..6) { size } else { draw.offset() };
        let len = draw.offset().max(1);
        let range = offset..offset + len;
        let say = |what: String| trail.add(format!("in {}, of {size} bytes: {what}", self.label));
        let fallocate = |flags| rustix::fs::fallocate(file, flags, offset, len);
        match choice {
            0..6 => {
                say(format!("write {range:?}"));
                let data = draw.bytes(len as usize..len as usize + 1);
                agree(tree.write(id, &data, offset), file.write_all_at(&data, offset));
            }
            6..8 => {
                say(format!("set_size to {offset}"));
                agree(tree.set_size(id, offset), file.set_len(offset));
            }
            8 => {
                say(format!("punch_hole {range:?}"));
                let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
                agree_if_supported(tree.punch_hole(id, range), || fallocate(flags));
            }
            9 => {
                say(format!("reserve {range:?}, and set_size if that is past the end"));
                agree_if_supported(tree.allocate(id, range, true), || fallocate(FallocateFlags::empty()));
            }
            10 => {
                say(format!("reserve {range:?}"));
                agree_if_supported(tree.allocate(id, range, false), || fallocate(FallocateFlags::KEEP_SIZE));
            }
            _ => {
                say("sync".into());
                agree(tree.sync(id, true), file.sync_data());
            }
        }
        client.compare_metadata(&tree.metadata(id).expect("metadata"), &metadata());
        // From the old end too, since growing must leave zeros there.
        for start in [offset, size] {
            client.compare_contents(id, file, start.saturating_sub(5000), len as usize + 10_000);
        }
    }
}

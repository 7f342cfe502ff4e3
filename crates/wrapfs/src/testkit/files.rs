//! The random operations on open files.

use std::fs::File;
use std::os::unix::fs::FileExt;

use rustix::fs::FallocateFlags;

use super::compare::{agree, agree_if_supported};
use super::generator::Generator;
use super::kernel::FakeKernel;
use super::step_log::StepLog;
use crate::Layer;
use crate::tree::NodeId;

/// A file that is open on both sides.
pub(super) struct ModelFile {
    pub(super) id: NodeId,
    pub(super) plain: File,
    /// Its path when it was opened.
    pub(super) label: String,
}

impl ModelFile {
    pub(super) fn step<L: Layer>(&self, kernel: &FakeKernel<L>, random: &mut Generator, log: &StepLog) {
        let (id, file, tree) = (self.id, &self.plain, &kernel.tree);
        let metadata = || file.metadata().expect("the plain file has metadata");
        let (size, choice) = (metadata().len(), random.rng.u8(..12));
        let offset = if matches!(choice, 4..6) { size } else { random.offset() };
        let len = random.offset().max(1);
        let range = offset..offset + len;
        let log_step = |what: String| log.add(format!("in {}, of {size} bytes: {what}", self.label));
        let fallocate = |flags| move || rustix::fs::fallocate(file, flags, offset, len);
        match choice {
            0..6 => {
                log_step(format!("write {range:?}"));
                let data = random.bytes(len as usize..len as usize + 1);
                agree(tree.write(id, &data, offset), file.write_all_at(&data, offset));
            }
            6..8 => {
                log_step(format!("set_size to {offset}"));
                agree(tree.set_size(id, offset), file.set_len(offset));
            }
            8 => {
                log_step(format!("punch_hole {range:?}"));
                let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
                agree_if_supported(tree.punch_hole(id, range), fallocate(flags));
            }
            9 => {
                log_step(format!("reserve {range:?}, and set_size if that is past the end"));
                agree_if_supported(tree.allocate(id, range, true), fallocate(FallocateFlags::empty()));
            }
            10 => {
                log_step(format!("reserve {range:?}"));
                agree_if_supported(tree.allocate(id, range, false), fallocate(FallocateFlags::KEEP_SIZE));
            }
            _ => {
                log_step("sync".into());
                agree(tree.sync(id, true), file.sync_data());
            }
        }
        kernel.compare_metadata(&kernel.tree.getattr(id).expect("metadata"), &metadata());
        // From the old end too, since growing must leave zeros there.
        for start in [offset, size] {
            kernel.compare_contents(id, file, start.saturating_sub(5000), len as usize + 10_000);
        }
    }
}

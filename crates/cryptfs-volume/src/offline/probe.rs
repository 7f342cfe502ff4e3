//! Tells whether something that is no entry of a volume holds its data all the same.

use rustix::fs::FileType;
use wrapfs::StoredName;

use super::tree::{Folder, Form};

/// Nothing deeper is looked at.
const MAX_DEPTH: u32 = 256;

/// Whether the key of `folder` opens the first page of `stored`, or a name or first page within it. It looks
/// at no more than `budget` entries, and passes over what it cannot read.
pub(crate) fn holds_sealed(form: Form, folder: &Folder, stored: &StoredName, mut budget: usize) -> bool {
    search(form, folder, stored, &mut budget, 0)
}

fn search(form: Form, folder: &Folder, stored: &StoredName, budget: &mut usize, depth: u32) -> bool {
    *budget = budget.saturating_sub(1);
    // The names of gocryptfs are not authenticated, so one in 256 of any key's would open.
    if matches!(form, Form::Native(_)) && matches!(folder.clear_name(stored), Ok(Some(_))) {
        return true;
    }
    match folder.status_of(stored).ok().flatten().map(|status| status.kind) {
        Some(FileType::RegularFile) => folder.open(stored, FileType::RegularFile).is_ok_and(|file| {
            // A page of zeros opens with any key.
            let mut start = [0; 64];
            file.with_layer(|_, _, below| below.read_at(&mut start, 0)).is_ok()
                && start[18..] != [0; 46]
                && matches!(file.read(&mut [0], 0), Ok(1))
        }),
        Some(FileType::Directory) if depth < MAX_DEPTH => folder.folder(stored).is_ok_and(|inner| {
            let mut names = inner.stored_names().into_iter().flatten().flatten();
            names.find_map(|name| match *budget {
                0 => Some(false),
                _ => search(form, &inner, &name, budget, depth + 1).then_some(true),
            }) == Some(true)
        }),
        _ => false,
    }
}

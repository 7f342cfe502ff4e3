//! What a file's writers would lose if another program replaced it, and what has been saved for them.

use lowerfs::Status;

use crate::StoredName;
use crate::tree::ids::NodeId;
use crate::tree::open_file::Gaps;

#[derive(Default)]
pub(crate) struct Displacement {
    /// Whether the file has been changed since it was opened for writing, or since its last conflict copy.
    modified_since_copy: bool,
    copy: Option<Box<ConflictCopy>>,
    /// Set once the writers' version has been rebuilt in a file without a name. Nobody else may open that.
    set_aside: Option<Gaps>,
}

/// The latest conflict copy, as it was left.
pub(crate) struct ConflictCopy {
    pub(crate) dir: NodeId,
    pub(crate) stored: StoredName,
    pub(crate) status: Status,
}

impl Displacement {
    pub(crate) fn is_modified_since_copy(&self) -> bool {
        self.modified_since_copy
    }

    pub(crate) fn mark_modified(&mut self) {
        self.modified_since_copy = true;
    }

    pub(crate) fn mark_copied(&mut self) {
        self.modified_since_copy = false;
    }

    pub(crate) fn has_copy(&self) -> bool {
        self.copy.is_some()
    }

    pub(crate) fn replace_copy(&mut self, copy: Option<ConflictCopy>) -> Option<ConflictCopy> {
        std::mem::replace(&mut self.copy, copy.map(Box::new)).map(|earlier| *earlier)
    }

    pub(crate) fn last_writer_closed(&mut self) {
        (self.modified_since_copy, self.copy) = (false, None);
    }

    pub(crate) fn set_aside(&mut self, gaps: Gaps) {
        self.set_aside = Some(gaps);
    }

    pub(crate) fn is_set_aside(&self) -> bool {
        self.set_aside.is_some()
    }

    /// Whether the version that was set aside lacks bytes, which would read as zeros.
    pub(crate) fn is_incomplete(&self) -> bool {
        self.set_aside.is_some_and(|gaps| gaps != Gaps::Zeros)
    }
}

//! The ways in which a tree is copied.

/// If the target has a different entry by the same name, the moves keep that, and give theirs a conflict name.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum CopyMode {
    /// A copy that skips an entry if the target has a different one by its name.
    Skip,
    /// A copy that replaces the target's entry.
    Replace,
    /// The same, but it passes over what is up to date, and leaves a copy no xattr or link that its original lacks.
    Mirror,
    /// The move of a whole volume. With `must_keep_all`, an entry stays rather than lose some of its metadata.
    Convert { must_keep_all: bool },
    /// The way back of such a move. What the target has already is an original, and keeps its own metadata.
    Undo { must_keep_all: bool },
    /// A move of entries that may have been planted. Devices stay, and no copy gets a set-ID bit, or xattrs other than
    /// ACLs and `user.*`.
    Adopt,
}

impl CopyMode {
    pub(super) fn is_move(self) -> bool {
        matches!(self, Self::Convert { .. } | Self::Undo { .. } | Self::Adopt)
    }

    /// Whether it moves a whole volume, in either direction.
    pub(super) fn is_conversion(self) -> bool {
        matches!(self, Self::Convert { .. } | Self::Undo { .. })
    }

    pub(super) fn must_keep_all(self) -> bool {
        matches!(self, Self::Convert { must_keep_all: true } | Self::Undo { must_keep_all: true })
    }

    /// Whether an entry that the target has already gets the metadata of its original.
    pub(super) fn updates_existing(self) -> bool {
        matches!(self, Self::Replace | Self::Mirror | Self::Convert { .. })
    }
}

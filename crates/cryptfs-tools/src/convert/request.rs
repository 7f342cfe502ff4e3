//! What a move is to do.

use cryptfs_format::marker::{MarkerHead, MoveKind};
use cryptfs_volume::{Key, Location, VolumeKey, WriteKey};

/// The folder and the keys of a move.
pub struct MoveRequest<'a> {
    /// From where to where.
    pub kind: MoveKind,
    /// The volume as it is, or as it will be if the files are clear.
    pub location: &'a Location,
    /// `None` for clear files.
    pub source: Option<&'a WriteKey>,
    /// A native key, or `None` for clear files.
    pub target: Option<&'a WriteKey>,
    /// The volume's earlier keys, whose files are not damage.
    pub retired: &'a [VolumeKey],
    /// Whether to go ahead despite the refusals whose hint offers this, such as too little space.
    pub force: bool,
    /// Whether to move an entry whose owner or xattrs cannot be kept.
    pub allow_metadata_loss: bool,
}

impl MoveRequest<'_> {
    pub(super) fn source_key(&self) -> Option<&Key> {
        self.source.map(|key| key.key())
    }

    pub(super) fn target_key(&self) -> Option<&VolumeKey> {
        self.target?.key().native()
    }

    /// What the marker says when this move begins.
    pub(super) fn head(&self) -> MarkerHead {
        let mut head = match (self.source_key(), self.target_key()) {
            (Some(from), Some(to)) => {
                MarkerHead::new(self.kind, &to.master, Some((from.master(), &from.to_bytes())))
            }
            (None, Some(to)) => MarkerHead::new(self.kind, &to.master, None),
            (Some(from), None) => MarkerHead::new(self.kind, from.master(), None),
            (None, None) => unreachable!("one side of a move has a key"),
        };
        head.from_gocryptfs = matches!(self.source_key(), Some(Key::Gocryptfs(_)));
        head
    }
}

/// Whether such a move ends by deleting the source's header. One that is kept outside the folder stays.
pub(super) fn deletes_header(location: &Location, kind: MoveKind) -> bool {
    matches!(kind, MoveKind::Migrate | MoveKind::Decrypt) && location.outside_header().is_none()
}

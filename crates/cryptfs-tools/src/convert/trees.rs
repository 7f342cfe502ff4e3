//! Tells a move's two trees apart while they share the volume's folder.

use cryptfs_format::marker::MoveKind;
use cryptfs_volume::diagnostic::Result;
use cryptfs_volume::{Key, RootScan};

use super::request::MoveRequest;
use super::written::WrittenNames;
use crate::layered::{LayeredTree, RootSharing, TargetDir};
use crate::read::unfinished::{has_id, is_housekeeping, is_in_tree, is_reserved};

pub(super) struct MoveTrees {
    pub(super) source: LayeredTree,
    pub(super) target: TargetDir,
    /// The folder under each earlier key that this move leaves alone.
    pub(super) retired: Vec<LayeredTree>,
}

impl MoveTrees {
    pub(super) fn open(request: &MoveRequest<'_>) -> Result<Self> {
        let location = request.location;
        let target = TargetDir::root(location, request.target)?;
        let mut source = match request.source_key() {
            Some(key) => LayeredTree::of_volume(&RootScan::new(location)?, key)?,
            None => LayeredTree::open(location, None)?,
        };
        match request.kind {
            MoveKind::Decrypt => source.sharing = RootSharing::ClearFiles,
            MoveKind::Retired => source.sharing = RootSharing::OtherKeys,
            _ => {}
        }
        let retired =
            request.retired.iter().map(|key| LayeredTree::open(location, Some(&Key::Native(key.clone()))));
        let mut retired = retired.collect::<Result<Vec<_>, _>>()?;
        retired.retain(|tree| tree.root_id != source.root_id);
        let others = Vec::from_iter(retired.iter().filter_map(|tree| tree.root_id).chain(target.root_id));
        let source =
            source.excluding(move |name| is_reserved(name) || is_housekeeping(name) || has_id(name, &others));
        Ok(Self { source, target, retired })
    }

    /// The trees for the way back: the source is what the move of `request` has written, and nothing else in the root.
    pub(super) fn reversed(request: &MoveRequest<'_>, written: &WrittenNames) -> Result<Self> {
        let beside_clear_files = |key| -> Result<LayeredTree> {
            let tree = LayeredTree::open(request.location, key)?;
            Ok(LayeredTree { sharing: RootSharing::ClearFiles, recovers_in_root: false, ..tree })
        };
        let source = beside_clear_files(request.target.map(|key| key.key()))?;
        let source = match source.root_id {
            Some(id) => source.excluding(move |name| !has_id(name, &[id])),
            None => {
                let (volume, written) =
                    (beside_clear_files(request.source_key())?.read_only(), written.clone());
                source.excluding(move |name| {
                    is_reserved(name) || !written.has_entry(name) || is_in_tree(name, &volume)
                })
            }
        };
        Ok(Self { source, target: TargetDir::root(request.location, request.source)?, retired: Vec::new() })
    }
}

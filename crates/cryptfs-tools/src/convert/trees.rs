//! Tells a move's two trees apart while they share the volume's folder.

use cryptfs_format::marker::MoveKind;
use cryptfs_format::name::{self, FolderId};
use cryptfs_volume::diagnostic::Result;
use cryptfs_volume::names::{self, NameKind};
use cryptfs_volume::{Key, KeyName, Location, RootScan, gocryptfs};
use lowerfs::StoredName;

use super::request::MoveRequest;
use super::written::WrittenNames;
use crate::copy::VolumeReader;
use crate::layered::{EntryName, LayeredTree, RootSharing, TargetDir};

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

/// A reader for each side of an unfinished move. The source comes first, since its folders have their true modes, and a
/// file that is moved meanwhile is then found on the other side. `keys` are those of the sides that have one, in that order.
pub fn readers(location: &Location, kind: MoveKind, keys: &[Key]) -> Result<Vec<VolumeReader>> {
    let has_clear_side = matches!(kind, MoveKind::Encrypt | MoveKind::Decrypt);
    let trees =
        keys.iter().map(|key| LayeredTree::open(location, Some(key))).collect::<Result<Vec<_>, _>>()?;
    let ids = Vec::from_iter(trees.iter().filter_map(|tree| tree.root_id));
    let encrypted_side = |mut tree: LayeredTree| {
        let others = Vec::from_iter(ids.iter().copied().filter(|&id| Some(id) != tree.root_id));
        tree.recovers_in_root = !has_clear_side;
        tree.sharing = if has_clear_side { RootSharing::ClearFiles } else { RootSharing::OtherKeys };
        tree.excluding(move |name| is_reserved(name) || has_id(name, &others))
    };
    let mut trees = Vec::from_iter(trees.into_iter().map(encrypted_side));
    if let (true, [key]) = (has_clear_side, keys) {
        let other = encrypted_side(LayeredTree::open(location, Some(key))?).read_only();
        let clear = LayeredTree::open(location, None)?.excluding(move |name| {
            // What `decrypt` has written can have a sync tool's name, while `encrypt` leaves such entries where they are.
            let stays = if kind == MoveKind::Encrypt {
                is_housekeeping(name)
            } else {
                name.as_bytes() == b"lost+found"
            };
            is_reserved(name) || stays || is_in_tree(name, &other)
        });
        trees.insert(usize::from(kind == MoveKind::Decrypt), clear);
    }
    Ok(trees.into_iter().map(VolumeReader::of_tree).collect())
}

/// Whether an entry of the root belongs to the encrypted `tree`, and not to the clear files beside it.
fn is_in_tree(name: &StoredName, tree: &LayeredTree) -> bool {
    match tree.root_id {
        Some(_) => tree.has_root_id(name),
        // Clear names can have the shape of those of gocryptfs. If the layer fails, the other reader reports that.
        None => {
            gocryptfs::is_reserved(name) || matches!(tree.classify(&tree.root, name), Ok(EntryName::Clear(_)))
        }
    }
}

pub(super) fn has_id(name: &StoredName, ids: &[FolderId]) -> bool {
    FolderId::claimed_by(name.as_bytes()).is_some_and(|id| ids.contains(&id))
}

/// Whether a volume needs this name in its root for itself.
pub(super) fn is_reserved(name: &StoredName) -> bool {
    KeyName::of_header(name).is_some()
        || names::is_marker(name)
        || names::is_container_marker(name)
        || names::is_quarantine(name)
        || names::is_temp_copy(name)
}

/// Whether it belongs to the folder itself, however the files are stored. A desktop's litter is moved with the files.
fn is_housekeeping(name: &StoredName) -> bool {
    NameKind::of(name) == NameKind::Housekeeping && !name::is_litter(name.as_bytes())
}

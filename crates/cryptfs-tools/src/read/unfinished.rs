//! Reads a volume while a move is unfinished, and so while two trees share its folder.

use std::path::Path;

use cryptfs_format::marker::{MarkerHead, MoveKind, Phase};
use cryptfs_format::name::{self, FolderId};
use cryptfs_volume::diagnostic::{Diagnostic, Result, UPGRADE, WRONG_KEY, escape};
use cryptfs_volume::names::{self, NameKind};
use cryptfs_volume::{
    KeyName, Location, LockedVolume, ReadKey, RootScan, Secrets, UnlockMethod, gocryptfs, unlock_header_alone,
};
use lowerfs::StoredName;

use super::reader::VolumeReader;
use crate::layered::{EntryName, LayeredTree, RootSharing};

/// The key in the header of a volume with an unfinished move. A recovery key is checked against the marker, since all
/// stored names may be those of the other side.
pub fn unlock_lead(
    location: &Location,
    head: &MarkerHead,
    method: UnlockMethod,
    secrets: &impl Secrets,
) -> Result<ReadKey> {
    if head.has_gocryptfs_lead() {
        let volume = LockedVolume::open_during_move(&RootScan::new(location)?, method)?;
        return Ok(volume.unlock_for_check(secrets)?.0);
    }
    let (key, _) = unlock_header_alone(&target_location(location, head.kind), method, secrets)?;
    let is_ours = key.key().fingerprint() == head.lead || is_old_key_alone(head, &key);
    if method == UnlockMethod::RecoveryKey && !is_ours {
        let line =
            format!("this is not the recovery key for the unfinished move in {}", escape(location.dir()));
        return Err(Diagnostic::new(line, "give the one that was shown last").with_code(WRONG_KEY));
    }
    Ok(key)
}

/// Until the new header is sure to be there, no file has moved, and the old key reads them all.
fn is_old_key_alone(head: &MarkerHead, key: &ReadKey) -> bool {
    head.phase == Phase::Begun && key.key().fingerprint() == head.other
}

/// Checks that the holder of `lead` began the move, and gives the source's key if that is another one.
pub fn source_key(location: &Location, head: &MarkerHead, lead: &ReadKey) -> Result<Option<ReadKey>> {
    if head.lead != lead.key().fingerprint() {
        return Err(other_header(location.dir()));
    }
    lead.other_key_in(head).map_err(|_| unusable_marker(&location.marker_path()))
}

/// Where the target's header lies. If the config of gocryptfs was kept outside, the new header goes beside it.
pub fn target_location(location: &Location, kind: MoveKind) -> Location {
    match location.outside_header() {
        Some(config) if kind == MoveKind::Migrate => {
            location.with_header(Some(config.with_added_extension("toml")))
        }
        _ => location.clone(),
    }
}

/// A reader for each side of an unfinished move. The source comes first, since its folders have their true modes, and a
/// file that is moved meanwhile is then found on the other side. `lead` is the key that
/// [`unlock_lead`] gave.
pub fn readers(location: &Location, head: &MarkerHead, lead: &ReadKey) -> Result<Vec<VolumeReader>> {
    let other = if is_old_key_alone(head, lead) { None } else { source_key(location, head, lead)? };
    let (kind, keys) = (head.kind, Vec::from_iter(other.iter().chain([lead]).map(ReadKey::key)));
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
    if let (true, [key]) = (has_clear_side, &keys[..]) {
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
pub(crate) fn is_in_tree(name: &StoredName, tree: &LayeredTree) -> bool {
    match tree.root_id {
        Some(_) => tree.has_root_id(name),
        // Clear names can have the shape of those of gocryptfs. If the layer fails, the other reader reports that.
        None => {
            gocryptfs::is_reserved(name) || matches!(tree.classify(&tree.root, name), Ok(EntryName::Clear(_)))
        }
    }
}

pub(crate) fn has_id(name: &StoredName, ids: &[FolderId]) -> bool {
    FolderId::claimed_by(name.as_bytes()).is_some_and(|id| ids.contains(&id))
}

/// Whether a volume needs this name in its root for itself.
pub(crate) fn is_reserved(name: &StoredName) -> bool {
    KeyName::of_header(name).is_some()
        || names::is_marker(name)
        || names::is_container_marker(name)
        || names::is_quarantine(name)
        || names::is_temp_copy(name)
}

/// Whether it belongs to the folder itself, however the files are stored. A desktop's litter is moved with the files.
pub(crate) fn is_housekeeping(name: &StoredName) -> bool {
    NameKind::of(name) == NameKind::Housekeeping && !name::is_litter(name.as_bytes())
}

pub(crate) fn other_header(path: &Path) -> Diagnostic {
    Diagnostic::new(
        format!("the unfinished move in {} was begun for another key", escape(path)),
        "give the --header or --name that it was begun with, or pass --recovery-key and its latest recovery key",
    )
}

pub(crate) fn unusable_marker(path: &Path) -> Diagnostic {
    Diagnostic::new(
        format!(
            "{}, which records an unfinished move, is damaged, forged or of a later version",
            escape(path)
        ),
        format!("{UPGRADE} or restore it from a backup; if no move was begun here, delete it"),
    )
}

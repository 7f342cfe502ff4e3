//! Writing the merged header, and what becomes of the versions that it replaces.

use std::path::PathBuf;

use cryptfs_format::header::SlotInfo;

use super::{HeaderMerge, HeaderVersions, SlotPresence};
use crate::diagnostic::{Diagnostic, Result};
use crate::header::{
    BEFORE_MERGE, BEFORE_REKEY, CopyOrigin, HeaderVersion, HeaderWriter, WriteOrder, header_busy,
    rename_aside, sync_parent, write_aside,
};
use crate::{PluginUi, RootScan};

/// What a merge has done.
pub struct MergeOutcome {
    /// The header's slots.
    pub members: Vec<SlotInfo>,
    /// Those of them that not all versions had.
    pub taken: Vec<SlotInfo>,
    /// The conflict copies that are gone.
    pub deleted: Vec<PathBuf>,
    /// The new names of those that have a declined slot, or may be a person's backups.
    pub set_aside: Vec<PathBuf>,
    /// Those that stay conflict copies, because they are a retired key's and have slots that were left out.
    pub left: Vec<PathBuf>,
}

impl HeaderMerge {
    /// Whether there is no version to take in: none that authenticates differs from the header or lies beside it.
    pub fn has_nothing_to_merge(&self) -> bool {
        let texts = self.versions.texts();
        let (own, copies) = (&texts[..self.versions.own], &self.keys[self.versions.own..]);
        copies.iter().all(Option::is_none) && own.iter().all(|(_, text)| *text == own[0].1)
    }

    /// The conflict copies that are unreadable or another key's, which no merge touches.
    pub fn ignored(&self) -> Vec<PathBuf> {
        let copies = self.versions.all.iter().zip(&self.keys).skip(self.versions.own);
        copies.filter(|(_, key)| key.is_none()).map(|(copy, _)| copy.path.clone()).collect()
    }

    /// Writes the header with the slots that are `wanted`. Then clears away the copies that it has replaced.
    /// After a crash they are still there, and the merge can be run again.
    ///
    /// It takes no [`WriteKey`](crate::WriteKey), since the header may exist only as conflict copies. Instead it fails
    /// unless, under the header's lock, every version is as it was when it was unlocked.
    pub fn finish(&self, wanted: &[SlotInfo], ui: &impl PluginUi) -> Result<MergeOutcome> {
        let location = &self.versions.location;
        let path = location.header_path();
        let (header, taken) = self.header_with(&path, wanted, ui)?;
        let writer = HeaderWriter::lock(location)?;
        if HeaderVersions::as_found(&RootScan::new(location)?)?.texts() != self.versions.texts() {
            return Err(header_busy(&path));
        }
        writer.check_replaceable(&header, &self.key)?;

        let (mut deleted, mut to_set_aside, mut left) = (Vec::new(), Vec::new(), Vec::new());
        for (version, HeaderVersion { path, origin, .. }) in self.versions.all.iter().enumerate() {
            let Some((header, _)) = self.opened(version) else { continue };
            let members = self.members_of(version);
            let is_lost = |member| members.contains(member) && !wanted.contains(member);
            let lost = Vec::from_iter(self.slots.iter().filter(|slot| is_lost(&slot.member)));
            let is_undecided = lost.iter().any(|slot| slot.presence == SlotPresence::Retired);
            if version < self.versions.own {
                // The rekeyed header was the conflict copy, so the slots of this older one are about to be overwritten.
                if is_undecided {
                    left.push(write_aside(location, header, path, BEFORE_REKEY)?);
                }
            } else if is_undecided {
                left.push(path.clone());
            } else if lost.is_empty() && *origin == CopyOrigin::SyncTool {
                deleted.push(path.clone());
            } else {
                to_set_aside.push(path);
            }
        }
        writer.replace(&header, self.source(), WriteOrder::SpareFirst)?;
        for path in &deleted {
            let entry = location.resolve(path).open_parent();
            entry.and_then(|(dir, name)| dir.remove(&name)).map_err(Diagnostic::at(path))?;
        }
        let mut set_aside = Vec::new();
        for path in to_set_aside {
            set_aside.extend(rename_aside(location, path, BEFORE_MERGE)?);
        }
        sync_parent(location, &path)?;
        Ok(MergeOutcome { members: header.slot_infos(Some(&self.key)), taken, deleted, set_aside, left })
    }
}

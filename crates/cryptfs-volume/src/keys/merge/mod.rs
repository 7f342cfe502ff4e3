//! Making one header of the versions that a sync conflict has left.
//!
//! A slot that only some versions have was either added on one side or removed on the other, and the headers do not
//! record which. So the caller decides on each such slot.

mod versions;

use std::path::{Path, PathBuf};

use cryptfs_format::VolumeKey;
use cryptfs_format::header::{Header, SlotIndex, SlotInfo, SlotLabel};

pub use self::versions::HeaderVersions;
use super::{header_full, last_slot, recipient};
use crate::diagnostic::{Diagnostic, Result};
use crate::header::{
    BEFORE_MERGE, BEFORE_REKEY, CopyOrigin, HeaderVersion, HeaderWriter, WriteOrder, header_busy,
    rename_aside, sync_parent, write_aside,
};
use crate::{PluginUi, RootScan};

/// The versions of a header, once one of them has been unlocked.
pub struct HeaderMerge {
    versions: HeaderVersions,
    /// The version that gave the key, which the merged header is made from.
    base: usize,
    key: VolumeKey,
    /// The key of each version, if that is `key` or one that it has retired.
    keys: Vec<Option<VolumeKey>>,
    slots: Vec<MergeCandidate>,
}

/// A slot that one or more versions have.
pub struct MergeCandidate {
    /// The slot.
    pub member: SlotInfo,
    /// Which versions have it.
    pub presence: SlotPresence,
    /// The first of them.
    pub found_in: PathBuf,
    /// Whether the secret that was given has opened it.
    pub has_opened: bool,
    origin: (usize, SlotIndex),
}

/// Which versions have a slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SlotPresence {
    /// All that authenticate.
    All,
    /// All of the present key, but not all from before a rekey. The rekey may have undone its removal.
    SinceRekey,
    /// Only some of the present key.
    Some,
    /// Only versions from before a rekey. A member whom the rekey has shut out can forge those.
    Retired,
}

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
    /// `key` has come from `slot` of the version `base`, or from the recovery key.
    fn new(versions: HeaderVersions, base: usize, slot: Option<SlotIndex>, key: VolumeKey) -> Self {
        let header = versions.all[base].header.as_ref().expect("it has given the key");
        let opener = slot.map(|slot| header.slot_infos(Some(&key)).swap_remove(slot.0));
        let known = [vec![key.clone()], header.retired_keys(&key)].concat();
        let key_of = |version: &HeaderVersion| {
            let other =
                version.header.as_ref().filter(|it| it.lineage().volume_id == header.lineage().volume_id)?;
            known.iter().find_map(|key| other.verify(key.master.clone()).ok())
        };
        let keys = Vec::from_iter(versions.all.iter().map(key_of));
        let mut merge = Self { versions, base, key, keys, slots: Vec::new() };

        let (present, retired): (Vec<_>, Vec<_>) =
            (0..merge.keys.len()).partition(|&it| merge.has_present_key(it));
        let lists = Vec::from_iter(present.iter().map(|&version| merge.members_of(version)));
        let authentic = retired.iter().filter(|&&version| merge.opened(version).is_some());
        let old_lists = Vec::from_iter(authentic.map(|&version| merge.members_of(version)));
        for version in present.into_iter().chain(retired) {
            for (index, member) in merge.members_of(version).into_iter().enumerate() {
                let presence = match lists.iter().filter(|list| list.contains(&member)).count() {
                    0 => SlotPresence::Retired,
                    count if count < lists.len() => SlotPresence::Some,
                    _ if old_lists.iter().all(|list| list.contains(&member)) => SlotPresence::All,
                    _ => SlotPresence::SinceRekey,
                };
                if merge.slots.iter().all(|slot| slot.member != member) {
                    let found_in = merge.versions.all[version].path.clone();
                    merge.slots.push(MergeCandidate {
                        has_opened: opener.as_ref() == Some(&member),
                        member,
                        presence,
                        found_in,
                        origin: (version, SlotIndex(index)),
                    });
                }
            }
        }
        merge
    }

    fn has_present_key(&self, version: usize) -> bool {
        self.keys[version].as_ref().is_some_and(|it| it.master.fingerprint() == self.key.master.fingerprint())
    }

    /// The header of a version with its key, if it authenticates.
    fn opened(&self, version: usize) -> Option<(&Header, &VolumeKey)> {
        self.versions.all[version].header.as_ref().zip(self.keys[version].as_ref())
    }

    fn members_of(&self, version: usize) -> Vec<SlotInfo> {
        self.opened(version).map(|(header, key)| header.slot_infos(Some(key))).unwrap_or_default()
    }

    /// The key that the merged header will have.
    pub fn key(&self) -> &VolumeKey {
        &self.key
    }

    /// The version that gave it.
    pub fn source(&self) -> &Path {
        &self.versions.all[self.base].path
    }

    /// The slots of all versions that authenticate, each once.
    pub fn slots(&self) -> &[MergeCandidate] {
        &self.slots
    }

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

    /// The merged header, and those of its slots that not all versions had, under their labels in it.
    fn header_with(
        &self,
        path: &Path,
        wanted: &[SlotInfo],
        ui: &impl PluginUi,
    ) -> Result<(Header, Vec<SlotInfo>)> {
        let (base, _) = self.opened(self.base).expect("it has given the key");
        let wrap = |recipient: &str, secret: &[u8]| recipient::wrap(recipient, secret, ui);
        let chosen = Vec::from_iter(self.slots.iter().filter(|it| wanted.contains(&it.member)));
        let (mut slots, mut disputed) = (Vec::new(), Vec::new());
        for (position, MergeCandidate { member, presence, origin: (version, index), .. }) in
            chosen.iter().enumerate()
        {
            // With two slots for one public key, removing one would only seem to shut its holder out.
            let is_public = matches!(member.holders[..], [(_, Some(_))]);
            if is_public && chosen[..position].iter().any(|it| it.member.holders == member.holders) {
                continue;
            }
            let (header, key) = self.opened(*version).expect("its slots have been read");
            let slot = match presence {
                SlotPresence::Retired => header.slot_for(key, *index, &self.key, &wrap),
                _ => Ok(header.slot(*index)),
            };
            let slot = slot.map_err(|error| recipient::cannot_wrap(path, Some(&member.label), &error))?;
            let is_used = |label: &SlotLabel| slots.iter().any(|(used, _)| used == label);
            let is_free =
                |label: &SlotLabel| !is_used(label) && chosen.iter().all(|it| it.member.label != *label);
            let label =
                if is_used(&member.label) { numbered(&member.label, is_free) } else { member.label.clone() };
            disputed.push(*presence != SlotPresence::All);
            slots.push((label, slot));
        }
        let last = || last_slot(path, &self.slots[0].member.label);
        let header = base
            .with_only(&self.key, &slots)
            .map_err(|cap| cap.map_or_else(last, |cap| header_full(path, cap)))?;
        let members = header.slot_infos(Some(&self.key)).into_iter().zip(disputed);
        let taken = members.filter_map(|(member, is_disputed)| is_disputed.then_some(member)).collect();
        Ok((header, taken))
    }
}

/// `bob` gives `bob-2`.
fn numbered(label: &SlotLabel, is_free: impl Fn(&SlotLabel) -> bool) -> SlotLabel {
    let text = label.as_str();
    let text = &text[..text.floor_char_boundary(SlotLabel::MAX_LEN - 4)];
    let mut labels = (2..).filter_map(|number| SlotLabel::new(&format!("{text}-{number}")));
    labels.find(is_free).expect("there is no end of them")
}

//! What a disk may hold after a power cut. It promises less than ext4 or XFS do.
//!
//! - `fsync` keeps a file's size and contents, or a folder's entries, and nothing else. `syncfs` keeps all.
//! - Changes to one file's size and holes land in order. So do changes to one name.
//! - Each page lands on its own, in any version since its last sync. One that was changed while
//!   dirty can land torn.
//! - `sync_file_range` reaches only the disk's cache: the page is sure to be there once a later
//!   change of the size is.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;
use std::path::PathBuf;

use crate::trace::{Call, Dentry, Inode};

const PAGE: usize = 4096;

/// Picks one of so many outcomes. The last is the one where nothing is lost.
pub type Choose<'a> = &'a mut dyn FnMut(usize) -> usize;

#[derive(Default)]
pub struct Image {
    /// Files with their contents, and folders.
    pub entries: BTreeMap<PathBuf, Option<Vec<u8>>>,
    /// How many steps were done before the last change of a size that landed.
    pub steps_landed: usize,
}

pub fn steps_done(calls: &[Call]) -> usize {
    calls.iter().filter(|call| **call == Call::StepDone).count()
}

/// Spells out the change of size in each write past the end.
pub fn with_sizes(calls: &[Call]) -> Vec<Call> {
    let (mut all, mut sizes) = (Vec::new(), BTreeMap::new());
    for call in calls {
        all.push(call.clone());
        match *call {
            Call::SetSize { inode, size } => _ = sizes.insert(inode, size),
            Call::Write { inode, offset, ref bytes }
                if offset + bytes.len() > *sizes.entry(inode).or_default() =>
            {
                sizes.insert(inode, offset + bytes.len());
                all.push(Call::SetSize { inode, size: offset + bytes.len() });
            }
            _ => {}
        }
    }
    all
}

pub fn after_crash(calls: &[Call], choose: Choose) -> Image {
    let (names, mut image) = (names(calls, choose), Image::default());
    let mut folders = vec![(0, PathBuf::new())];
    while let Some((folder, path)) = folders.pop() {
        for ((_, name), &(inode, is_folder)) in names.iter().filter(|((parent, _), _)| *parent == folder) {
            let contents = (!is_folder).then(|| file(calls, inode, &mut image.steps_landed, choose));
            image.entries.insert(path.join(name), contents);
            folders.extend(is_folder.then(|| (inode, path.join(name))));
        }
    }
    image
}

fn syncs(call: &Call, inode: Inode) -> bool {
    [Call::Sync { inode }, Call::SyncAll].contains(call)
}

fn last_sync(calls: &[Call], inode: Inode) -> usize {
    calls.iter().rposition(|call| syncs(call, inode)).unwrap_or(0)
}

fn names(calls: &[Call], choose: Choose) -> BTreeMap<Dentry, (Inode, bool)> {
    let (mut names, mut behind) = (BTreeMap::new(), HashSet::new());
    for (time, call) in calls.iter().enumerate() {
        let Call::Name { inode, is_folder, from, to } = call else { continue };
        let dentries = || from.iter().chain(to);
        let is_synced = dentries().any(|(folder, _)| time < last_sync(calls, *folder));
        if is_synced || !dentries().any(|dentry| behind.contains(dentry)) && choose(2) == 1 {
            from.as_ref().map(|from| names.remove(from));
            to.clone().map(|to| names.insert(to, (*inode, *is_folder)));
        } else {
            behind.extend(dentries());
        }
    }
    names
}

/// The bytes that a call frees, if it changes the size or the holes of `file`.
fn freed(call: &Call, file: Inode) -> Option<Range<usize>> {
    match call {
        Call::SetSize { inode, size } if *inode == file => Some(*size..usize::MAX),
        Call::Punch { inode, range } if *inode == file => Some(range.clone()),
        _ => None,
    }
}

fn file(calls: &[Call], file: Inode, steps_landed: &mut usize, choose: Choose) -> Vec<u8> {
    let synced = last_sync(calls, file);
    let pending: Vec<_> = (synced..calls.len()).filter(|&time| freed(&calls[time], file).is_some()).collect();
    let landed = pending[..choose(pending.len() + 1)].last().copied().unwrap_or(synced);
    *steps_landed = steps_done(&calls[..landed]);
    let size = calls[..=landed].iter().rev().find_map(|call| match *call {
        Call::SetSize { inode, size } if inode == file => Some(size),
        _ => None,
    });
    let mut bytes = Vec::new();
    for start in (0..size.unwrap_or(0)).step_by(PAGE) {
        let mut versions = page_versions(calls, file, start, landed);
        bytes.extend(versions.swap_remove(choose(versions.len())));
    }
    bytes.truncate(size.unwrap_or(0));
    bytes
}

/// What the page at `start` can hold, if sizes and holes are as they were at the time `landed`.
fn page_versions(calls: &[Call], file: Inode, start: usize, landed: usize) -> Vec<Vec<u8>> {
    let within = |range: Range<usize>| {
        range.start.clamp(start, start + PAGE) - start..range.end.clamp(start, start + PAGE) - start
    };
    let (mut cached, mut is_dirty) = (vec![0; PAGE], false);
    let mut versions = vec![cached.clone()];
    for (time, call) in calls.iter().enumerate() {
        if let Some(part) = freed(call, file).map(within) {
            if time > landed && part.len() == PAGE {
                // Later versions went to a new block, which the file does not have yet.
                break;
            }
            is_dirty &= part.len() < PAGE;
            cached[part.clone()].fill(0);
            if time <= landed {
                versions.iter_mut().for_each(|version| version[part.clone()].fill(0));
            }
        }
        match *call {
            Call::Write { inode, offset, ref bytes } if inode == file => {
                let part = within(offset..offset + bytes.len());
                if !part.is_empty() {
                    let old = cached.clone();
                    cached[part.clone()].copy_from_slice(&bytes[start + part.start - offset..][..part.len()]);
                    versions.extend(is_dirty.then(|| [&cached[..PAGE / 2], &old[PAGE / 2..]].concat()));
                    versions.push(cached.clone());
                    is_dirty = true;
                }
            }
            Call::Flush { inode, ref range } if inode == file && !within(range.clone()).is_empty() => {
                is_dirty = false;
                if time < landed {
                    versions = vec![cached.clone()];
                }
            }
            _ if syncs(call, file) => (versions, is_dirty) = (vec![cached.clone()], false),
            _ => {}
        }
    }
    versions.dedup();
    versions
}

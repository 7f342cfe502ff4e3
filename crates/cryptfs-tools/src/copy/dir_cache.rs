//! The open folder pairs of one copy, in a cache of bounded size, and the `syncfs` that covers their targets.

use std::collections::HashMap;
use std::ffi::OsString;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use lowerfs::{Status, storage};
use parking_lot::Mutex;

use super::dir_pair::{DirPair, remove_temp_copies};
use super::inventory::{DirIndex, Inventory, ROOT};
use super::mode::CopyMode;
use super::resources::{grow_descriptor_table, raise_descriptor_limit};
use crate::layered::LayeredDir;
use crate::read::EntryError;

pub(super) struct DirPairCache<'a> {
    inventory: &'a Inventory,
    pub(super) root: Arc<DirPair>,
    /// For `syncfs`, which may not reach a server's disk and so is not used on remote storage. It is opened before the
    /// first write, since `syncfs` reports only the errors that came after that.
    storage: Option<OwnedFd>,
    capacity: usize,
    /// This lock is never held across a system call that can wait for the storage.
    slots: Mutex<CacheSlots>,
}

struct CacheSlots {
    /// The pairs with the lowest priority are evicted first.
    open: HashMap<DirIndex, (Arc<DirPair>, u64)>,
    misses: u64,
    /// For each folder that has a counterpart, whether this run has created that.
    is_new: Vec<Option<bool>>,
}

impl<'a> DirPairCache<'a> {
    pub(super) fn new(
        inventory: &'a Inventory,
        source: &LayeredDir,
        target: &LayeredDir,
        mode: CopyMode,
    ) -> io::Result<Self> {
        let lower = &target.lower;
        let storage = (!storage::is_remote(lower.as_fd())?).then(|| lower.open_for_reading()).transpose()?;
        let device = storage.as_ref().map(Status::of).transpose()?.map(|status| status.identity.device);
        remove_temp_copies(target)?;
        grow_descriptor_table(lower);
        let is_new = vec![None; inventory.dir_count() as usize];
        Ok(Self {
            inventory,
            root: DirPair::new((source.clone(), target.clone()), false, mode, device)?.into(),
            storage,
            capacity: (raise_descriptor_limit() / 16).clamp(4, 1024),
            slots: Mutex::new(CacheSlots { open: HashMap::new(), misses: 0, is_new }),
        })
    }

    /// How many folders a batch may span, so that all batches under way fit the cache.
    pub(super) fn dirs_per_batch(&self) -> usize {
        self.capacity / 4
    }

    /// Gives a folder its counterpart, and gives the clear name of that if it is another. Its parent must have one.
    pub(super) fn create(&self, index: DirIndex) -> Result<(Arc<DirPair>, Option<OsString>), EntryError> {
        if index == ROOT {
            return Ok((Arc::clone(&self.root), None));
        }
        let name = self.inventory.dir_name(index);
        let (pair, clear) = self.get(name.dir)?.create_child(&name)?;
        Ok((self.insert(index, pair), (clear != name.clear).then_some(clear)))
    }

    /// Notes that a folder has its counterpart already, and opens neither.
    pub(super) fn assume(&self, index: DirIndex) {
        self.slots.lock().is_new[index as usize] = Some(false);
    }

    /// Whether [`create`](Self::create) has succeeded for the folder, or was not needed.
    pub(super) fn has_counterpart(&self, index: DirIndex) -> bool {
        index == ROOT || self.slots.lock().is_new[index as usize].is_some()
    }

    /// The pair of a folder that has a counterpart. If it was evicted, it is opened again from its nearest open ancestor.
    pub(super) fn get(&self, index: DirIndex) -> Result<Arc<DirPair>, EntryError> {
        let (mut slots, mut missing) = (self.slots.lock(), Vec::new());
        let cached = self.inventory.ancestors(index).find_map(|index| {
            let renewed = self.priority(index, &slots);
            let Some((pair, priority)) = slots.open.get_mut(&index) else {
                missing.push((index, slots.is_new[index as usize] == Some(true)));
                return None;
            };
            *priority = renewed;
            Some(Arc::clone(pair))
        });
        drop(slots);
        let nearest = cached.unwrap_or_else(|| Arc::clone(&self.root));
        missing.into_iter().try_rfold(nearest, |parent, (index, is_new)| {
            Ok(self.insert(index, parent.reopen_child(&self.inventory.dir_name(index), is_new)?))
        })
    }

    /// If another thread has opened the same folder meanwhile, both get that thread's pair.
    fn insert(&self, index: DirIndex, pair: DirPair) -> Arc<DirPair> {
        // This is dropped after the lock, since `close` can wait for a server.
        let _evicted: Vec<_>;
        let (pair, slots) = (Arc::new(pair), &mut *self.slots.lock());
        if slots.open.len() >= self.capacity {
            let mut priorities = Vec::from_iter(slots.open.values().map(|&(_, priority)| priority));
            let least = *priorities.select_nth_unstable(self.capacity / 8).1;
            _evicted = slots.open.extract_if(|_, &mut (_, priority)| priority <= least).collect();
        }
        slots.misses += 1;
        slots.is_new[index as usize] = Some(pair.is_new);
        let priority = self.priority(index, slots);
        Arc::clone(&slots.open.entry(index).or_insert((pair, priority)).0)
    }

    /// Recent and large folders stay longest. A layer may have to list all of a folder that is opened again.
    fn priority(&self, index: DirIndex, slots: &CacheSlots) -> u64 {
        slots.misses + u64::from(self.inventory.dir(index).entries)
    }

    /// Makes all that has been written durable, except in the folders that [need an `fsync`](DirPair::needs_fsync).
    pub(super) fn syncfs(&self) -> io::Result<()> {
        Ok(self.storage.as_ref().map_or(Ok(()), |storage| storage::syncfs(storage.as_fd()))?)
    }
}

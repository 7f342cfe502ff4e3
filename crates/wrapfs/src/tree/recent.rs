//! A map of bounded size that keeps its latest entries.

use std::hash::Hash;

use foldhash::HashMap;

/// Holds at least the last `capacity` entries that were inserted, and at most twice as many.
pub(super) struct RecentMap<K, V> {
    newer: HashMap<K, V>,
    older: HashMap<K, V>,
    capacity: usize,
}

impl<K: Hash + Eq, V> RecentMap<K, V> {
    pub(super) fn new(capacity: usize) -> Self {
        Self { newer: HashMap::default(), older: HashMap::default(), capacity }
    }

    pub(super) fn get(&self, key: &K) -> Option<&V> {
        self.newer.get(key).or_else(|| self.older.get(key))
    }

    pub(super) fn insert(&mut self, key: K, value: V) {
        if self.newer.len() >= self.capacity {
            std::mem::swap(&mut self.newer, &mut self.older);
            self.newer.clear();
        }
        self.newer.insert(key, value);
    }

    pub(super) fn remove(&mut self, key: &K) {
        self.newer.remove(key);
        self.older.remove(key);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_keeps_the_latest_and_no_more_than_twice_as_many() {
        let mut map = RecentMap::new(10);
        for key in 0..100 {
            map.insert(key, ());
            let kept = Vec::from_iter((0..=key).rev().filter(|key| map.get(key).is_some()));
            assert!(kept.len() <= 20 && (0..=key).rev().take(10).eq(kept.into_iter().take(10)));
        }
    }
}

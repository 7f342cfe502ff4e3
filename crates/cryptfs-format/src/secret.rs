//! Memory for keys: kept out of swap, and wiped before it is given back.

use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicUsize, Ordering};

use zeroize::Zeroize;

use self::pages::{LockGuard, lock, page_size};

#[cfg(not(target_family = "wasm"))]
mod pages {
    pub(super) use region::LockGuard;
    pub(super) use region::page::size as page_size;

    pub(super) fn lock<T>(start: *const T, len: usize) -> Option<LockGuard> {
        region::lock(start, len).ok()
    }
}

/// WebAssembly cannot lock memory.
#[cfg(target_family = "wasm")]
mod pages {
    pub(super) enum LockGuard {}

    pub(super) fn page_size() -> usize {
        1
    }

    pub(super) fn lock<T>(_: *const T, _: usize) -> Option<LockGuard> {
        None
    }
}

static NOT_LOCKED: AtomicUsize = AtomicUsize::new(0);

/// False while this process holds a key that the system has refused to keep out of swap.
pub fn keys_are_locked() -> bool {
    NOT_LOCKED.load(Ordering::Relaxed) == 0
}

/// A value in locked memory, which does not move with its owner. It must have nothing on the heap.
///
/// Locks are on whole pages and do not nest, so its pages hold nothing else. The size of a page is
/// known only at run time: empty slots take the value to the start of one, and spare room follows it.
pub(crate) struct Secret<T> {
    /// It is dropped first, so the pages are unlocked before they are freed.
    lock: Option<LockGuard>,
    slots: Vec<Option<T>>,
}

impl<T> Secret<T> {
    pub(crate) fn new(value: T) -> Self {
        let (page, size) = (page_size(), size_of::<Option<T>>());
        let mut slots =
            Vec::<Option<T>>::with_capacity((page + (2 * size).next_multiple_of(page)).div_ceil(size));
        let start = slots.as_ptr().addr();
        let empty = (start.next_multiple_of(page) - start).div_ceil(size);
        slots.resize_with(empty, || None);
        // Locking takes longer than a whole run of the smaller fuzz targets.
        let lock = if cfg!(cryptfs_fuzz) { None } else { lock(slots.as_ptr().wrapping_add(empty), size) };
        NOT_LOCKED.fetch_add(lock.is_none().into(), Ordering::Relaxed);
        slots.push(Some(value));
        Self { lock, slots }
    }
}

impl<const N: usize> Secret<[u8; N]> {
    /// The bytes that `fill` writes in place.
    pub(crate) fn filled(fill: impl FnOnce(&mut [u8; N])) -> Self {
        let mut secret = Self::new([0; N]);
        fill(&mut secret);
        secret
    }
}

impl<T> Deref for Secret<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.slots.last().and_then(Option::as_ref).expect("the last slot has the value")
    }
}

impl<T> DerefMut for Secret<T> {
    fn deref_mut(&mut self) -> &mut T {
        self.slots.last_mut().and_then(Option::as_mut).expect("the last slot has the value")
    }
}

impl<T> Drop for Secret<T> {
    /// A cipher's own wiping can leave out its padding and the unused part of a union, which were
    /// copied here from a stack that held the key.
    fn drop(&mut self) {
        let used = self.slots.len();
        self.slots.clear();
        self.slots.spare_capacity_mut()[..used].zeroize();
        NOT_LOCKED.fetch_sub(self.lock.is_none().into(), Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use std::fs::{self, File};
    use std::os::unix::fs::FileExt;

    use super::*;

    fn is_locked(address: usize) -> bool {
        let maps = fs::read_to_string("/proc/self/smaps").unwrap();
        let holds_it = |line: &str| {
            let (start, end) = line.split(' ').next()?.split_once('-')?;
            let number = |hex| usize::from_str_radix(hex, 16).ok();
            Some((number(start)?..number(end)?).contains(&address))
        };
        let mut lines = maps.lines().skip_while(|line| holds_it(line) != Some(true));
        lines.find(|line| line.starts_with("VmFlags")).unwrap().contains(" lo")
    }

    #[test]
    fn a_secret_stays_locked_when_its_neighbours_go() {
        let mut secrets: Vec<_> = (0..6).map(|number| Secret::new([number; 1000])).collect();
        secrets.retain(|secret| secret[0] % 2 == 0);
        for secret in &secrets {
            assert!(is_locked(secret.as_ptr().addr()) && is_locked(secret.as_ptr().addr() + 999));
        }
    }

    #[test]
    fn a_value_that_does_not_wipe_itself_is_wiped() {
        let (memory, bytes) = (File::open("/proc/self/mem").unwrap(), crate::random::public::<64>());
        let secret = Secret::new(bytes);
        let address = secret.as_ptr().addr() as u64;
        let is_there = || {
            let mut found = [0; 32];
            memory.read_exact_at(&mut found, address + 32).is_ok() && found == bytes[32..]
        };
        assert!(is_there());
        drop(secret);
        assert!(!is_there());
    }
}

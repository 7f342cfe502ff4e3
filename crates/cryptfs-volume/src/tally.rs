//! Counting the stored names in a root by the key that they seem to be of.

use cryptfs_format::name::FolderId;

/// Bounds the work on a root full of unrelated names. Any further ones count as one more key's.
const MAX_KEYS: usize = 1000;

#[derive(Default)]
pub struct Tally {
    /// The names that a given key opens.
    pub opened: i64,
    others: Vec<(Option<FolderId>, i64)>,
}

impl Tally {
    pub fn add_other(&mut self, stored: &[u8]) {
        let id = FolderId::claimed_by(stored);
        match self.others.iter().position(|&(known, _)| are_alike(known, id)) {
            Some(at) => self.others[at].1 += 1,
            None if self.others.len() > MAX_KEYS => self.others[MAX_KEYS].1 += 1,
            None => self.others.push((id, 1)),
        }
    }

    /// How many names each of the other keys has, in falling order.
    pub fn others(&self) -> Vec<i64> {
        let mut counts: Vec<_> = self.others.iter().map(|&(_, count)| count).collect();
        counts.sort_unstable_by(|a, b| b.cmp(a));
        counts
    }
}

/// A damaged character must not pass for a further key. Two keys agree in five bytes of nine about once
/// in ten billion.
fn are_alike(a: Option<FolderId>, b: Option<FolderId>) -> bool {
    a.zip(b).map_or(a == b, |(a, b)| a.0.iter().zip(b.0).filter(|&(&a, b)| a == b).count() >= 5)
}

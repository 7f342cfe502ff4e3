//! Every version of one file since the last that must be kept.

use crate::files::first_stray;

pub struct History(Vec<Vec<u8>>);

impl History {
    pub fn new(contents: Vec<u8>) -> Self {
        Self(vec![contents])
    }

    pub fn newest(&self) -> &[u8] {
        self.0.last().expect("there is always a version")
    }

    /// To be called before the file is changed, since a call that fails may have had its effect.
    pub fn change(&mut self, change: impl FnOnce(&mut Vec<u8>)) {
        let mut contents = self.newest().to_vec();
        change(&mut contents);
        self.0.push(contents);
    }

    pub fn write(&mut self, bytes: &[u8], offset: usize) {
        self.change(|contents| {
            contents.resize(contents.len().max(offset + bytes.len()), 0);
            contents[offset..][..bytes.len()].copy_from_slice(bytes);
        });
    }

    /// From now on nothing older than the newest version will do.
    pub fn keep(&mut self) {
        self.0.drain(..self.0.len() - 1);
    }

    /// What is wrong with `found`. Each byte may be from any version, and one that some version
    /// lacks may be missing or zero.
    pub fn complaint(&self, found: &[u8]) -> Option<String> {
        let versions: Vec<&[u8]> = self.0.iter().map(Vec::as_slice).collect();
        let sizes: Vec<usize> = versions.iter().map(|version| version.len()).collect();
        let (least, most) = (*sizes.iter().min()?, *sizes.iter().max()?);
        if !(least..=most).contains(&found.len()) {
            return Some(format!("size {}, not within {sizes:?}", found.len()));
        }
        let at = first_stray(found, &versions, least)?;
        let allowed: Vec<_> = versions.iter().map(|version| version.get(at)).collect();
        Some(format!(
            "wrong byte at {at} of {}: {}, not one of {allowed:?} (sizes {sizes:?})",
            found.len(),
            found[at]
        ))
    }
}

#[test]
fn only_the_kept_version_and_later_ones_will_do() {
    let mut history = History::new(b"gone".to_vec());
    history.write(b"kept", 0);
    history.keep();
    history.write(b"NEWER", 2);
    for good in [&b"kept"[..], b"keNEWER", b"keNt\0E"] {
        assert_eq!(history.complaint(good), None);
    }
    for bad in [&b"gone"[..], b"kep", b"ke\0t", b"keptX", b"keNEWER\0"] {
        assert!(history.complaint(bad).is_some(), "{bad:?}");
    }
}

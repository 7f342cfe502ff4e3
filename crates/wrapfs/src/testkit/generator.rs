//! Random names, offsets and bytes, chosen so that they collide and meet edges.

use std::ffi::OsString;
use std::ops::Range;
use std::os::unix::ffi::OsStringExt;

use fastrand::Rng;
use lowerfs::is_valid_name;

pub(super) const USER: &[u8] = b"user.";

/// Every byte in some name, and a name of every length.
pub(super) fn many_names(rng: &mut Rng, longest: usize) -> Vec<OsString> {
    let bytes = (1..=u8::MAX).flat_map(|byte| [vec![byte], vec![byte, b'4', b'1', byte]]);
    let mut names: Vec<_> = bytes.filter(|name| is_valid_name(name) && name.len() <= longest).collect();
    names.extend((1..=longest).map(|len| random_name(rng, len)));
    names.into_iter().map(OsString::from_vec).collect()
}

/// A handful of names, so that random operations collide.
pub(super) fn few_names(rng: &mut Rng, longest: usize) -> Vec<OsString> {
    let lengths = [3, rng.usize(1..=longest), rng.usize(1..=longest), longest];
    let random = lengths.map(|len| random_name(rng, len.min(longest)));
    [b"a".to_vec(), b"A".to_vec()].into_iter().chain(random).map(OsString::from_vec).collect()
}

/// A name of letters, of ASCII or of any bytes.
fn random_name(rng: &mut Rng, len: usize) -> Vec<u8> {
    let alphabet = [b'a'..=b'z', b' '..=b'~', 1..=u8::MAX][rng.usize(..3)].clone();
    let mut byte = || Some(rng.u8(alphabet.clone())).filter(|&byte| byte != b'/').unwrap_or(b'_');
    let name: Vec<_> = (0..len).map(|_| byte()).collect();
    if is_valid_name(&name) { name } else { vec![b'_'; len] }
}

pub(super) struct Generator {
    pub(super) rng: Rng,
    names: Vec<OsString>,
    longest_attribute_name: usize,
}

impl Generator {
    pub(super) fn new(rng: Rng, names: Vec<OsString>, longest_attribute_name: usize) -> Self {
        Self { rng, names, longest_attribute_name }
    }

    pub(super) fn name(&mut self) -> OsString {
        self.names[self.rng.usize(..self.names.len())].clone()
    }

    pub(super) fn attribute_name(&mut self) -> Vec<u8> {
        let names: [&[u8]; 3] = [b"a", b"\xffb", &[b'n'; 250]];
        USER.iter().chain(*self.pick(&names)).copied().take(self.longest_attribute_name).collect()
    }

    pub(super) fn target(&mut self) -> OsString {
        OsString::from_vec(self.bytes(1..600).into_iter().map(|byte| byte.max(1)).collect())
    }

    /// An offset that is often next to a multiple of a likely block size.
    pub(super) fn offset(&mut self) -> u64 {
        match self.rng.u8(..8) {
            0..2 => self.rng.u64(..100),
            2..5 => (self.pick(&[4048, 4096]) * self.rng.u64(..6) + self.rng.u64(..3)).saturating_sub(1),
            5..7 => self.rng.u64(..30_000),
            _ => self.rng.u64(..300_000),
        }
    }

    /// The bytes are now and then all zeros, which a layer may take for a hole.
    pub(super) fn bytes(&mut self, len: Range<usize>) -> Vec<u8> {
        let mut bytes = vec![0; self.rng.usize(len)];
        if self.rng.u8(..16) > 0 {
            self.rng.fill(&mut bytes);
        }
        bytes
    }

    pub(super) fn pick<'a, T>(&mut self, choices: &'a [T]) -> &'a T {
        &choices[self.rng.usize(..choices.len())]
    }
}

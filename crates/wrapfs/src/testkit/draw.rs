//! Random names, offsets and bytes, chosen so that they collide and meet edges.

use std::ffi::OsString;
use std::ops::Range;
use std::os::unix::ffi::OsStringExt;

use fastrand::Rng;

const USER: &[u8] = b"user.";

/// The longest names that the layer can store.
#[derive(Clone, Copy, Debug)]
pub(super) struct Limits {
    pub(super) name: usize,
    pub(super) attribute_name: usize,
}

impl Limits {
    pub(super) fn check(self) {
        assert!((1..=255).contains(&self.name), "the longest name must have 1 to 255 bytes");
        let fits = (USER.len() + 1..=255).contains(&self.attribute_name);
        assert!(fits, "the longest name of an attribute must have 6 to 255 bytes");
    }
}

pub(super) struct Draw {
    pub(super) rng: Rng,
    limits: Limits,
}

impl Draw {
    pub(super) fn new(rng: Rng, limits: Limits) -> Self {
        Self { rng, limits }
    }

    pub(super) fn name(&mut self) -> OsString {
        let names: [&[u8]; 6] = [b"a", b"A", b"\xff\n.c", &[b'm'; 128], &[b'l'; 129], &[b'x'; 255]];
        OsString::from_vec(self.pick(&names).iter().copied().take(self.limits.name).collect())
    }

    pub(super) fn attribute_name(&mut self) -> Vec<u8> {
        let names: [&[u8]; 3] = [b"a", b"\xffb", &[b'n'; 250]];
        USER.iter().chain(*self.pick(&names)).copied().take(self.limits.attribute_name).collect()
    }

    pub(super) fn target(&mut self) -> OsString {
        OsString::from_vec(self.bytes(1..600).into_iter().map(|byte| byte.max(1)).collect())
    }

    /// Often next to a multiple of a likely block size.
    pub(super) fn offset(&mut self) -> u64 {
        match self.rng.u8(..8) {
            0..2 => self.rng.u64(..100),
            2..5 => (self.pick(&[4048, 4096]) * self.rng.u64(..6) + self.rng.u64(..3)).saturating_sub(1),
            5..7 => self.rng.u64(..30_000),
            _ => self.rng.u64(..300_000),
        }
    }

    /// Now and then all zeros, which a layer may take for a hole.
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

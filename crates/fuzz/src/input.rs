//! Cuts a fuzzer's bytes into the values that a target needs. Past their end, all values are zero.

use cryptfs_format::MasterKey;
use sha2::{Digest, Sha256};

#[derive(Clone)]
pub struct Input<'a>(&'a [u8]);

impl<'a> Input<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// A key that changes with the input. libFuzzer learns the operands of comparisons, and under a
    /// fixed key would replay one input's ciphertext as another's forgery.
    pub fn key(&self) -> MasterKey {
        MasterKey::from_bytes(&Sha256::digest(self.0).into())
    }

    /// Up to `len` bytes.
    pub fn take(&mut self, len: usize) -> &'a [u8] {
        let taken;
        (taken, self.0) = self.0.split_at(len.min(self.0.len()));
        taken
    }

    pub fn rest(self) -> &'a [u8] {
        self.0
    }

    pub fn array<const N: usize>(&mut self) -> [u8; N] {
        let (mut array, taken) = ([0; N], self.take(N));
        array[..taken.len()].copy_from_slice(taken);
        array
    }

    pub fn byte(&mut self) -> u8 {
        self.array::<1>()[0]
    }

    pub fn u16(&mut self) -> u16 {
        u16::from_le_bytes(self.array())
    }

    pub fn u64(&mut self) -> u64 {
        u64::from_le_bytes(self.array())
    }

    /// Takes one byte.
    pub fn choose<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[usize::from(self.byte()) % choices.len()]
    }

    /// The bytes that [`field`] wrote.
    pub fn field(&mut self) -> &'a [u8] {
        let len = self.byte();
        self.take(len.into())
    }

    /// `original` after the [`Edit`]s in the next field. No fuzzer can guess ciphertext, so targets
    /// seal it themselves and let the input say how to damage it.
    pub fn edited(&mut self, original: &[u8]) -> Vec<u8> {
        let (mut edits, mut bytes) = (Input(self.field()), original.to_vec());
        while !edits.is_empty() {
            let edit = edits.choose(&Edit::ALL);
            let at = usize::from(edits.u16()) % (bytes.len() + 1);
            match (edit, edits.byte()) {
                (Edit::Flip, bits) => bytes.get_mut(at).into_iter().for_each(|byte| *byte ^= bits),
                (Edit::Insert, byte) => bytes.insert(at, byte),
                (Edit::Remove, len) => drop(bytes.drain(at..bytes.len().min(at + usize::from(len)))),
                (Edit::Cut, _) => bytes.truncate(at),
                (Edit::Append, len) => bytes.extend(edits.take(len.into())),
            }
        }
        bytes
    }
}

#[derive(Clone, Copy)]
pub enum Edit {
    Flip,
    Insert,
    Remove,
    Cut,
    Append,
}

impl Edit {
    const ALL: [Self; 5] = [Self::Flip, Self::Insert, Self::Remove, Self::Cut, Self::Append];

    /// A field that holds this one edit.
    pub fn at(self, offset: u16, value: u8) -> Vec<u8> {
        field([&[self as u8][..], &offset.to_le_bytes(), &[value]].concat())
    }

    /// A field that appends `text`.
    pub fn append(text: &str) -> Vec<u8> {
        field([&[Self::Append as u8, 0, 0][..], &field(text)].concat())
    }

    /// A field that changes nothing, and one for each kind of edit.
    pub fn samples() -> impl Iterator<Item = Vec<u8>> {
        let changes = [Self::Flip, Self::Insert, Self::Remove, Self::Cut].map(|edit| edit.at(20, 1));
        [field(""), Self::append("=")].into_iter().chain(changes)
    }
}

/// Up to 255 bytes with their length in front.
pub fn field(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let bytes = bytes.as_ref();
    [&[u8::try_from(bytes.len()).expect("a field is short")], bytes].concat()
}

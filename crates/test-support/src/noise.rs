//! Contents for files. This crate is optimised, which matters for megabytes of them.

/// Bytes that depend only on `seed`. None is zero, so none can be taken for a hole.
pub fn noise(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes.iter_mut().for_each(|byte| *byte = (*byte).max(1));
    bytes
}

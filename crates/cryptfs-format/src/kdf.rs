//! Argon2id, which makes each guess at a passphrase expensive.

use argon2::{Algorithm, Argon2, Block, Params, Version};
use zeroize::Zeroizing;

use crate::{KeyFile, Passphrase};

pub(crate) const SALT_LEN: usize = 16;

/// The secrets that an identity is derived from.
#[derive(Clone, Debug, PartialEq, derive_more::From)]
pub enum Factors {
    /// A passphrase.
    #[from]
    Passphrase(Passphrase),
    /// A key file.
    KeyFile(KeyFile),
    /// Both together.
    PassphraseAndKeyFile(Passphrase, KeyFile),
}

impl Factors {
    /// The passphrase among them.
    pub fn passphrase(&self) -> Option<&Passphrase> {
        match self {
            Self::Passphrase(passphrase) | Self::PassphraseAndKeyFile(passphrase, _) => Some(passphrase),
            Self::KeyFile(_) => None,
        }
    }
}

/// What one derivation costs. It is always within the caps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cost {
    memory_kib: u32,
    passes: u32,
    lanes: u32,
}

/// The memory for a derivation was not to be had.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("deriving the key needs {needed} bytes of memory")]
pub struct OutOfMemory {
    /// In bytes.
    pub needed: u64,
}

/// Whether the limits on the address space allow an allocation of this many bytes.
pub fn can_allocate(bytes: u64) -> bool {
    let mut probe = Vec::<u8>::new();
    let granted = usize::try_from(bytes).is_ok_and(|bytes| probe.try_reserve_exact(bytes).is_ok());
    // An allocation that is never used may be optimised away.
    drop(std::hint::black_box(probe));
    granted
}

impl Cost {
    /// The cap on memory: 2 GiB.
    pub const MAX_MEMORY_KIB: u32 = 2 << 20;
    /// The cap on passes.
    pub const MAX_PASSES: u32 = 256;
    /// The cap on lanes.
    pub const MAX_LANES: u32 = 16;
    /// The cap on memory times passes, for one slot and summed over a header's slots: 128 GiB.
    pub const MAX_WORK_KIB: u64 = 128 << 20;
    /// A cost that protects nothing, for tests.
    pub const LOW: Self = Self { memory_kib: 1024, passes: 1, lanes: 1 };

    /// The cost with these parameters, if Argon2 allows them and they are within the caps.
    pub fn new(memory_kib: u32, passes: u32, lanes: u32) -> Option<Self> {
        let cost = Self { memory_kib, passes, lanes };
        ((1..=Self::MAX_LANES).contains(&lanes)
            && (1..=Self::MAX_PASSES).contains(&passes)
            && (Params::MIN_M_COST * lanes..=Self::MAX_MEMORY_KIB).contains(&memory_kib)
            && cost.work_kib() <= Self::MAX_WORK_KIB)
            .then_some(cost)
    }

    /// The memory needed, in bytes.
    pub fn memory(self) -> u64 {
        u64::from(self.memory_kib) * 1024
    }

    /// Does the work of one derivation, so that the caller can time it.
    pub fn rehearse(self) -> Result<(), OutOfMemory> {
        let passphrase = Passphrase::new("rehearsal").expect("this is a line of text");
        std::hint::black_box(self.derive(&passphrase.into(), &[0; SALT_LEN])).map(drop)
    }

    /// Memory in KiB, passes and lanes.
    pub(crate) fn parameters(self) -> [u32; 3] {
        [self.memory_kib, self.passes, self.lanes]
    }

    pub(crate) fn work_kib(self) -> u64 {
        u64::from(self.memory_kib) * u64::from(self.passes)
    }

    pub(crate) fn derive(
        self,
        factors: &Factors,
        salt: &[u8; SALT_LEN],
    ) -> Result<Zeroizing<[u8; 32]>, OutOfMemory> {
        let (password, pepper): (&[u8], &[u8]) = match factors {
            Factors::Passphrase(passphrase) => (passphrase.bytes(), &[]),
            Factors::KeyFile(file) => (&[], file.digest()),
            Factors::PassphraseAndKeyFile(passphrase, file) => (passphrase.bytes(), file.digest()),
        };
        let params =
            Params::new(self.memory_kib, self.passes, self.lanes, None).expect("`new` checked the cost");
        // The result can be computed from the last blocks, so the memory is allocated here and wiped afterwards.
        let mut blocks = Zeroizing::new(Vec::new());
        blocks.try_reserve_exact(params.block_count()).map_err(|_| OutOfMemory { needed: self.memory() })?;
        blocks.resize(params.block_count(), Block::new());
        let mut secret = Zeroizing::new([0; 32]);
        Argon2::new_with_secret(pepper, Algorithm::Argon2id, Version::V0x13, params)
            .and_then(|argon2| {
                argon2.hash_password_into_with_memory(
                    password,
                    salt,
                    secret.as_mut_slice(),
                    blocks.as_mut_slice(),
                )
            })
            .expect("all lengths are within Argon2's limits");
        Ok(secret)
    }
}

//! scrypt, which makes each guess at a passphrase expensive.

use zeroize::Zeroizing;

use super::{ConfigError, MAX_SCRYPT_WORK};
use crate::MasterKey;
use crate::kdf::{OutOfMemory, can_allocate};

/// The salt and a cost that is within the cap.
#[derive(Clone, Debug)]
pub(super) struct Scrypt {
    salt: Vec<u8>,
    params: scrypt::Params,
}

impl Scrypt {
    pub(super) fn new(salt: Vec<u8>, n: u64, r: u64, p: u64) -> Result<Self, ConfigError> {
        let invalid = || ConfigError::Field("ScryptObject");
        if n < 2 || !n.is_power_of_two() || r == 0 || p == 0 {
            return Err(invalid());
        }
        let work = [n, r, p].into_iter().try_fold(128, u64::checked_mul);
        if work.is_none_or(|work| work > MAX_SCRYPT_WORK) {
            return Err(ConfigError::OverCap);
        }
        // The cap keeps r times p within 2^30.
        let params = scrypt::Params::new(n.ilog2() as u8, r as u32, p as u32).map_err(|_| invalid())?;
        Ok(Self { salt, params })
    }

    pub(super) fn memory(&self) -> u64 {
        128 * u64::from(self.params.r()) * (self.params.n() + u64::from(self.params.p()) + 1)
    }

    pub(super) fn derive(&self, passphrase: &[u8]) -> Result<MasterKey, OutOfMemory> {
        // The library aborts if it cannot allocate, so ask first.
        let needed = self.memory();
        if !can_allocate(needed) {
            return Err(OutOfMemory { needed });
        }
        let mut secret = Zeroizing::new([0; 32]);
        scrypt::scrypt(passphrase, &self.salt, &self.params, secret.as_mut_slice())
            .expect("scrypt can give 32 bytes");
        Ok(MasterKey::from_bytes(&secret))
    }
}

//! Remembers volumes as ssh remembers hosts. `docs/keys.md` has the rules.
//!
//! Whoever knows a recipient can forge a header around a key of their own, and anyone can put an old header
//! back. A revoked member knows the previous key, so nothing in the folder can authenticate the next one.
//!
//! `records` has the rules and `store` the file. `verify` judges a key after unlocking, and `changes` records what this
//! user has done to a header.

mod changes;
mod fingerprint;
mod forget;
mod observed;
mod records;
mod store;
mod verify;
mod views;

pub use self::fingerprint::Fingerprint;
pub use self::observed::ObservedKey;
pub use self::store::TrustStore;

//! Whom a slot is for: an age recipient, which is given or is derived from a secret.

use age::x25519;
use bech32::{Bech32, Hrp};
use zeroize::Zeroizing;

use crate::kdf::{Cost, Factors, OutOfMemory, SALT_LEN};
use crate::random;

/// What opens a slot, or one share of it. Headers and JSON spell it in kebab case, so a variant must keep its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum HolderKind {
    /// A passphrase.
    Passphrase,
    /// A key file.
    KeyFile,
    /// A passphrase and a key file together.
    #[strum(serialize = "passphrase+key-file")]
    PassphraseAndKeyFile,
    /// The identity of a recipient that age knows by itself.
    Age,
    /// An SSH private key.
    Ssh,
    /// The identity of a plugin's recipient.
    Plugin,
}

impl HolderKind {
    /// Whether its identity comes from Argon2id.
    pub(super) fn is_derived(self) -> bool {
        matches!(self, Self::Passphrase | Self::KeyFile | Self::PassphraseAndKeyFile)
    }

    pub(super) fn of(factors: &Factors) -> Self {
        match factors {
            Factors::Passphrase(_) => Self::Passphrase,
            Factors::KeyFile(_) => Self::KeyFile,
            Factors::PassphraseAndKeyFile(..) => Self::PassphraseAndKeyFile,
        }
    }
}

/// How a secret becomes an identity.
#[derive(Clone, Copy, Debug)]
pub(super) struct Derivation {
    pub(super) cost: Cost,
    pub(super) salt: [u8; SALT_LEN],
}

impl Derivation {
    /// age takes an identity only in its text form.
    pub(super) fn identity(&self, factors: &Factors) -> Result<x25519::Identity, OutOfMemory> {
        const PREFIX: Hrp = Hrp::parse_unchecked("AGE-SECRET-KEY-");
        const TEXT_LEN: usize = 74;
        let secret = self.cost.derive(factors, &self.salt)?;
        let mut text = Zeroizing::new(String::with_capacity(TEXT_LEN));
        bech32::encode_upper_to_fmt::<Bech32, String>(&mut text, PREFIX, secret.as_slice())
            .expect("an identity is within Bech32's length");
        Ok(text.parse().expect("any 32 bytes are an identity"))
    }
}

/// All that it takes to wrap a key for someone, and nothing that unwraps one.
#[derive(Clone)]
pub struct SlotHolder {
    pub(super) kind: HolderKind,
    pub(super) derivation: Option<Derivation>,
    pub(super) recipient: Zeroizing<String>,
}

impl SlotHolder {
    /// The most bytes in a recipient's text.
    pub const MAX_RECIPIENT_LEN: usize = 4096;

    /// Whoever has `factors`. This does the work of one derivation, with a fresh salt.
    pub fn derived(factors: &Factors, cost: Cost) -> Result<Self, OutOfMemory> {
        let derivation = Derivation { cost, salt: random::public() };
        let recipient = Zeroizing::new(derivation.identity(factors)?.to_public().to_string());
        Ok(Self { kind: HolderKind::of(factors), derivation: Some(derivation), recipient })
    }

    /// Whoever has the identity of `recipient`, unless that is too long or `kind` is a derived one.
    pub fn public(kind: HolderKind, recipient: &str) -> Option<Self> {
        (!kind.is_derived() && recipient.len() <= Self::MAX_RECIPIENT_LEN).then(|| Self {
            kind,
            derivation: None,
            recipient: Zeroizing::new(recipient.into()),
        })
    }

    /// Its public key, unless that is derived from a secret.
    pub fn public_key(&self) -> Option<&str> {
        self.derivation.is_none().then_some(&self.recipient)
    }
}

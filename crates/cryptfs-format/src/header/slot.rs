//! Slots: the master key, encrypted with age to one way of unlocking.

use std::io::Read;
use std::iter;

use age::{DecryptError, Decryptor, x25519};
use bech32::{Bech32, Hrp};
use toml::Table;
use zeroize::Zeroizing;

use super::fields::{self, Fields};
use super::{Cap, HeaderError, UnlockError};
use crate::kdf::{Cost, OutOfMemory, SALT_LEN};
use crate::key::Purpose;
use crate::siv::Siv;
use crate::{MasterKey, Passphrase, encoding, random};

const KIND: &str = "passphrase";
/// An age file for one X25519 recipient is a few hundred bytes, and the time that age takes to
/// read one grows faster than its length.
const MAX_WRAPPED_LEN: usize = 2048;

/// What people call a slot.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SlotLabel(String);

impl SlotLabel {
    /// The most bytes in a label.
    pub const MAX_LEN: usize = 128;

    /// The label `text`, unless that is empty, too long or has control characters.
    pub fn new(text: &str) -> Option<Self> {
        ((1..=Self::MAX_LEN).contains(&text.len()) && !text.chars().any(char::is_control))
            .then(|| Self(text.into()))
    }
}

impl Default for SlotLabel {
    fn default() -> Self {
        Self(KIND.into())
    }
}

#[derive(Clone, Debug)]
pub(super) struct PassphraseSlot {
    pub(super) label: SlotLabel,
    pub(super) cost: Cost,
    salt: [u8; SALT_LEN],
    wrapped_key: Vec<u8>,
}

impl PassphraseSlot {
    /// Gives `None` for a slot of another kind, which leaves the others usable.
    pub(super) fn read(fields: Fields<'_>) -> Result<Option<Self>, HeaderError> {
        let label = SlotLabel::new(fields.text("label")?).ok_or(fields::invalid("label"))?;
        if fields.text("kind")? != KIND {
            return Ok(None);
        }
        fields.allow_only(&[
            "label",
            "kind",
            "memory_kib",
            "passes",
            "lanes",
            "salt",
            "recipient",
            "wrapped_key",
        ])?;
        fields.bytes::<Vec<u8>>("recipient")?;
        let wrapped_key: Vec<u8> = fields.bytes("wrapped_key")?;
        if wrapped_key.len() > MAX_WRAPPED_LEN {
            return Err(fields::invalid("wrapped_key"));
        }
        Ok(Some(Self { label, cost: read_cost(fields)?, salt: fields.bytes("salt")?, wrapped_key }))
    }

    /// The key in the slot, which the header's MAC has yet to vouch for.
    pub(super) fn open(&self, passphrase: &Passphrase, memory: u64) -> Result<MasterKey, UnlockError> {
        let decryptor =
            Decryptor::new_buffered(&self.wrapped_key[..]).map_err(|_| UnlockError::NotAuthentic)?;
        if self.cost.memory() > memory {
            return Err(OutOfMemory { needed: self.cost.memory() }.into());
        }
        let identity = identity(passphrase, &self.salt, self.cost)?;
        let mut clear = decryptor.decrypt(iter::once(&identity as _)).map_err(|error| match error {
            DecryptError::NoMatchingKeys => UnlockError::WrongPassphrase,
            _ => UnlockError::NotAuthentic,
        })?;
        let mut key = Zeroizing::new([0; 32]);
        match clear.read_exact(key.as_mut_slice()).and_then(|()| clear.read(&mut [0])) {
            Ok(0) => Ok(MasterKey::from_bytes(&key)),
            _ => Err(UnlockError::NotAuthentic),
        }
    }
}

fn read_cost(fields: Fields<'_>) -> Result<Cost, HeaderError> {
    let capped = |name, most: u32, cap| {
        let value = fields.integer(name, |value: u64| (value > 0).then_some(value))?;
        u32::try_from(value).ok().filter(|&value| value <= most).ok_or(HeaderError::OverCap(cap))
    };
    let memory_kib = capped("memory_kib", Cost::MAX_MEMORY_KIB, Cap::Memory)?;
    let passes = capped("passes", Cost::MAX_PASSES, Cap::Passes)?;
    let lanes = capped("lanes", Cost::MAX_LANES, Cap::Lanes)?;
    if u64::from(memory_kib) * u64::from(passes) > Cost::MAX_WORK_KIB {
        return Err(HeaderError::OverCap(Cap::Work));
    }
    Cost::new(memory_kib, passes, lanes).ok_or(fields::invalid("memory_kib"))
}

/// The values of a new passphrase slot.
pub(super) fn wrap(
    master: &MasterKey,
    volume_id: &[u8; 16],
    label: &SlotLabel,
    passphrase: &Passphrase,
    cost: Cost,
) -> Result<Table, OutOfMemory> {
    let salt = random::public();
    // age deprecates X25519 because a quantum computer could find the identity from the
    // recipient. This recipient is stored only sealed under the master key.
    #[allow(deprecated)]
    let recipient: x25519::Recipient = identity(passphrase, &salt, cost)?.to_public();
    let wrapped_key = age::encrypt(&recipient, master.bytes()).expect("X25519 can wrap any key");
    let recipient = Siv::new(master, Purpose::Recipients).seal_with_nonce(
        volume_id,
        random::public(),
        Zeroizing::new(recipient.to_string()).as_bytes(),
    );
    let [memory_kib, passes, lanes] = cost.parameters();
    Ok(fields::table([
        ("label", label.0.as_str().into()),
        ("kind", KIND.into()),
        ("memory_kib", memory_kib.into()),
        ("passes", passes.into()),
        ("lanes", lanes.into()),
        ("salt", encoding::encode(&salt).into()),
        ("recipient", encoding::encode(&recipient).into()),
        ("wrapped_key", encoding::encode(&wrapped_key).into()),
    ]))
}

/// age takes an identity only in its text form.
fn identity(
    passphrase: &Passphrase,
    salt: &[u8; SALT_LEN],
    cost: Cost,
) -> Result<x25519::Identity, OutOfMemory> {
    const PREFIX: Hrp = Hrp::parse_unchecked("AGE-SECRET-KEY-");
    const TEXT_LEN: usize = 74;
    let secret = cost.derive(passphrase, salt)?;
    let mut text = Zeroizing::new(String::with_capacity(TEXT_LEN));
    bech32::encode_upper_to_fmt::<Bech32, String>(&mut text, PREFIX, secret.as_slice())
        .expect("an identity is within Bech32's length");
    Ok(text.parse().expect("any 32 bytes are an identity"))
}

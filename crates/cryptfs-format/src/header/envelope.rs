//! 32 secret bytes, encrypted with age to one holder: the master key, or a share of it.

use std::io::Read;
use std::iter;

use age::{DecryptError, Decryptor};
use toml::Table;
use zeroize::Zeroizing;

use super::document::{self, Fields};
use super::holder::{Derivation, HolderKind, SlotHolder};
use super::{HeaderCap, HeaderError, WrapError};
use crate::kdf::Cost;
use crate::key::SubkeyPurpose;
use crate::siv::Siv;
use crate::{MasterKey, encoding, random};

/// An age file for one X25519 recipient is a few hundred bytes, and the time that age takes to
/// read one grows faster than its length.
const MAX_DERIVED_LEN: usize = 2048;
/// Post-quantum recipients and the largest RSA keys take under half of this.
const MAX_PUBLIC_LEN: usize = 8192;

/// Makes the age file of some bytes for a public key. The caller supplies it, since it may run a plugin.
pub type Wrap<'a> = &'a dyn Fn(&str, &[u8]) -> Result<Vec<u8>, WrapError>;

/// A [`Wrap`] for headers whose holders are all derived from secrets, and so need no public key.
pub(super) const DERIVED_ONLY: Wrap<'static> = &|_, _| Err(WrapError::BadRecipient);

/// Encrypts a volume's recipients, so that only holders of its key can read them.
pub(super) struct RecipientCipher {
    cipher: Siv,
    volume_id: [u8; 16],
}

impl RecipientCipher {
    pub(super) fn new(master: &MasterKey, volume_id: [u8; 16]) -> Self {
        Self { cipher: Siv::new(master, SubkeyPurpose::RECIPIENTS), volume_id }
    }
}

#[derive(Clone, Debug)]
pub(super) struct Envelope {
    pub(super) kind: HolderKind,
    pub(super) derivation: Option<Derivation>,
    pub(super) sealed_recipient: Vec<u8>,
    wrapped_key: Vec<u8>,
}

impl Envelope {
    /// `others` are the further fields that its table may have.
    pub(super) fn read(fields: Fields<'_>, kind: HolderKind, others: &[&str]) -> Result<Self, HeaderError> {
        let derived: &[_] = if kind.is_derived() { &["memory_kib", "passes", "lanes", "salt"] } else { &[] };
        fields.allow_only(&[&["kind", "recipient", "wrapped_key"], derived, others].concat())?;
        let sealed_recipient = fields.bytes("recipient")?;
        let wrapped_key: Vec<u8> = fields.bytes("wrapped_key")?;
        if wrapped_key.len() > max_len(kind) {
            return Err(document::invalid("wrapped_key"));
        }
        let derivation = match kind.is_derived() {
            true => Some(Derivation { cost: read_cost(fields)?, salt: fields.bytes("salt")? }),
            false => None,
        };
        Ok(Self { kind, derivation, sealed_recipient, wrapped_key })
    }

    /// The values of a new envelope.
    pub(super) fn write(
        holder: &SlotHolder,
        secret: &[u8],
        seal: &RecipientCipher,
        wrap: Wrap,
    ) -> Result<Table, WrapError> {
        let wrapped_key = match holder.public_key() {
            Some(recipient) => wrap(recipient, secret)?,
            None => {
                // age deprecates X25519 because a quantum computer could find the identity from the
                // recipient. This recipient is stored only sealed under the master key.
                #[allow(deprecated)]
                let recipient: age::x25519::Recipient =
                    holder.recipient.parse().map_err(|_| WrapError::BadRecipient)?;
                age::encrypt(&recipient, secret).map_err(|_| WrapError::BadRecipient)?
            }
        };
        if wrapped_key.len() > max_len(holder.kind) {
            return Err(WrapError::TooLarge);
        }
        let recipient =
            seal.cipher.seal_with_nonce(&seal.volume_id, random::public(), holder.recipient.as_bytes());
        let mut values = document::table([
            ("kind", holder.kind.to_string().into()),
            ("recipient", encoding::encode(&recipient).into()),
            ("wrapped_key", encoding::encode(&wrapped_key).into()),
        ]);
        if let Some(Derivation { cost, salt }) = holder.derivation {
            let [memory_kib, passes, lanes] = cost.parameters();
            values.extend(document::table([
                ("memory_kib", memory_kib.into()),
                ("passes", passes.into()),
                ("lanes", lanes.into()),
                ("salt", encoding::encode(&salt).into()),
            ]));
        }
        Ok(values)
    }

    /// Whom it was made for, unless its recipient was not sealed with this key.
    pub(super) fn holder(&self, seal: &RecipientCipher) -> Option<SlotHolder> {
        let text = seal.cipher.open_with_nonce(&seal.volume_id, &self.sealed_recipient).ok()?;
        let recipient = Zeroizing::new(String::from_utf8(text).ok()?);
        Some(SlotHolder { kind: self.kind, derivation: self.derivation, recipient })
    }

    /// Lets a caller skip the derivation for what cannot be opened.
    pub(super) fn is_age_file(&self) -> bool {
        Decryptor::new_buffered(&self.wrapped_key[..]).is_ok()
    }

    /// The bytes inside, which are not authentic until the header's MAC has been verified with them.
    pub(super) fn open(&self, identity: &dyn age::Identity) -> Result<Zeroizing<[u8; 32]>, DecryptError> {
        let decryptor =
            Decryptor::new_buffered(&self.wrapped_key[..]).map_err(|_| DecryptError::InvalidHeader)?;
        let mut clear = decryptor.decrypt(iter::once(identity))?;
        let mut secret = Zeroizing::new([0; 32]);
        match clear.read_exact(secret.as_mut_slice()).and_then(|()| clear.read(&mut [0])) {
            Ok(0) => Ok(secret),
            _ => Err(DecryptError::DecryptionFailed),
        }
    }
}

fn max_len(kind: HolderKind) -> usize {
    if kind.is_derived() { MAX_DERIVED_LEN } else { MAX_PUBLIC_LEN }
}

fn read_cost(fields: Fields<'_>) -> Result<Cost, HeaderError> {
    let capped = |name, most: u32, cap| {
        let value = fields.integer(name, |value: u64| (value > 0).then_some(value))?;
        u32::try_from(value).ok().filter(|&value| value <= most).ok_or(HeaderError::OverCap(cap))
    };
    let memory_kib = capped("memory_kib", Cost::MAX_MEMORY_KIB, HeaderCap::Memory)?;
    let passes = capped("passes", Cost::MAX_PASSES, HeaderCap::Passes)?;
    let lanes = capped("lanes", Cost::MAX_LANES, HeaderCap::Lanes)?;
    if u64::from(memory_kib) * u64::from(passes) > Cost::MAX_WORK_KIB {
        return Err(HeaderError::OverCap(HeaderCap::Work));
    }
    Cost::new(memory_kib, passes, lanes).ok_or(document::invalid("memory_kib"))
}

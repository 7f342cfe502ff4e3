//! The description of a slot, for listings and for the record of trusted slots.

use sha2::{Digest, Sha256};
use toml::Value;

use super::envelope::RecipientCipher;
use super::slot::StoredSlot;
use super::{HolderKind, SlotLabel, document, fields};
use crate::encoding;

/// One slot of a header.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SlotInfo {
    /// What people call it.
    pub label: SlotLabel,
    /// As the header spells it. That of a later version may hold any character.
    pub kind: String,
    /// How many of the holders it takes, if it is split among them.
    pub threshold: Option<u8>,
    /// What opens it or its shares, each with its public key if it has one and the master key was at hand.
    pub holders: Vec<(HolderKind, Option<String>)>,
    /// A hash of the label and of who can open the slot, which a rekey does not change. It needs the master key.
    pub fingerprint: Option<[u8; 16]>,
}

impl SlotInfo {
    pub(super) fn of(slot: &StoredSlot, seal: Option<&RecipientCipher>) -> Self {
        let (mut holders, mut recipients) = (Vec::new(), Vec::new());
        for envelope in slot.envelopes() {
            let holder = seal.and_then(|seal| envelope.holder(seal));
            holders.push((envelope.kind, holder.as_ref().and_then(|it| it.public_key()).map(Into::into)));
            recipients.push(Value::from(match holder {
                Some(holder) => holder.recipient.as_str().into(),
                None => encoding::encode(&envelope.sealed_recipient),
            }));
        }
        let digest = Sha256::digest(document::canonical(&fields::table([
            ("label", slot.label.as_str().into()),
            ("kind", slot.kind.as_str().into()),
            ("threshold", slot.threshold().unwrap_or(1).into()),
            ("recipients", recipients.into()),
        ])));
        Self {
            label: slot.label.clone(),
            kind: slot.kind.clone(),
            threshold: slot.threshold(),
            holders,
            fingerprint: seal.and(digest.first_chunk().copied()),
        }
    }
}

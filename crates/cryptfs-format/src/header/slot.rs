//! Slots: the master key for one holder or split among several, and how a slot is described in listings.

use blahaj::Sharks;
use sha2::{Digest, Sha256};
use toml::{Table, Value};
use zeroize::Zeroizing;

use super::document::{self, Fields};
use super::envelope::{Envelope, RecipientCipher, Wrap};
use super::{HeaderError, HolderKind, SlotHolder, WrapError};
use crate::kdf::Factors;
use crate::{MasterKey, encoding};

const THRESHOLD: &str = "threshold";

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

    /// The label of a first slot, which is the name of its kind.
    pub fn of(factors: &Factors) -> Self {
        Self(HolderKind::of(factors).to_string())
    }

    /// Its text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// Who is to open a slot.
#[derive(Clone)]
pub struct SlotAccess {
    /// `None` if there is only one holder.
    threshold: Option<u8>,
    holders: Vec<SlotHolder>,
}

impl SlotAccess {
    /// One holder alone.
    pub fn of(holder: SlotHolder) -> Self {
        Self { threshold: None, holders: vec![holder] }
    }

    /// Any `threshold` of `holders` together, if that is from two to all of them.
    pub fn shared(threshold: u8, holders: Vec<SlotHolder>) -> Option<Self> {
        (is_threshold_of(threshold, holders.len()) && holders.len() <= super::MAX_SLOTS)
            .then_some(Self { threshold: Some(threshold), holders })
    }

    /// The slot's kind, as headers spell it.
    pub fn kind(&self) -> &'static str {
        if self.threshold.is_some() { THRESHOLD } else { self.holders[0].kind.into() }
    }

    /// The public key that opens it alone, if there is one.
    pub fn public_key(&self) -> Option<&str> {
        self.holders[0].public_key().filter(|_| self.threshold.is_none())
    }

    /// The values of a slot, but for its label.
    pub(super) fn write(
        &self,
        master: &MasterKey,
        seal: &RecipientCipher,
        wrap: Wrap,
    ) -> Result<Table, WrapError> {
        let Some(threshold) = self.threshold else {
            return Envelope::write(&self.holders[0], master.bytes(), seal, wrap);
        };
        let mut shares = Vec::new();
        // The library numbers shares from 1, and puts that number first. It is not stored, since a share's position gives it.
        for (holder, share) in self.holders.iter().zip(Sharks(threshold).dealer(master.bytes())) {
            let share = Zeroizing::new(Vec::from(&share));
            shares.push(Value::from(Envelope::write(holder, &share[1..], seal, wrap)?));
        }
        Ok(document::table([
            ("kind", THRESHOLD.into()),
            (THRESHOLD, threshold.into()),
            ("share", shares.into()),
        ]))
    }
}

fn is_threshold_of(threshold: u8, shares: usize) -> bool {
    (2..=shares).contains(&threshold.into())
}

#[derive(Clone, Debug)]
pub(super) struct StoredSlot {
    pub(super) label: SlotLabel,
    pub(super) kind: String,
    /// `None` unless it is split into shares.
    pub(super) threshold: Option<u8>,
    /// Empty for a later version's slot, which leaves the others usable.
    pub(super) envelopes: Vec<Envelope>,
}

impl StoredSlot {
    pub(super) fn read(fields: Fields<'_>) -> Result<Self, HeaderError> {
        let label = SlotLabel::new(fields.text("label")?).ok_or(document::invalid("label"))?;
        let kind = fields.text("kind")?;
        let (threshold, envelopes) = match kind.parse() {
            Ok(kind) => (None, vec![Envelope::read(fields, kind, &["label"])?]),
            Err(_) if kind == THRESHOLD => Self::read_shares(fields)?,
            Err(_) => (None, Vec::new()),
        };
        Ok(Self { label, kind: kind.into(), threshold, envelopes })
    }

    fn read_shares(fields: Fields<'_>) -> Result<(Option<u8>, Vec<Envelope>), HeaderError> {
        fields.allow_only(&["label", "kind", THRESHOLD, "share"])?;
        let mut shares = Vec::new();
        for share in fields.tables("share")? {
            let Ok(kind) = share.text("kind")?.parse() else { return Ok((None, Vec::new())) };
            shares.push(Envelope::read(share, kind, &[])?);
        }
        let threshold =
            fields.integer(THRESHOLD, |it: u8| is_threshold_of(it, shares.len()).then_some(it))?;
        Ok((Some(threshold), shares))
    }

    /// Whom it was made for.
    pub(super) fn access(&self, seal: &RecipientCipher) -> Result<SlotAccess, WrapError> {
        if self.envelopes.is_empty() {
            return Err(WrapError::UnknownKind);
        }
        let holders = self.envelopes.iter().map(|envelope| envelope.holder(seal)).collect::<Option<_>>();
        Ok(SlotAccess { threshold: self.threshold, holders: holders.ok_or(WrapError::BadRecipient)? })
    }
}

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
        for envelope in &slot.envelopes {
            let holder = seal.and_then(|seal| envelope.holder(seal));
            holders.push((envelope.kind, holder.as_ref().and_then(|it| it.public_key()).map(Into::into)));
            recipients.push(Value::from(match holder {
                Some(holder) => holder.recipient.as_str().into(),
                None => encoding::encode(&envelope.sealed_recipient),
            }));
        }
        let digest = Sha256::digest(document::canonical(&document::table([
            ("label", slot.label.as_str().into()),
            ("kind", slot.kind.as_str().into()),
            ("threshold", slot.threshold.unwrap_or(1).into()),
            ("recipients", recipients.into()),
        ])));
        Self {
            label: slot.label.clone(),
            kind: slot.kind.clone(),
            threshold: slot.threshold,
            holders,
            fingerprint: seal.and(digest.first_chunk().copied()),
        }
    }
}

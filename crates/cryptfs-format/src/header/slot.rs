//! Slots: the master key for one holder, or split among several.

use std::slice;

use blahaj::Sharks;
use toml::{Table, Value};
use zeroize::Zeroizing;

use super::envelope::{Envelope, RecipientCipher, Wrap};
use super::fields::{self, Fields};
use super::{HeaderError, HolderKind, SlotHolder, WrapError};
use crate::MasterKey;
use crate::kdf::Factors;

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
        Self(HolderKind::of(factors).name().into())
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
        if self.threshold.is_some() { THRESHOLD } else { self.holders[0].kind.name() }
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
        Ok(fields::table([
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
    body: Body,
}

#[derive(Clone, Debug)]
enum Body {
    One(Envelope),
    Shared(u8, Vec<Envelope>),
    /// A later version's, which leaves the others usable.
    Unknown,
}

impl StoredSlot {
    pub(super) fn read(fields: Fields<'_>) -> Result<Self, HeaderError> {
        let label = SlotLabel::new(fields.text("label")?).ok_or(fields::invalid("label"))?;
        let kind = fields.text("kind")?;
        let body = match HolderKind::from_name(kind) {
            Some(kind) => Body::One(Envelope::read(fields, kind, &["label"])?),
            None if kind == THRESHOLD => Self::read_shares(fields)?,
            None => Body::Unknown,
        };
        Ok(Self { label, kind: kind.into(), body })
    }

    fn read_shares(fields: Fields<'_>) -> Result<Body, HeaderError> {
        fields.allow_only(&["label", "kind", THRESHOLD, "share"])?;
        let mut shares = Vec::new();
        for share in fields.tables("share")? {
            let Some(kind) = HolderKind::from_name(share.text("kind")?) else { return Ok(Body::Unknown) };
            shares.push(Envelope::read(share, kind, &[])?);
        }
        let threshold =
            fields.integer(THRESHOLD, |it: u8| is_threshold_of(it, shares.len()).then_some(it))?;
        Ok(Body::Shared(threshold, shares))
    }

    pub(super) fn envelopes(&self) -> &[Envelope] {
        match &self.body {
            Body::One(envelope) => slice::from_ref(envelope),
            Body::Shared(_, shares) => shares,
            Body::Unknown => &[],
        }
    }

    pub(super) fn threshold(&self) -> Option<u8> {
        match self.body {
            Body::Shared(threshold, _) => Some(threshold),
            _ => None,
        }
    }

    /// Whom it was made for.
    pub(super) fn access(&self, seal: &RecipientCipher) -> Result<SlotAccess, WrapError> {
        if matches!(self.body, Body::Unknown) {
            return Err(WrapError::UnknownKind);
        }
        let holders = self.envelopes().iter().map(|envelope| envelope.holder(seal)).collect::<Option<_>>();
        Ok(SlotAccess { threshold: self.threshold(), holders: holders.ok_or(WrapError::BadRecipient)? })
    }
}

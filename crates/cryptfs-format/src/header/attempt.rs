//! Trying secrets on a header, one after another, until they give its key.

use std::collections::BTreeMap;

use age::DecryptError;
use blahaj::{Share, Sharks};
use zeroize::Zeroizing;

use super::envelope::Envelope;
use super::{Header, HolderKind, SlotIndex, SlotLabel, UnlockError};
use crate::kdf::{Factors, OutOfMemory};
use crate::{MasterKey, NotAuthentic, VolumeKey};

type Bytes = Zeroizing<[u8; 32]>;

/// A secret to try.
#[derive(Clone, Copy)]
pub enum OfferedSecret<'a> {
    /// A passphrase, a key file or both, for slots and shares of exactly that kind.
    Factors(&'a Factors),
    /// The same, for shares only.
    ShareFactors(&'a Factors),
    /// An age identity, for the slots and shares of a public key.
    Identity(&'a dyn age::Identity),
}

/// A slot of which some shares have opened, but too few.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Shortfall {
    /// The slot's label.
    pub label: SlotLabel,
    /// How many shares have opened.
    pub opened: usize,
    /// How many shares it needs.
    pub threshold: usize,
    /// Whether one of the rest takes a passphrase.
    pub takes_passphrase: bool,
}

/// The shares that have opened so far, and why anything could not be tried.
pub struct Attempt<'a> {
    header: &'a Header,
    memory: u64,
    /// For each slot, by the share's place.
    shares: Vec<BTreeMap<usize, Bytes>>,
    /// Why the offers gave no key.
    pub failure: UnlockError,
    /// What a plugin said when it failed, if one did.
    pub plugin_error: Option<String>,
}

impl<'a> Attempt<'a> {
    /// An attempt that skips derivations that need more than `memory` bytes.
    pub fn new(header: &'a Header, memory: u64) -> Self {
        let shares = vec![BTreeMap::new(); header.slots.len()];
        Self { header, memory, shares, failure: UnlockError::WrongPassphrase, plugin_error: None }
    }

    /// The first slot that has opened with this and the earlier offers, and its authenticated key.
    pub fn offer(
        &mut self,
        offer: OfferedSecret<'_>,
    ) -> Result<Option<(SlotIndex, VolumeKey)>, NotAuthentic> {
        for (index, slot) in self.header.slots.iter().enumerate() {
            if slot.threshold.is_none() && matches!(offer, OfferedSecret::ShareFactors(_)) {
                continue;
            }
            for (place, envelope) in slot.envelopes.iter().enumerate() {
                if self.shares[index].contains_key(&place) {
                    continue;
                }
                let Some(secret) = self.open(envelope, offer) else { continue };
                let master = match slot.threshold {
                    None => Some(MasterKey::from_bytes(&secret)),
                    Some(threshold) => {
                        self.shares[index].insert(place, secret);
                        combine_shares(threshold, &self.shares[index])
                    }
                };
                if let Some(master) = master {
                    return Ok(Some((SlotIndex(index), self.header.verify(master)?)));
                }
            }
        }
        Ok(None)
    }

    fn open(&mut self, envelope: &Envelope, offer: OfferedSecret<'_>) -> Option<Bytes> {
        let opened = match (offer, envelope.derivation) {
            (OfferedSecret::Identity(identity), None) => envelope.open(identity),
            (OfferedSecret::Factors(factors) | OfferedSecret::ShareFactors(factors), Some(derivation))
                if envelope.kind == HolderKind::of(factors) =>
            {
                let needed = derivation.cost.memory();
                let identity = match (envelope.is_age_file(), needed <= self.memory) {
                    (false, _) => Err(UnlockError::NotAuthentic),
                    (true, false) => Err(OutOfMemory { needed }.into()),
                    (true, true) => derivation.identity(factors).map_err(Into::into),
                };
                envelope.open(&identity.map_err(|failure| self.failure = failure).ok()?)
            }
            _ => return None,
        };
        match opened {
            Ok(secret) => return Some(secret),
            Err(DecryptError::NoMatchingKeys) => {}
            Err(error) if is_corrupt_age_file(&error) || envelope.derivation.is_some() => {
                self.failure = UnlockError::NotAuthentic;
            }
            Err(error) => self.plugin_error = Some(error.to_string()),
        }
        None
    }

    /// The slots that have begun to open.
    pub fn shortfalls(&self) -> impl Iterator<Item = Shortfall> {
        self.header.slots.iter().zip(&self.shares).filter_map(|(slot, opened)| {
            let mut rest = slot.envelopes.iter().enumerate().filter(|(place, _)| !opened.contains_key(place));
            Some(Shortfall {
                label: slot.label.clone(),
                opened: opened.len(),
                threshold: slot.threshold.filter(|_| !opened.is_empty())?.into(),
                takes_passphrase: rest.any(|(_, share)| {
                    matches!(share.kind, HolderKind::Passphrase | HolderKind::PassphraseAndKeyFile)
                }),
            })
        })
    }
}

fn is_corrupt_age_file(error: &DecryptError) -> bool {
    use DecryptError::{DecryptionFailed, InvalidHeader, InvalidMac};
    matches!(error, DecryptionFailed | InvalidHeader | InvalidMac)
}

/// Gives `None` for too few shares.
fn combine_shares(threshold: u8, opened: &BTreeMap<usize, Bytes>) -> Option<MasterKey> {
    let share = |(&place, bytes): (&usize, &Bytes)| {
        let numbered = Zeroizing::new([&[u8::try_from(place + 1).ok()?], bytes.as_slice()].concat());
        Share::try_from(numbered.as_slice()).ok()
    };
    let shares: Vec<_> = opened.iter().filter_map(share).collect();
    let secret = Zeroizing::new(Sharks(threshold).recover(&shares).ok()?);
    Some(MasterKey::from_bytes(secret.as_slice().try_into().ok()?))
}

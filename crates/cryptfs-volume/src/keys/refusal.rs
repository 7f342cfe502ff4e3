//! Why slots gave no key, or were not changed.

use std::path::Path;

use cryptfs_format::header::Cap;

use super::{Shortfall, SlotLabel, WrapError};
use crate::Error;

/// What went wrong with a header's slots.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// The key files and identities open no slot.
    WrongKeys {
        /// Whether a slot takes a passphrase with its key file.
        has_pair: bool,
    },
    /// No slot takes a passphrase alone, and nothing else was given.
    NoPassphraseSlot,
    /// Too few holders of a split slot have come together.
    TooFew(Shortfall),
    /// A plugin failed to unwrap, in these words.
    PluginFailed(String),
    /// The key could not be wrapped for a slot, which a new one has no label for.
    Wrap(Option<SlotLabel>, WrapError),
    /// A slot has this label already.
    LabelTaken(SlotLabel),
    /// This slot has the same public key already.
    AlreadyMember(SlotLabel),
    /// No other slot would be left.
    LastSlot(SlotLabel),
    /// Another slot would take the header past this cap.
    Full(Cap),
    /// This slot was added, changed or removed while the command ran.
    SlotChanged(SlotLabel),
    /// The header is of another master key than the one at hand.
    OtherKey,
}

impl Refusal {
    pub fn at(self, path: &Path) -> Error {
        Error::Slots { path: path.into(), refusal: self }
    }
}

//! Why slots gave no key, or were not changed.

use cryptfs_format::header::{HeaderCap, Shortfall, SlotLabel, WrapError};

/// What went wrong with a header's slots.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SlotError {
    /// The key files and identities open no slot.
    WrongKeys {
        /// Whether a slot takes a passphrase with its key file.
        has_pair: bool,
    },
    /// No slot takes a passphrase alone, and nothing else was given.
    NoPassphraseSlot,
    /// Too few holders of a split slot have come together.
    TooFew(Shortfall),
    /// A plugin failed to unwrap the key, with this message.
    PluginFailed(String),
    /// The key could not be wrapped for the slot with this label. A new slot has none yet.
    Wrap(Option<SlotLabel>, WrapError),
    /// A slot has this label already.
    LabelTaken(SlotLabel),
    /// This slot has the same public key already.
    AlreadyMember(SlotLabel),
    /// No other slot would be left.
    LastSlot(SlotLabel),
    /// Another slot would take the header past this cap.
    Full(HeaderCap),
    /// This slot was added, changed or removed while the command ran.
    SlotChanged(SlotLabel),
    /// The header is of another master key than the one at hand.
    OtherKey,
}

//! Public keys: reading them, and wrapping a key for one.

// age deprecates all but its post-quantum recipients, and people have the others.
#![allow(deprecated)]

use std::io::Write;
use std::iter;
use std::path::Path;

use age::plugin::{self, RecipientPluginV1};
use age::ssh::{self, ParseRecipientKeyError};
use age::{Encryptor, pq, tag, tagpq, x25519};
use age_core::primitives::bech32_decode;
use cryptfs_format::header::{HolderKind, SlotHolder, SlotLabel, WrapError};
use curve25519_dalek::MontgomeryPoint;

use super::tagged::TaggedRecipient;
use crate::PluginUi;
use crate::diagnostic::{CHECK_TOKEN, Diagnostic, INSTALL_PLUGIN, escape, one_line, quoted};

/// The names of age's own recipient types. A mistyped recipient of one must not be taken for a plugin's.
const NATIVE_NAMES: [&str; 3] = ["pq", "tag", "tagpq"];

/// Why some text is no public key that a slot can have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RecipientError {
    /// It is mistyped, or something else.
    Invalid,
    /// It is an SSH key, but neither Ed25519 nor RSA of a size that age takes.
    UnsupportedSsh,
    /// It is a point of small order, which has no private key, and would let anyone open the slot.
    SmallOrder,
    /// It is longer than [`SlotHolder::MAX_RECIPIENT_LEN`].
    TooLong,
}

enum Recipient {
    Native(Box<dyn age::Recipient>),
    Plugin(plugin::Recipient),
}

/// The holder of an age recipient, or of an SSH public key with or without its comment. Runs no plugin.
pub fn parse_recipient(text: &str) -> Result<SlotHolder, RecipientError> {
    let (kind, text, _) = parse(text.trim())?;
    SlotHolder::public(kind, &text).ok_or(RecipientError::TooLong)
}

/// Also gives the canonical spelling of the key.
fn parse(text: &str) -> Result<(HolderKind, String, Recipient), RecipientError> {
    fn native(
        kind: HolderKind,
        text: String,
        key: impl age::Recipient + 'static,
    ) -> (HolderKind, String, Recipient) {
        (kind, text, Recipient::Native(Box::new(key)))
    }
    let bytes =
        || bech32_decode(text, |_| (), |_| Ok(()), |_, bytes| Ok(Vec::from_iter(bytes))).unwrap_or_default();
    if let Ok(key) = text.parse::<x25519::Recipient>() {
        check_order(MontgomeryPoint(bytes().try_into().map_err(|_| RecipientError::Invalid)?))?;
        return Ok(native(HolderKind::Age, key.to_string(), key));
    }
    if let Ok(key) = text.parse::<pq::Recipient>() {
        return Ok(native(HolderKind::Age, key.to_string(), key));
    }
    if let Ok(key) = text.parse::<tag::Recipient>() {
        let (text, both) = (key.to_string(), TaggedRecipient::classic(key, &bytes()));
        return Ok(native(HolderKind::Age, text, both.ok_or(RecipientError::Invalid)?));
    }
    if let Ok(key) = text.parse::<tagpq::Recipient>() {
        let (text, both) = (key.to_string(), TaggedRecipient::hybrid(key, &bytes()));
        return Ok(native(HolderKind::Age, text, both.ok_or(RecipientError::Invalid)?));
    }
    if let Some(key) =
        text.parse::<plugin::Recipient>().ok().filter(|key| !NATIVE_NAMES.contains(&key.plugin()))
    {
        return Ok((HolderKind::Plugin, key.to_string(), Recipient::Plugin(key)));
    }
    match text.parse::<ssh::Recipient>() {
        Ok(key) => {
            if let ssh::Recipient::SshEd25519(_, point) = &key {
                check_order(point.to_montgomery())?;
            }
            Ok(native(HolderKind::Ssh, key.to_string(), key))
        }
        Err(ParseRecipientKeyError::Invalid(_) | ParseRecipientKeyError::Ignore) => {
            Err(RecipientError::Invalid)
        }
        Err(_) => Err(RecipientError::UnsupportedSsh),
    }
}

/// Clamping makes any scalar a multiple of the cofactor, so a point of small order gives zero with all of them.
fn check_order(point: MontgomeryPoint) -> Result<(), RecipientError> {
    if point.mul_clamped([1; 32]).to_bytes() == [0; 32] { Err(RecipientError::SmallOrder) } else { Ok(()) }
}

/// The age file of `secret`. This may run a plugin, so `recipient` must come from the user, or from
/// a header that they trust.
pub(super) fn wrap(recipient: &str, secret: &[u8], ui: &impl PluginUi) -> Result<Vec<u8>, WrapError> {
    let recipient = match parse(recipient).map_err(|_| WrapError::BadRecipient)?.2 {
        Recipient::Native(key) => key,
        Recipient::Plugin(key) => {
            let name = key.plugin().to_owned();
            let plugin = RecipientPluginV1::new(&name, &[key], &[], ui.clone());
            Box::new(plugin.map_err(|_| WrapError::PluginMissing(format!("age-plugin-{name}")))?)
        }
    };
    let encryptor = Encryptor::with_recipients(iter::once(&*recipient))
        .map_err(|error| WrapError::PluginFailed(error.to_string()))?;
    let written = encryptor.wrap_output(Vec::new()).and_then(|mut file| {
        file.write_all(secret)?;
        file.finish()
    });
    // Only a plugin can give a stanza that cannot be written.
    written.map_err(|error| WrapError::PluginFailed(error.to_string()))
}

/// A slot that is only being added has no `label` yet.
pub(super) fn cannot_wrap(path: &Path, label: Option<&SlotLabel>, error: &WrapError) -> Diagnostic {
    let slot = label.map_or("a new slot".into(), |it| format!("the slot {}", quoted(it)));
    let hint = match error {
        WrapError::PluginFailed(_) => CHECK_TOKEN,
        WrapError::PluginMissing(_) => INSTALL_PLUGIN,
        WrapError::UnknownKind => {
            "install a newer version of Cryptfs, or run `cryptfs key remove` on that slot"
        }
        _ if label.is_none() => "use another public key",
        _ => "run `cryptfs key remove` on that slot",
    };
    Diagnostic::new(
        format!("cannot wrap the key for {slot} of {}: {}", escape(path), one_line(&error.to_string())),
        hint,
    )
}

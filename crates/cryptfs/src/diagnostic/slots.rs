//! Diagnostics for slots that do not open or cannot be changed, and for unusable identities.

use std::path::Path;

use cryptfs_volume::keys::{MAX_SLOTS, Shortfall, SlotLabel, WrapError};
use cryptfs_volume::{HeaderCap, IdentityError, IdentityFile, SlotError};

use super::{Diagnostic, FAILED, SAVE_AS_UTF8, WRONG_KEY};
use crate::output::escape;
use crate::output::slots::quoted;

const INSTALL_PLUGIN: &str = "install it in a folder on PATH";
const CHECK_TOKEN: &str = "check the token and its plugin, then try again";
const MAKE_ROOM: &str = "make room with `cryptfs key remove`";

/// `path` is the header's.
pub(super) fn refused(path: &str, cause: &SlotError) -> Diagnostic {
    use SlotError::*;
    match cause {
        WrongKeys { has_pair: true } => Diagnostic::new(
            format!("wrong key file or passphrase for {path}"),
            "`cryptfs key list` shows the slots; some take a passphrase with the key file",
        )
        .with_code(WRONG_KEY),
        WrongKeys { .. } => Diagnostic::new(
            format!("wrong key file or identity for {path}"),
            "`cryptfs key list` shows the slots; a key file must be the same to the last byte",
        )
        .with_code(WRONG_KEY),
        NoPassphraseSlot => Diagnostic::new(
            format!("no slot of {path} opens with a passphrase alone"),
            "pass --key-file, --identity or --recovery-key; `cryptfs key list` shows the slots",
        )
        .with_code(WRONG_KEY),
        TooFew(Shortfall { label, opened, threshold, .. }) => Diagnostic::new(
            format!(
                "the slot {} of {path} takes {threshold} members together, and got {opened}",
                quoted(label)
            ),
            "give --identity, --key-file or --passphrase-file once for each member",
        )
        .with_code(WRONG_KEY),
        PluginFailed(text) => {
            Diagnostic::new(format!("a plugin failed to unlock {path}: {}", one_line(text)), CHECK_TOKEN)
        }
        Wrap(label, error) => cannot_wrap(path, label.as_ref(), error),
        LabelTaken(label) => Diagnostic::new(
            format!("{path} has a slot {} already", quoted(label)),
            "choose another --label, or replace that slot with `cryptfs key change`",
        ),
        AlreadyMember(label) => Diagnostic::new(
            format!("this public key has the slot {} of {path} already", quoted(label)),
            "there is nothing to add; `cryptfs key list --verify` shows the public keys",
        ),
        LastSlot(label) => Diagnostic::new(
            format!("{} is the last slot that opens {path}", quoted(label)),
            "add another first with `cryptfs key add`, or replace it with `cryptfs key change`",
        ),
        Full(HeaderCap::Slots) => {
            Diagnostic::new(format!("{path} would have more than {MAX_SLOTS} slots and shares"), MAKE_ROOM)
        }
        Full(cap) => Diagnostic::new(format!("{path} would exceed the limit on {cap}"), MAKE_ROOM),
        SlotChanged(label) => Diagnostic::new(
            format!("another program has changed the slot {} of {path}", quoted(label)),
            "look at `cryptfs key list`, then run the command again",
        ),
        OtherKey => Diagnostic::new(
            format!("the header {path} is of another master key"),
            "check --name and --header, and after a rekey use the new recovery key; \
             if that header is wrong, `cryptfs check --repair` restores it from a sound spare; else move both \
             away, and run `cryptfs key recover`",
        ),
    }
}

/// A slot that is only being added has no `label` yet.
fn cannot_wrap(path: &str, label: Option<&SlotLabel>, error: &WrapError) -> Diagnostic {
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
        format!("cannot wrap the key for {slot} of {path}: {}", one_line(&error.to_string())),
        hint,
    )
}

fn one_line(text: &str) -> String {
    escape(Vec::from_iter(text.split_whitespace()).join(" "))
}

/// The file of `--identity` cannot be used.
pub fn unusable_identity(path: &Path, fault: &IdentityError) -> Diagnostic {
    use IdentityError::*;
    let (cause, hint) = match fault {
        NotAnIdentity => (
            "it holds no age identity or SSH private key".into(),
            "name the private key, not the public one; a key file takes --key-file",
        ),
        UnmarkedUtf16 => ("it looks like UTF-16 without a byte order mark".into(), SAVE_AS_UTF8),
        TooLarge => (
            format!(
                "it has more than {} KiB or {} keys",
                IdentityFile::MAX_LEN >> 10,
                IdentityFile::MAX_KEYS
            ),
            "check that this is the right file",
        ),
        UnsupportedSsh => (
            "age does not take this type of SSH key, or its cipher".into(),
            "use an Ed25519 or RSA key; `ssh-keygen -p` rewrites an old one in today's format",
        ),
        NoPassphrase => (
            "it is under a passphrase".into(),
            "type that at the prompt, or give it as the first line of a pipe or of --passphrase-file",
        ),
        WrongPassphrase => ("wrong passphrase".into(), "give the passphrase of that file, not the volume's"),
        PluginMissing(program) => (format!("{} is missing", escape(program)), INSTALL_PLUGIN),
    };
    let code = if *fault == WrongPassphrase { WRONG_KEY } else { FAILED };
    Diagnostic::new(format!("cannot use the identity {}: {cause}", escape(path)), hint).with_code(code)
}

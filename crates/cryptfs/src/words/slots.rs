//! The words for slots, and for what goes wrong with them.

use std::path::Path;

use cryptfs_volume::keys::{
    HolderKind, Identity, IdentityError, MAX_SLOTS, Member, Refusal, Shortfall, SlotLabel, WrapError,
};
use cryptfs_volume::{Cap, VolumeKey};

use crate::advice::{FAILED, Report, SAVE_AS_UTF8, WRONG_KEY};
use crate::output::escape;
use crate::trust::Fingerprint;

const INSTALL_PLUGIN: &str = "install it in a folder on PATH";
/// Longer than any key but RSA and post-quantum ones.
const LONGEST_SHOWN: usize = 100;

/// A label within a sentence.
pub fn quoted(label: &SlotLabel) -> String {
    format!("\"{}\"", escape(label.as_str()))
}

/// An indented line for each slot and, beneath it, for each public key and share.
pub fn members(members: &[Member]) -> String {
    let labels = Vec::from_iter(members.iter().map(|member| escape(member.label.as_str())));
    let width = labels.iter().map(|label| label.chars().count()).max().unwrap_or(0);
    let mut text = String::new();
    for (member, label) in members.iter().zip(labels) {
        let (kind, shares) = match (member.threshold, &member.holders[..]) {
            (Some(threshold), shares) => (format!("any {threshold} of {} together", shares.len()), shares),
            (None, [only]) => (holder(only), &[][..]),
            (None, _) => (format!("{}, which is newer than this program", escape(&member.kind)), &[][..]),
        };
        text += &format!("  {label:width$}  {kind}\n");
        text.extend(shares.iter().map(|share| format!("  {:width$}    {}\n", "", holder(share))));
    }
    text
}

fn holder((kind, public_key): &(HolderKind, Option<String>)) -> String {
    let kind = match kind {
        HolderKind::Passphrase => "passphrase",
        HolderKind::KeyFile => "key file",
        HolderKind::Both => "passphrase and key file",
        HolderKind::Age => "age key",
        HolderKind::Ssh => "SSH key",
        HolderKind::Plugin => "age plugin",
    };
    let Some(key) = public_key else { return kind.into() };
    let key = Vec::from_iter(escape(key).chars());
    let shown = match key.len().checked_sub(LONGEST_SHOWN + 1) {
        None => String::from_iter(key),
        Some(_) => {
            format!("{}...{}", String::from_iter(&key[..40]), String::from_iter(&key[key.len() - 40..]))
        }
    };
    format!("{kind} {shown}")
}

/// What the person who has run `rekey` must pass on.
pub fn new_fingerprint(key: &VolumeKey) -> String {
    format!(
        "The new key's fingerprint is {}.\nOther members, and you on other machines, will be asked to confirm it.\n",
        Fingerprint::of(key)
    )
}

/// What failed. `path` is the header's.
pub fn describe(path: &Path, refusal: &Refusal) -> String {
    use Refusal::*;
    let path = escape(path);
    match refusal {
        WrongKeys { has_pair: true } => format!("wrong key file or passphrase for {path}"),
        WrongKeys { .. } => format!("wrong key file or identity for {path}"),
        NoPassphraseSlot => format!("no slot of {path} opens with a passphrase alone"),
        TooFew(Shortfall { label, opened, threshold, .. }) => {
            format!(
                "the slot {} of {path} takes {threshold} members together, and got {opened}",
                quoted(label)
            )
        }
        PluginFailed(words) => format!("a plugin failed to unlock {path}: {}", one_line(words)),
        Wrap(label, error) => {
            let slot = label.as_ref().map_or("a new slot".into(), |it| format!("the slot {}", quoted(it)));
            format!("cannot wrap the key for {slot} of {path}: {}", one_line(&error.to_string()))
        }
        LabelTaken(label) => format!("{path} has a slot {} already", quoted(label)),
        AlreadyMember(label) => format!("this public key has the slot {} of {path} already", quoted(label)),
        LastSlot(label) => format!("{} is the last slot that opens {path}", quoted(label)),
        Full(Cap::Slots) => format!("{path} would have more than {MAX_SLOTS} slots and shares"),
        Full(cap) => format!("{path} would exceed the limit on {cap}"),
        SlotChanged(label) => format!("another program has changed the slot {} of {path}", quoted(label)),
        OtherKey => format!("the header {path} is of another master key"),
    }
}

fn one_line(words: &str) -> String {
    escape(Vec::from_iter(words.split_whitespace()).join(" "))
}

/// The next step.
pub fn advise(refusal: &Refusal) -> &'static str {
    use Refusal::*;
    match refusal {
        WrongKeys { has_pair: true } => {
            "`cryptfs key list` shows the slots; some take a passphrase with the key file"
        }
        WrongKeys { .. } => {
            "`cryptfs key list` shows the slots; a key file must be the same to the last byte"
        }
        NoPassphraseSlot => {
            "pass --key-file, --identity or --recovery-key; `cryptfs key list` shows the slots"
        }
        TooFew(_) => "give --identity, --key-file or --passphrase-file once for each member",
        PluginFailed(_) | Wrap(_, WrapError::PluginFailed(_)) => {
            "check the token and its plugin, then try again"
        }
        Wrap(_, WrapError::PluginMissing(_)) => INSTALL_PLUGIN,
        Wrap(_, WrapError::UnknownKind) => {
            "install a newer version of Cryptfs, or run `cryptfs key remove` on that slot"
        }
        Wrap(None, _) => "use another public key",
        Wrap(..) => "run `cryptfs key remove` on that slot",
        LabelTaken(_) => "choose another --label, or replace that slot with `cryptfs key change`",
        AlreadyMember(_) => "there is nothing to add; `cryptfs key list --verify` shows the public keys",
        LastSlot(_) => "add another first with `cryptfs key add`, or replace it with `cryptfs key change`",
        Full(_) => "make room with `cryptfs key remove`",
        SlotChanged(_) => "look at `cryptfs key list`, then run the command again",
        OtherKey => {
            "check --name and --header, and after a rekey use the new recovery key; \
             if that header is wrong, `cryptfs check --repair` restores it from a sound spare; else move both \
             away, and run `cryptfs key recover`"
        }
    }
}

/// Whether the secrets were at fault.
pub fn is_wrong_key(refusal: &Refusal) -> bool {
    matches!(refusal, Refusal::WrongKeys { .. } | Refusal::NoPassphraseSlot | Refusal::TooFew(_))
}

/// For the file of `--identity`.
pub fn unusable_identity(path: &Path, fault: &IdentityError) -> Report {
    use IdentityError::*;
    let (cause, hint) = match fault {
        NotAnIdentity => (
            "it holds no age identity or SSH private key".into(),
            "name the private key, not the public one; a key file takes --key-file",
        ),
        UnmarkedUtf16 => ("it looks like UTF-16 without a byte order mark".into(), SAVE_AS_UTF8),
        TooLarge => (
            format!("it has more than {} KiB or {} keys", Identity::MAX_LEN >> 10, Identity::MAX_KEYS),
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
    Report::new(format!("cannot use the identity {}: {cause}", escape(path)), hint, code)
}

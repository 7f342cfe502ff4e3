//! The value of `--recipient`: a public key, or a file that holds one.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use cryptfs_volume::keys::{RecipientError, SlotHolder, parse_recipient};
use cryptfs_volume::text;
use zeroize::Zeroizing;

use crate::diagnostic::{Diagnostic, IoResultExt, Result, SAVE_AS_UTF8};
use crate::output::escape;

/// The longest file that is read. It leaves room for comments beside the key.
const MAX_FILE_LEN: usize = 64 << 10;
const FORMS: &str = "give an age recipient (age1...), an SSH public key in quotes, or a file that holds one";

/// No message quotes a key, since it could be a private one.
pub(super) fn read(argument: &OsStr) -> Result<SlotHolder> {
    let (text, path) = (argument.to_string_lossy(), Path::new(argument));
    match parse_recipient(&text) {
        Err(RecipientError::Invalid) if path.symlink_metadata().is_ok() => read_file(path),
        Err(RecipientError::Invalid) if !is_private(&text) => {
            Err(Diagnostic::new("--recipient names neither a valid public key nor a file", FORMS))
        }
        parsed => parsed.map_err(|fault| refusal("the value of --recipient", &text, fault)),
    }
}

fn read_file(path: &Path) -> Result<SlotHolder> {
    let mut bytes = Zeroizing::new(Vec::with_capacity(2 * MAX_FILE_LEN));
    let file = File::open(path).or_cannot("read", path)?;
    file.take(MAX_FILE_LEN as u64 + 1).read_to_end(&mut bytes).or_cannot("read", path)?;
    let text = text::decode(if bytes.len() <= MAX_FILE_LEN { &bytes } else { &[] }).text;
    let lines = text.lines().map(str::trim);
    let keys = Vec::from_iter(lines.filter(|line| !line.is_empty() && !line.starts_with('#')));
    let parsed = parse_recipient(keys.first().unwrap_or(&""));
    if parsed.is_ok() && keys.len() > 1 {
        let line = format!("{} holds more than one public key", escape(path));
        return Err(Diagnostic::new(line, "name one key at a time"));
    }
    if parsed.is_err() && text::looks_like_unmarked_utf16(&bytes) {
        return Err(Diagnostic::new(
            format!("{} looks like UTF-16 without a byte order mark", escape(path)),
            SAVE_AS_UTF8,
        ));
    }
    parsed.map_err(|fault| refusal(&escape(path), &text, fault))
}

fn is_private(text: &str) -> bool {
    ["AGE-SECRET-KEY-", "AGE-PLUGIN-", "PRIVATE KEY-----"].iter().any(|sign| text.contains(sign))
}

fn refusal(origin: &str, text: &str, fault: RecipientError) -> Diagnostic {
    let (cause, hint) = match fault {
        _ if is_private(text) => (
            "a private key".into(),
            "give its public key: `age-keygen -y` prints that, and ssh keeps it in the file that ends in .pub",
        ),
        RecipientError::Invalid => ("no valid public key".into(), FORMS),
        RecipientError::UnsupportedSsh => (
            "an SSH key that age cannot encrypt to".into(),
            "use an Ed25519 key, or an RSA key of at least 2,048 bits; a hardware token needs its age plugin",
        ),
        RecipientError::TooLong => (
            format!("a key of more than {} characters", SlotHolder::MAX_RECIPIENT_LEN),
            "use another public key",
        ),
    };
    Diagnostic::new(format!("{origin} holds {cause}"), hint)
}

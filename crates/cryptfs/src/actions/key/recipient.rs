//! The value of `--recipient`: a public key, or a file that holds one.

use std::ffi::OsStr;
use std::fs::File;
use std::path::Path;

use cryptfs_volume::keys::{RecipientError, SlotHolder, SlotLabel, parse_recipient};
use cryptfs_volume::text;

use crate::diagnostic::{Diagnostic, IoResultExt, Result, SAVE_AS_UTF8};
use crate::output::escape;
use crate::secret::stream::read_secret;

/// The longest file that is read. It leaves room for comments beside the key.
const MAX_FILE_LEN: usize = 64 << 10;
const FORMS: &str = "give an age recipient (age1...), an SSH public key in quotes, or a file that holds one";

/// A public key that the user has named.
pub(super) struct PublicKey {
    pub(super) holder: SlotHolder,
    /// Its comment, as far as that can be a label.
    pub(super) comment: Option<SlotLabel>,
}

/// No message quotes a key, since it could be a private one.
pub(super) fn read(argument: &OsStr) -> Result<PublicKey> {
    let (text, path) = (argument.to_string_lossy(), Path::new(argument));
    match parse(&text) {
        Err(RecipientError::Invalid) if path.symlink_metadata().is_ok() => read_file(path),
        Err(RecipientError::Invalid) if !is_private(&text) => {
            Err(Diagnostic::new("--recipient names neither a valid public key nor a file", FORMS))
        }
        parsed => only_key("the value of --recipient", &text, parsed),
    }
}

fn read_file(path: &Path) -> Result<PublicKey> {
    let file = File::open(path).or_cannot("read", path)?;
    let bytes = read_secret(file, MAX_FILE_LEN + 1).or_cannot("read", path)?;
    let text = text::decode(if bytes.len() <= MAX_FILE_LEN { &bytes } else { &[] }).text;
    let parsed = parse(&text);
    if parsed.is_err() && text::looks_like_unmarked_utf16(&bytes) {
        return Err(Diagnostic::new(
            format!("{} looks like UTF-16 without a byte order mark", escape(path)),
            SAVE_AS_UTF8,
        ));
    }
    only_key(&escape(path), &text, parsed)
}

fn is_key_line(line: &str) -> bool {
    !line.is_empty() && !line.starts_with('#')
}

/// The first key in `text`. An SSH key has its comment after it. An age key has it on the line above, unless that is a
/// field that a program has written, such as `# created: …`.
fn parse(text: &str) -> Result<PublicKey, RecipientError> {
    let lines = Vec::from_iter(text.lines().map(str::trim));
    let at = lines.iter().position(|line| is_key_line(line)).ok_or(RecipientError::Invalid)?;
    let holder = parse_recipient(lines[at])?;
    let above = lines[..at].last().and_then(|line| line.strip_prefix('#')).filter(|line| !line.contains(':'));
    let comment =
        as_label(lines[at].split_whitespace().skip(2)).or_else(|| as_label(above?.split_whitespace()));
    Ok(PublicKey { holder, comment })
}

fn as_label<'a>(words: impl Iterator<Item = &'a str>) -> Option<SlotLabel> {
    let text = Vec::from_iter(words).join(" ").replace(char::is_control, "");
    SlotLabel::new(text[..text.floor_char_boundary(SlotLabel::MAX_LEN)].trim())
}

fn only_key(origin: &str, text: &str, parsed: Result<PublicKey, RecipientError>) -> Result<PublicKey> {
    let key = parsed.map_err(|fault| refusal(origin, text, fault))?;
    if text.lines().filter(|line| is_key_line(line.trim())).count() > 1 {
        return Err(Diagnostic::new(
            format!("{origin} holds more than one public key"),
            "name one key at a time",
        ));
    }
    Ok(key)
}

fn is_private(text: &str) -> bool {
    ["AGE-SECRET-KEY-", "AGE-PLUGIN-", "PRIVATE KEY-----", "PuTTY-User-Key-File-"]
        .iter()
        .any(|sign| text.contains(sign))
}

fn refusal(origin: &str, text: &str, fault: RecipientError) -> Diagnostic {
    let (cause, hint) = match fault {
        _ if is_private(text) => (
            "a private key".into(),
            "give its public key: `age-keygen -y` prints that, and ssh keeps it in the file that ends in .pub",
        ),
        RecipientError::Invalid if text.contains("PUBLIC KEY") => (
            "a public key in another format than OpenSSH's".into(),
            "convert it with `ssh-keygen -i -f FILE`, and add `-m PKCS8` or `-m PEM` if that fails",
        ),
        RecipientError::SmallOrder => (
            "a public key that has no private key, and that anyone could decrypt for".into(),
            "ask its holder for the key again",
        ),
        RecipientError::Invalid => ("no valid public key".into(), FORMS),
        RecipientError::UnsupportedSsh => (
            "an SSH key that age cannot encrypt to".into(),
            "use an Ed25519 key or an RSA key of 2,048 to 8,192 bits, and not its certificate; \
             a hardware token needs its age plugin",
        ),
        RecipientError::TooLong => (
            format!("a key of more than {} characters", SlotHolder::MAX_RECIPIENT_LEN),
            "use another public key",
        ),
    };
    Diagnostic::new(format!("{origin} holds {cause}"), hint)
}

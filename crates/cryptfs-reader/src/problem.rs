//! Errors and notes as the page shows them, to someone who has no command line at hand.

use cryptfs_tools::read::{DamagedPart, EntryError};
use cryptfs_volume::diagnostic::{Cause, Diagnostic, WRONG_KEY, escape};
use serde::Serialize;

pub(crate) type Result<T> = std::result::Result<T, Problem>;

const ARRIVING: &str = "If it is still being copied or synced, wait for that, and choose the folder again.";
const CHOOSE_AGAIN: &str =
    "It may have changed since you chose it, or be online only. Make it available, and choose it again.";
const OTHER_WAY_IN: &str = "Add a copy of the header from a backup, or use the recovery key.";

/// What is wrong, and the next step, each in whole sentences.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Problem {
    message: String,
    hint: String,
    /// The label for one more passphrase, if unlocking has asked for more than it was given.
    pub(crate) wanted_passphrase: Option<String>,
}

impl Problem {
    pub(crate) fn new(message: &str, hint: &str) -> Self {
        Self { message: sentence(message), hint: sentence(hint), wanted_passphrase: None }
    }
}

fn sentence(text: &str) -> String {
    let end = if text.is_empty() || text.ends_with('.') { "" } else { "." };
    format!("{text}{end}")
}

/// A message can begin with a path, whose case must stay. Those that begin with a word begin with one of these.
fn capitalised(text: &str) -> String {
    const WORDS: [&str; 8] = ["the ", "this ", "there ", "cannot ", "no ", "wrong ", "only ", "deriving "];
    if WORDS.iter().any(|word| text.starts_with(word)) { upper_first(text) } else { text.into() }
}

fn upper_first(text: &str) -> String {
    let mut characters = text.chars();
    characters.next().into_iter().flat_map(char::to_uppercase).chain(characters).collect()
}

impl From<Diagnostic> for Problem {
    /// Keeps a hint only as far as it names no command or flag of Cryptfs.
    fn from(Diagnostic { message, hint, code, cause }: Diagnostic) -> Self {
        let clauses = hint.split("; ").take_while(|it| !it.contains("--") && !it.contains("`cryptfs"));
        let kept = Vec::from_iter(clauses).join("; ");
        let hint = match cause {
            Some(Cause::WrongPassphrase) => {
                "Try again; capitals and spaces count. If it is lost, use the recovery key."
            }
            Some(Cause::WrongKeyFile) => {
                "A key file must be the same to the last byte. An age or SSH key must be added as an identity."
            }
            Some(Cause::NoVolume(keys)) if keys.is_empty() => {
                "Choose the encrypted folder itself. It holds cryptfs.toml or gocryptfs.conf, and files with scrambled names."
            }
            Some(Cause::UnknownFormat) => {
                "Get a newer cryptfs-reader.html, from the version of Cryptfs that writes this volume."
            }
            Some(Cause::HeaderMissing(_) | Cause::HeaderDamaged(_) | Cause::OverCap) => OTHER_WAY_IN,
            Some(Cause::ConfigMissing) => {
                "Add a copy of gocryptfs.conf as the header, or use the master key."
            }
            Some(Cause::Io(path, _)) => {
                return Self::new(&format!("The browser cannot read {}", escape(path)), CHOOSE_AGAIN);
            }
            _ if !kept.is_empty() => &upper_first(&kept),
            _ if code == WRONG_KEY => "Check that you have given all that opens this volume, and try again.",
            _ => {
                "Check that you have chosen the right folder. Then add another copy of the header, or use the recovery key."
            }
        };
        Self::new(&capitalised(&message), hint)
    }
}

impl From<EntryError> for Problem {
    fn from(error: EntryError) -> Self {
        match error {
            EntryError::Damaged(DamagedPart::Contents(offset)) => {
                Self::new(&format!("Its contents are damaged, first at byte {offset}"), ARRIVING)
            }
            EntryError::Damaged(DamagedPart::Ending) => {
                Self::new("Its end is damaged: it was cut short, or a write was interrupted", ARRIVING)
            }
            EntryError::Damaged(DamagedPart::MadeUpName) => Self::new(
                "Its name is damaged, or its .name file is missing, so it has this made-up name",
                "Its contents can still be read",
            ),
            EntryError::Damaged(_) => Self::new(
                "Its name is damaged or belongs to another key, so it cannot be opened",
                "If a sync is unfinished, wait for it: with gocryptfs, names need their folder's gocryptfs.diriv. Otherwise restore it from a backup",
            ),
            EntryError::Unencrypted => Self::new(
                "It is not encrypted, and is no part of the volume",
                "Open it from the folder itself, as any other file",
            ),
            _ => Self::new("The browser cannot read its stored file", CHOOSE_AGAIN),
        }
    }
}

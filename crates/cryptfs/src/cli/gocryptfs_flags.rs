//! Recognises the flags that people bring along from gocryptfs, and that have another name here.

use crate::diagnostic::{Diagnostic, Result};

/// Each flag without its hyphens, and what to do instead. `masterkey` comes first, since it may have left a key in the
/// shell's history.
const FLAGS: [(&str, &str); 4] = [
    (
        "masterkey",
        "pass --recovery-key, which asks for the key; if you gave one here, clear it from your shell's history",
    ),
    ("passfile", "pass --passphrase-file FILE"),
    ("config", "pass --header FILE"),
    ("ro", "pass -o ro to `cryptfs mount`"),
];

/// Refuses those flags. gocryptfs takes one hyphen or two, and a value after `=`.
pub(super) fn check_none(arguments: &[String]) -> Result<()> {
    let names = arguments
        .iter()
        .take_while(|it| *it != "--")
        .filter_map(|argument| argument.strip_prefix("--").or(argument.strip_prefix('-'))?.split('=').next());
    match FLAGS.into_iter().find(|(flag, _)| names.clone().any(|name| name == *flag)) {
        Some((flag, hint)) => {
            Err(Diagnostic::usage(format!("-{flag} is a flag of gocryptfs, not of Cryptfs"), hint))
        }
        None => Ok(()),
    }
}

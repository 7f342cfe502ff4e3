//! Who has made a copy of a header, as far as its name tells.

/// Added, with a number, to a header whose rekey has lost the conflict. It is still to be merged.
pub const BEFORE_REKEY: &str = ".before-rekey-";
/// Added, with a number, to a copy that has been merged and must not be deleted.
pub const BEFORE_MERGE: &str = ".before-merge-";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Maker {
    /// Nothing but a sync conflict gives such a name.
    Tool,
    /// Some tools give such a name, and so may a person.
    Either,
    /// It is a backup, or has been set aside by a merge.
    Person,
}

impl Maker {
    /// `tail` is the copy's name less the header's stem. `extension` is the header's, with its dot.
    pub(super) fn of(tail: &[u8], extension: &[u8]) -> Self {
        let (tail, extension) = (String::from_utf8_lossy(tail), String::from_utf8_lossy(extension));
        let added = tail.strip_prefix(&*extension).unwrap_or(&tail).trim_start_matches(".spare");
        let added = added.trim_end_matches(".spare");
        let added = added.strip_suffix(&*extension).unwrap_or(added);
        let is_numbered =
            |front, digits| added.strip_prefix(front).is_some_and(|number| is_number(number, digits));
        let marks = [".sync-conflict-", "conflicted copy", "[Conflict]", "-safeBackup-", BEFORE_REKEY];
        if added.contains(BEFORE_MERGE) {
            Self::Person
        } else if marks.iter().any(|mark| added.contains(mark))
            || is_numbered(".conflict", 4)
            || is_numbered("..path", 1)
        {
            Self::Tool
        } else if ["confli", "konfli"].iter().any(|word| added.to_lowercase().contains(word))
            // Google Drive and Box, iCloud, and OneDrive with the name of a host.
            || added.ends_with(')')
            || is_numbered(" ", 2)
            || (added.starts_with('-') && added.contains(char::is_uppercase))
        {
            Self::Either
        } else {
            Self::Person
        }
    }
}

fn is_number(text: &str, most_digits: usize) -> bool {
    (1..=most_digits).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_digit())
}

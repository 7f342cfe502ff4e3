//! Tells from the name of a header's copy whether a sync tool or a person has made it.

/// Added, with a number, to the name of a header from before a rekey that a merge would overwrite. It is still to be merged.
pub(crate) const BEFORE_REKEY: &str = "before-rekey-";
/// Added, with a number, to the name of a copy that has been merged and must not be deleted.
pub(crate) const BEFORE_MERGE: &str = "before-merge-";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CopyOrigin {
    /// Nothing but a sync conflict gives such a name.
    SyncTool,
    /// Some tools give such a name, and so may a person.
    Either,
    /// It is a backup, or has been set aside by a merge.
    Person,
}

impl CopyOrigin {
    /// `tail` is the copy's name less the header's stem. `extension` is the header's, with its dot.
    pub(super) fn of(tail: &[u8], extension: &[u8]) -> Self {
        let (tail, extension) = (String::from_utf8_lossy(tail), String::from_utf8_lossy(extension));
        let added = tail.strip_prefix(&*extension).unwrap_or(&tail).trim_start_matches(".spare");
        let added = added.trim_end_matches(".spare");
        let added = added.strip_suffix(&*extension).unwrap_or(added);
        let is_numbered =
            |front, digits| added.strip_prefix(front).is_some_and(|number| is_number(number, digits));
        let marks = [".sync-conflict-", "conflicted copy", "[Conflict]", "-safeBackup-"];
        let has_extension = |mark| added.contains(&format!(".{mark}"));
        if has_extension(BEFORE_MERGE) {
            Self::Person
        } else if marks.iter().any(|mark| added.contains(mark))
            || has_extension(BEFORE_REKEY)
            || is_numbered(".conflict", 4)
            || is_numbered("..path", 1)
        {
            Self::SyncTool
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

//! Text without its white space and hyphens, and the stretches of it that could be a recovery key.

use zeroize::Zeroizing;

use super::{HEAD, TEXT_LEN};

/// Text in lower case, without white space and hyphens.
pub(super) struct CompactText {
    pub(super) text: Zeroizing<String>,
    /// Where in `text` each line begins that is not blank, and then its end.
    breaks: Vec<usize>,
}

impl CompactText {
    pub(super) fn of(typed: &str) -> Self {
        // Growing would leave a copy behind.
        let (mut text, mut breaks) = (Zeroizing::new(String::with_capacity(typed.len())), vec![0]);
        for line in typed.lines() {
            text.extend(line.chars().filter(|&character| !character.is_whitespace() && character != '-'));
            breaks.push(text.len());
        }
        text.make_ascii_lowercase();
        breaks.dedup();
        Self { text, breaks }
    }

    pub(super) fn lines(&self) -> impl Iterator<Item = &str> {
        self.breaks.windows(2).map(|ends| &self.text[ends[0]..ends[1]])
    }

    /// The runs of whole lines that begin as a key does, and end at the line break before or after its length. A key of
    /// a later format may be longer, so the whole text is one too.
    pub(super) fn candidates(&self) -> impl Iterator<Item = &str> {
        let starts = self.breaks.iter().filter(|&&start| self.text[start..].starts_with(HEAD));
        let runs = starts.flat_map(move |&start| {
            let after = self.breaks.partition_point(|&end| end < start + TEXT_LEN);
            let ends = [after, after - 1].into_iter().filter_map(|index| self.breaks.get(index));
            ends.map(move |&end| &self.text[start..end])
        });
        runs.chain([self.text.as_str()]).filter(|run| run.starts_with(HEAD))
    }
}

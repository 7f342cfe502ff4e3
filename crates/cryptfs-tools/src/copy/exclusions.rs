//! Patterns in gitignore's syntax, for the entries that a mirror leaves alone.

use std::ffi::OsStr;
use std::path::PathBuf;
use std::sync::Arc;

use cryptfs_volume::diagnostic::{Diagnostic, Result, escape};
use ignore::gitignore::{Gitignore, GitignoreBuilder};

/// The default excludes nothing.
#[derive(Clone, Default)]
pub struct Exclusions(Option<Arc<Gitignore>>);

impl Exclusions {
    /// Each pattern is one line of a `.gitignore` file. The last one that matches an entry decides.
    pub fn new<'a>(patterns: impl IntoIterator<Item = &'a str>) -> Result<Self> {
        let refusal = |error: ignore::Error| {
            let hint = "write it as a line of a .gitignore file, such as *.tmp, /cache or build/";
            Diagnostic::usage(format!("cannot exclude by this pattern: {}", escape(error.to_string())), hint)
        };
        let mut builder = GitignoreBuilder::new(".");
        for pattern in patterns {
            builder.add_line(None, pattern).map_err(refusal)?;
        }
        Ok(Self(Some(builder.build().map_err(refusal)?).filter(|it| !it.is_empty()).map(Arc::new)))
    }

    /// `folder` gives the clear path of the entry's folder from the top of the tree. The folder itself is not tested.
    pub(super) fn matches(
        &self,
        folder: impl FnOnce() -> Option<PathBuf>,
        name: &OsStr,
        is_dir: bool,
    ) -> bool {
        let Some(patterns) = &self.0 else { return false };
        patterns.matched(folder().unwrap_or_default().join(name), is_dir).is_ignore()
    }
}

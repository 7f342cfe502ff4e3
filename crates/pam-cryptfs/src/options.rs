//! The words after the module's name in a PAM service file.

use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// Where the program is looked for. The host's `PATH` may be a user's.
const PROGRAM_PATHS: [&str; 2] = ["/usr/local/bin/cryptfs", "/usr/bin/cryptfs"];
/// A login takes two steps, and `login` gives it a minute in all.
const DEFAULT_SECONDS: u32 = 20;
const MAX_SECONDS: u32 = 3600;

pub struct ModuleOptions<'a> {
    /// Whether the user's views go into a mount namespace of their own.
    pub private: bool,
    /// Whether users may have their containers mounted.
    pub containers: bool,
    /// How long one step may take.
    pub seconds: u32,
    program: Option<&'a Path>,
}

impl<'a> ModuleOptions<'a> {
    /// Refuses an unknown word, since a misspelt `private` would show the views to the whole machine.
    pub fn parse(words: &[&'a CStr]) -> Result<Self, String> {
        let mut options = Self { private: false, containers: false, seconds: DEFAULT_SECONDS, program: None };
        for word in words {
            let bytes = word.to_bytes();
            if bytes == b"private" {
                options.private = true;
            } else if bytes == b"containers" {
                options.containers = true;
            } else if let Some(path) = bytes.strip_prefix(b"program=").filter(|path| path.starts_with(b"/")) {
                options.program = Some(Path::new(OsStr::from_bytes(path)));
            } else if let Some(seconds) = bytes.strip_prefix(b"timeout=").and_then(seconds) {
                options.seconds = seconds;
            } else {
                return Err(format!(
                    "doing nothing, because of the option {word:?}: the options are private, containers, \
                     program=/FULL/PATH and timeout=SECONDS (1 to {MAX_SECONDS})"
                ));
            }
        }
        Ok(options)
    }

    /// The path of `cryptfs`.
    pub fn program(&self) -> &Path {
        let [local, packaged] = PROGRAM_PATHS.map(Path::new);
        self.program.unwrap_or_else(|| if local.exists() { local } else { packaged })
    }
}

fn seconds(text: &[u8]) -> Option<u32> {
    str::from_utf8(text).ok()?.parse().ok().filter(|seconds| (1..=MAX_SECONDS).contains(seconds))
}

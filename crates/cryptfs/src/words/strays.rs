//! What is said of entries that lie in a lower folder, and that no view shows.

use std::path::{Path, PathBuf};

use cryptfs_volume::{Location, QUICK_ENTRIES, QUICK_TIME};
use indicatif::HumanCount;

use crate::output::{escape, some_of};

/// The command line `cryptfs VERB DIR`, with what it takes to find the volume's header.
pub fn command(verb: &str, Location { dir, header, name }: &Location) -> String {
    let header = header.iter().map(|header| format!(" --header {}", escape(header)));
    let name = name.iter().map(|name| format!(" --name {}", name.as_str()));
    format!("cryptfs {verb} {}{}", escape(dir), String::from_iter(header.chain(name)))
}

/// The first few paths, and how many more there are.
pub fn some_paths(paths: &[PathBuf]) -> String {
    some_of(&Vec::from_iter(paths.iter().map(escape)), paths.len())
}

/// The next step for unencrypted files.
pub fn how_to_adopt(location: &Location) -> String {
    format!("`{}` lists them, asks, and takes them into the volume", command("adopt", location))
}

/// `files` is a list for people.
pub fn retired(dir: &Path, files: &str) -> String {
    format!("{} holds files under a retired key, which no view shows: {files}", escape(dir))
}

/// The next step for files under a retired key.
pub fn how_to_import(location: &Location) -> String {
    format!("`{} --retired` brings them back, while the volume is not mounted", command("import", location))
}

/// For a quick search that has reached its limit.
pub fn cut_short() -> String {
    format!(
        "the search for unencrypted files ended at its limit of {} entries or {} s; `cryptfs check` searches all",
        HumanCount(QUICK_ENTRIES as u64),
        QUICK_TIME.as_secs()
    )
}

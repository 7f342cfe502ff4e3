//! The words of `-o`.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use clap::builder::{EnumValueParser, PossibleValue, TypedValueParser};
use clap::{Arg, Args, Command, ValueEnum};

use crate::args::Scope;

/// One mount option, spelt as `mount(8)` spells it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
#[value(rename_all = "snake_case")]
pub enum Word {
    /// Read-only
    Ro,
    /// Writable (the default)
    Rw,
    /// Let other users in, under the usual permission bits
    AllowOther,
    /// Let in only those who are granted access, or show the key
    AllowGranted,
    /// Expect other machines to change DIR (the default on network storage)
    Shared,
    /// Refuse every zero page and wrong ending, also after a crash
    Strict,
    /// Honour set-user-ID and set-group-ID bits (root only)
    Suid,
    /// Ignore those bits (the default)
    Nosuid,
    /// Let device files be opened (root only)
    Dev,
    /// Refuse to open them (the default)
    Nodev,
    /// Let programs be run (the default)
    Exec,
    /// Refuse to run them
    Noexec,
    /// Update access times (the default)
    Atime,
    /// Leave access times alone
    Noatime,
    /// `fsname=NAME`, which SiriKali always passes. It has no effect: the mount table must name DIR.
    #[value(hide = true)]
    Fsname,
}

impl Word {
    /// The spelling on the command line.
    pub fn name(self) -> String {
        self.to_possible_value().expect("no word is skipped").get_name().to_owned()
    }
}

#[derive(Clone)]
struct WordParser;

impl TypedValueParser for WordParser {
    type Value = Word;

    fn parse_ref(&self, line: &Command, flag: Option<&Arg>, text: &OsStr) -> Result<Word, clap::Error> {
        match text.as_bytes().starts_with(b"fsname=") {
            true => Ok(Word::Fsname),
            false => EnumValueParser::new().parse_ref(line, flag, text),
        }
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue>>> {
        Some(Box::new(Word::value_variants().iter().filter_map(Word::to_possible_value)))
    }
}

/// The mount options in the order given.
#[derive(Args, Clone)]
pub struct Options {
    /// Mount options, separated by commas; of two opposites the later counts
    #[arg(short = 'o', value_name = "OPTIONS", value_delimiter = ',', value_parser = WordParser)]
    pub words: Vec<Word>,
}

impl Options {
    /// Whether the layer is to be strict, which is no business of the mount's.
    pub fn is_strict(&self) -> bool {
        self.words.contains(&Word::Strict)
    }

    /// Whether the daemon judges callers. That costs a request for each path, so it is not the rule.
    pub fn has_gate(&self, scope: Scope) -> bool {
        scope == Scope::Session || self.words.contains(&Word::AllowGranted)
    }

    /// The options in force that refuse something, beyond the defaults.
    pub fn safeguards(&self) -> Vec<String> {
        let settings = self.settings();
        let all = [
            (Word::Ro, settings.read_only),
            (Word::Noexec, settings.noexec),
            (Word::Strict, self.is_strict()),
        ];
        all.into_iter().filter(|&(_, applies)| applies).map(|(word, _)| word.name()).collect()
    }

    /// The settings that the words add up to.
    pub fn settings(&self) -> wrapfs::MountOptions {
        let mut settings = wrapfs::MountOptions::default();
        for &word in &self.words {
            match word {
                Word::Ro | Word::Rw => settings.read_only = word == Word::Ro,
                Word::AllowOther | Word::AllowGranted => settings.allow_other = true,
                Word::Shared => settings.shared = true,
                Word::Strict | Word::Fsname => {}
                Word::Suid | Word::Nosuid => settings.suid = word == Word::Suid,
                Word::Dev | Word::Nodev => settings.dev = word == Word::Dev,
                Word::Exec | Word::Noexec => settings.noexec = word == Word::Noexec,
                Word::Atime | Word::Noatime => settings.noatime = word == Word::Noatime,
            }
        }
        settings
    }
}

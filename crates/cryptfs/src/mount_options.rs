//! The options of `-o` and the scope, which the front ends, the actions and the daemon share.
//!
//! The comment on each variant is its line in `--help`.

use std::ffi::OsStr;

use clap::builder::{EnumValueParser, PossibleValue, TypedValueParser};
use clap::{Arg, Args, Command, ValueEnum};
use serde::{Deserialize, Serialize};

/// One mount option, spelt as `mount(8)` spells it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
#[value(rename_all = "snake_case")]
pub enum MountOption {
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
    /// Show a container's image file and its conflict copies, and not the files in it
    Image,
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

impl MountOption {
    /// The option with this spelling.
    pub fn parse(text: &str) -> Option<Self> {
        if text.starts_with("fsname=") { Some(Self::Fsname) } else { Self::from_str(text, false).ok() }
    }

    /// The spelling on the command line.
    pub fn name(self) -> String {
        self.to_possible_value().expect("no option is skipped").get_name().to_owned()
    }
}

/// Mount options in the order given. Of two opposites, the later one counts.
#[derive(Clone, Default, Args)]
pub struct OptionList {
    /// Mount options, separated by commas; of two opposites the later counts
    #[arg(short = 'o', value_name = "OPTIONS", value_delimiter = ',', value_parser = OptionParser)]
    pub given: Vec<MountOption>,
}

impl OptionList {
    /// Whether the layer is to be strict. The kernel's mount has no such option.
    pub fn is_strict(&self) -> bool {
        self.given.contains(&MountOption::Strict)
    }

    /// Whether a container is to be mounted as an ordinary volume.
    pub fn shows_image(&self) -> bool {
        self.given.contains(&MountOption::Image)
    }

    /// Whether the daemon checks each caller's access. That costs a request for each path lookup, so it is
    /// not the default.
    pub fn checks_callers(&self, scope: Scope) -> bool {
        scope == Scope::Session || self.given.contains(&MountOption::AllowGranted)
    }

    /// The options in force that refuse something, beyond the defaults.
    pub fn safeguards(&self) -> Vec<String> {
        let settings = self.settings();
        let all = [
            (MountOption::Ro, settings.read_only),
            (MountOption::Noexec, settings.noexec),
            (MountOption::Strict, self.is_strict()),
        ];
        all.into_iter().filter(|&(_, applies)| applies).map(|(option, _)| option.name()).collect()
    }

    /// The settings that the options add up to.
    pub fn settings(&self) -> wrapfs::MountOptions {
        let mut settings = wrapfs::MountOptions::default();
        for &option in &self.given {
            match option {
                MountOption::Ro | MountOption::Rw => settings.read_only = option == MountOption::Ro,
                MountOption::AllowOther | MountOption::AllowGranted => settings.allow_other = true,
                MountOption::Shared => settings.shared = true,
                MountOption::Strict | MountOption::Image | MountOption::Fsname => {}
                MountOption::Suid | MountOption::Nosuid => settings.suid = option == MountOption::Suid,
                MountOption::Dev | MountOption::Nodev => settings.dev = option == MountOption::Dev,
                MountOption::Exec | MountOption::Noexec => settings.noexec = option == MountOption::Noexec,
                MountOption::Atime | MountOption::Noatime => {
                    settings.noatime = option == MountOption::Noatime
                }
            }
        }
        settings
    }
}

/// Who may use a view without a grant.
#[derive(Clone, Copy, Default, PartialEq, Eq, ValueEnum, Serialize, Deserialize, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Scope {
    /// Every process of the user who mounts it
    #[default]
    User,
    /// That user's processes in this session, and their descendants; it locks when the session ends
    Session,
}

/// clap's parser for an enum, except that `fsname=` may have any value.
#[derive(Clone)]
struct OptionParser;

impl TypedValueParser for OptionParser {
    type Value = MountOption;

    fn parse_ref(
        &self,
        line: &Command,
        flag: Option<&Arg>,
        text: &OsStr,
    ) -> Result<MountOption, clap::Error> {
        MountOption::parse(&text.to_string_lossy())
            .map_or_else(|| EnumValueParser::new().parse_ref(line, flag, text), Ok)
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue>>> {
        Some(Box::new(MountOption::value_variants().iter().filter_map(MountOption::to_possible_value)))
    }
}

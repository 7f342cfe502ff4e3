//! Makes a [`MountRequest`] of the options in an fstab line.
//!
//! Each value is read by the parser of the flag that it stands for, and an error names that flag.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use clap::builder::{EnumValueParser, OsStringValueParser, PathBufValueParser, TypedValueParser};
use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::{Arg, Command, Error as ClapError};

use crate::actions::mount::MountRequest;
use crate::mount_options::MountOption;
use crate::values;

/// The name of a flag of `cryptfs mount`, and what puts its value into a request.
type ValuedFlag = (&'static str, fn(&mut MountRequest, FlagValue<'_>) -> Result<(), ClapError>);

/// The flags that are spelt `NAME=VALUE`.
pub(super) const FLAGS: [ValuedFlag; 11] = [
    ("passphrase-file", |to, value| value.path().map(|it| to.volume.secrets.passphrase_file.push(it))),
    ("passphrase-command", |to, value| {
        value.parse(OsStringValueParser::new()).map(|it| to.volume.secrets.passphrase_command = Some(it))
    }),
    ("key-file", |to, value| value.path().map(|it| to.volume.secrets.key_file.push(it))),
    ("identity", |to, value| value.path().map(|it| to.volume.secrets.identity.push(it))),
    ("accept-key", |to, value| value.parse(values::fingerprint).map(|it| to.volume.accept_key.push(it))),
    ("header", |to, value| value.path().map(|it| to.volume.header = Some(it))),
    ("name", |to, value| value.parse(values::key_name).map(|it| to.volume.name = Some(it))),
    ("scope", |to, value| value.parse(EnumValueParser::new()).map(|it| to.scope = it)),
    ("idle", |to, value| value.parse(values::duration).map(|it| to.idle = Some(it))),
    ("expire", |to, value| value.parse(values::duration).map(|it| to.expire = Some(it))),
    ("ciphertext", |to, value| value.path().map(|it| to.ciphertext = Some(it))),
];

/// An option that stands for a flag of `cryptfs mount`.
pub enum MountFlag {
    /// One of [`FLAGS`], with its value.
    Valued(&'static ValuedFlag, OsString),
    Force,
    MountOption(MountOption),
}

/// `mount` is the built definition of `cryptfs mount`.
pub(super) fn build(
    dir: &Path,
    view: &Path,
    flags: &[MountFlag],
    mount: &Command,
) -> Result<MountRequest, ClapError> {
    let mut request = MountRequest::default();
    for flag in flags {
        match flag {
            MountFlag::Valued((_, set), text) => {
                set(&mut request, FlagValue { mount, arg: arg_of(mount, flag), text })?
            }
            MountFlag::Force => request.force = true,
            MountFlag::MountOption(option) => request.options.given.push(*option),
        }
    }
    // This refuses an empty DIR or VIEW.
    for (arg, path) in mount.get_positionals().zip([dir, view]) {
        FlagValue { mount, arg, text: path.as_os_str() }.path()?;
    }
    (request.volume.dir, request.view) = (dir.into(), Some(view.into()));
    check_conflicts(flags, mount).map(|()| request)
}

pub struct FlagValue<'a> {
    mount: &'a Command,
    arg: &'a Arg,
    text: &'a OsStr,
}

impl FlagValue<'_> {
    fn parse<P: TypedValueParser>(&self, parser: P) -> Result<P::Value, ClapError> {
        parser.parse_ref(self.mount, Some(self.arg), self.text)
    }

    fn path(&self) -> Result<PathBuf, ClapError> {
        self.parse(PathBufValueParser::new())
    }
}

fn arg_of<'a>(mount: &'a Command, flag: &MountFlag) -> &'a Arg {
    let is_it = |arg: &&Arg| match flag {
        MountFlag::Valued((name, _), _) => arg.get_long() == Some(name),
        MountFlag::Force => arg.get_long() == Some("force"),
        MountFlag::MountOption(_) => arg.get_short() == Some('o'),
    };
    mount.get_arguments().find(is_it).expect("`cryptfs mount` has this flag")
}

/// Refuses two flags that the command line does not take together, in clap's words.
fn check_conflicts(flags: &[MountFlag], mount: &Command) -> Result<(), ClapError> {
    let mut used = Vec::new();
    for arg in flags.iter().map(|flag| arg_of(mount, flag)) {
        if !used.contains(&arg) {
            used.push(arg);
        }
    }
    let excludes = |one: &Arg, other: &Arg| mount.get_arg_conflicts_with(one).contains(&other);
    let mut pairs = used.iter().flat_map(|&one| used.iter().map(move |&other| (one, other)));
    let Some((one, other)) = pairs.find(|(one, other)| excludes(one, other) || excludes(other, one)) else {
        return Ok(());
    };
    let rest = String::from_iter(used.iter().filter(|&&arg| arg != other).map(|arg| format!("{arg} ")));
    let mut error = ClapError::new(ErrorKind::ArgumentConflict).with_cmd(mount);
    error.insert(ContextKind::InvalidArg, ContextValue::String(one.to_string()));
    error.insert(ContextKind::PriorArg, ContextValue::String(other.to_string()));
    let usage = format!("Usage: cryptfs mount {rest}<DIR> <VIEW>");
    error.insert(ContextKind::Usage, ContextValue::StyledStr(usage.into()));
    Err(error)
}

//! Makes a [`MountRequest`] of the options in an fstab line.
//!
//! Each value is read by the parser of the flag that it stands for, and an error names that flag.

use std::ffi::OsStr;

use clap::builder::{EnumValueParser, PathBufValueParser, TypedValueParser};
use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::{Arg, Command, Error as ClapError};

use super::args::HelperArgs;
use super::fstab::MountFlag;
use crate::actions::mount::MountRequest;
use crate::values;

/// `mount` is the built definition of `cryptfs mount`.
pub(super) fn build(
    args: &HelperArgs,
    flags: &[MountFlag],
    mount: &Command,
) -> Result<MountRequest, ClapError> {
    let mut request = MountRequest::default();
    for flag in flags {
        match flag {
            MountFlag::Valued(name, text) => {
                set(&mut request, name, &FlagValue { mount, arg: arg_of(mount, flag), text })?
            }
            MountFlag::Force => request.force = true,
            MountFlag::MountOption(option) => request.options.0.push(*option),
        }
    }
    // This refuses an empty DIR or VIEW.
    for (arg, path) in mount.get_positionals().zip([&args.dir, &args.view]) {
        FlagValue { mount, arg, text: path.as_os_str() }.parse(PathBufValueParser::new())?;
    }
    request.volume.dir = args.dir.clone();
    check_conflicts(flags, mount).map(|()| request)
}

struct FlagValue<'a> {
    mount: &'a Command,
    arg: &'a Arg,
    text: &'a OsStr,
}

impl FlagValue<'_> {
    fn parse<P: TypedValueParser>(&self, parser: P) -> Result<P::Value, ClapError> {
        parser.parse_ref(self.mount, Some(self.arg), self.text)
    }
}

fn set(request: &mut MountRequest, name: &str, value: &FlagValue<'_>) -> Result<(), ClapError> {
    let (volume, path) = (&mut request.volume, || value.parse(PathBufValueParser::new()));
    match name {
        "passphrase-file" => volume.secrets.passphrase_file.push(path()?),
        "key-file" => volume.secrets.key_file.push(path()?),
        "identity" => volume.secrets.identity.push(path()?),
        "accept-key" => volume.accept_key.push(value.parse(values::fingerprint)?),
        "header" => volume.header = Some(path()?),
        "name" => volume.name = Some(value.parse(values::key_name)?),
        "scope" => request.scope = value.parse(EnumValueParser::new())?,
        "idle" => request.idle = Some(value.parse(values::duration)?),
        "expire" => request.expire = Some(value.parse(values::duration)?),
        "ciphertext" => request.ciphertext = Some(path()?),
        _ => unreachable!("`FLAGS` has no other name"),
    }
    Ok(())
}

fn arg_of<'a>(mount: &'a Command, flag: &MountFlag) -> &'a Arg {
    let is_it = |arg: &&Arg| match flag {
        MountFlag::Valued(name, _) => arg.get_long() == Some(name),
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

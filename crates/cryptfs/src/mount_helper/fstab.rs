//! Sorts the options of an fstab line: those that stand for flags of `cryptfs mount`, those for the helper itself, and
//! those that are ignored or refused.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use clap::ValueEnum;

use super::request::{FLAGS, MountFlag};
use crate::diagnostic::{Diagnostic, Result};
use crate::mount_options::MountOption;
use crate::output::{Console, escape};

pub const NO_DROP_PRIVILEGES: &str = "the option drop_privileges is not supported";

/// These take the prefix `cryptfs.`. `mount(8)` keeps a plain `shared` for itself, and `mount.fuse3`
/// adds the others to every line that does not have their opposites.
const PREFIXED: [MountOption; 3] = [MountOption::Shared, MountOption::Suid, MountOption::Dev];

/// Options for `mount(8)` itself and for other readers of fstab, as are all that begin with `x-`.
const FOR_OTHERS: &str = "defaults auto noauto user nouser users nousers owner noowner group nogroup _netdev \
                          comment helper uhelper";

/// Options that ask for what a view does anyway, or allow an optimisation that is safe to leave out. A view that
/// is not empty is refused in spite of `nonempty`.
const WITHOUT_EFFECT: &str = "async default_permissions nomand noiversion symfollow silent loud nonempty \
                              relatime norelatime nostrictatime diratime nodiratime lazytime nolazytime";

/// The options, for the helper's help.
pub fn summary() -> String {
    let names = |options: &[MountOption]| Vec::from_iter(options.iter().map(|option| option.name()));
    let mut plain = MountOption::value_variants().to_vec();
    plain.retain(|option| !PREFIXED.contains(option) && *option != MountOption::Fsname);
    format!(
        "Flags of `cryptfs mount`, as options: {}=, force.\n\n\
         Its mount options: {}, cryptfs.{}.\n\n\
         setuid=USER mounts as that user, and with nofail a missing DIR is no failure.\n\n\
         These change nothing here: suid dev {WITHOUT_EFFECT} {FOR_OTHERS} x-*.",
        valued_flags(),
        names(&plain).join(", "),
        names(&PREFIXED).join(", cryptfs."),
    )
}

fn valued_flags() -> String {
    FLAGS.map(|(name, _)| name).join("=, ")
}

/// What the options ask for.
#[derive(Default)]
pub struct FstabOptions {
    /// In the order given.
    pub flags: Vec<MountFlag>,
    /// The user to mount as.
    pub user: Option<OsString>,
    /// Whether a missing DIR is no failure.
    pub may_be_absent: bool,
}

impl FstabOptions {
    /// Reads lists of options. With `sloppy`, unknown ones are passed over.
    pub fn parse(lists: &[OsString], sloppy: bool, console: Console) -> Result<Self> {
        let mut options = Vec::new();
        for list in lists {
            options.extend(split(list)?);
        }
        // This is checked first, since for a remount `mount(8)` adds the kernel's own options, which would be refused.
        if options.iter().any(|(name, _)| name == "remount") {
            return Err(Diagnostic::usage(
                "a view cannot be remounted",
                "unmount it, then mount it with the new options",
            ));
        }
        let mut parsed = Self::default();
        for (name, value) in options {
            if parsed.take(&name, value)? {
                continue;
            }
            // The value is left out, since it could be a password.
            let line = format!("the option \"{}\" is not supported", escape(&name));
            if !sloppy {
                return Err(Diagnostic::usage(
                    line,
                    format!("leave it out; those with a value are {}=", valued_flags()),
                ));
            }
            console.note(&format!("{line}, and is left out"));
        }
        Ok(parsed)
    }

    /// Returns false if the option is unknown.
    fn take(&mut self, name: &str, value: Option<&OsStr>) -> Result<bool> {
        let flag = FLAGS.iter().find(|(flag, _)| *flag == name.replace('_', "-"));
        let is_in = |names: &str| names.split(' ').any(|it| it == name);
        match (name, value) {
            ("setuid", Some(user)) => self.user = Some(user.into()),
            (_, Some(value)) if let Some(flag) = flag => {
                // `mount -o` adds to the options of the line, and the later counts.
                self.flags.retain(|earlier| !matches!(earlier, MountFlag::Valued(it, _) if it.0 == flag.0));
                self.flags.push(MountFlag::Valued(flag, value.into()));
            }
            _ if name == "setuid" || flag.is_some() => {
                return Err(Diagnostic::usage(
                    format!("the option {name} needs a value"),
                    format!("write {name}=VALUE"),
                ));
            }
            ("force", None) => {
                self.flags.retain(|earlier| !matches!(earlier, MountFlag::Force));
                self.flags.push(MountFlag::Force);
            }
            ("nofail", None) => self.may_be_absent = true,
            // `mount.fuse3` adds these unasked. Honouring them would let whoever holds the storage make setuid programs.
            ("suid" | "dev", None) => {}
            (_, None) if let Some(option) = mount_option(name) => {
                self.flags.push(MountFlag::MountOption(option))
            }
            (_, None) if is_in(WITHOUT_EFFECT) => {}
            _ if is_in(FOR_OTHERS) || name.starts_with("x-") || name.starts_with("X-") => {}
            ("drop_privileges", _) => {
                return Err(Diagnostic::usage(NO_DROP_PRIVILEGES, "use setuid=USER instead"));
            }
            _ => {
                let Some(hint) = hint_for_gocryptfs_option(name) else { return Ok(false) };
                return Err(Diagnostic::usage(
                    format!("{name} is an option of gocryptfs, not of Cryptfs"),
                    hint,
                ));
            }
        }
        Ok(true)
    }
}

/// What to write in an fstab line in place of gocryptfs's option `name`.
fn hint_for_gocryptfs_option(name: &str) -> Option<&'static str> {
    Some(match name {
        "masterkey" => {
            "every user of the machine can see options: remove it, and run `cryptfs mount --recovery-key`"
        }
        "passfile" => "write passphrase-file=FILE",
        "extpass" => "write passphrase-command=COMMAND",
        "config" => "write header=FILE",
        "sharedstorage" => "write cryptfs.shared",
        _ => return None,
    })
}

fn mount_option(name: &str) -> Option<MountOption> {
    match name.strip_prefix("cryptfs.") {
        Some(name) => MountOption::from_str(name, false).ok().filter(|option| PREFIXED.contains(option)),
        None => MountOption::from_str(name, false).ok(),
    }
}

/// The names and values in a list. As for `mount(8)`, a value in double quotes may hold commas.
fn split(list: &OsStr) -> Result<Vec<(String, Option<&OsStr>)>> {
    let mut is_quoted = false;
    let options = list.as_bytes().split(|&byte| {
        is_quoted ^= byte == b'"';
        byte == b',' && !is_quoted
    });
    let options = Vec::from_iter(options.filter(|option| !option.is_empty()).map(|option| {
        let mut parts = option.splitn(2, |&byte| byte == b'=');
        let name = String::from_utf8_lossy(parts.next().unwrap_or_default()).into_owned();
        let value = parts.next().map(|value| match value {
            [b'"', inner @ .., b'"'] => inner,
            _ => value,
        });
        (name, value.map(OsStr::from_bytes))
    }));
    if is_quoted {
        return Err(Diagnostic::usage("a double quote in the options is not closed", "write NAME=\"VALUE\""));
    }
    Ok(options)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_mount_option_is_also_listed_as_without_effect() {
        let ignored = WITHOUT_EFFECT.split_whitespace().chain(FOR_OTHERS.split_whitespace());
        assert_eq!(Vec::from_iter(ignored.filter_map(MountOption::parse)), []);
    }
}

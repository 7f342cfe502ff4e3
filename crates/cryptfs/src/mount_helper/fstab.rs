//! The options of an fstab line, as flags of `cryptfs mount`.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use clap::ValueEnum;

use crate::args::options::Word;
use crate::error::{Result, usage};
use crate::output::{self, escape};
use crate::words::gocryptfs;

pub const NO_DROP_PRIVILEGES: &str = "the option drop_privileges is not supported";

/// The flags that are spelt `NAME=VALUE`.
const FLAGS: [&str; 10] = [
    "passphrase-file",
    "key-file",
    "identity",
    "accept-key",
    "header",
    "name",
    "scope",
    "idle",
    "expire",
    "ciphertext",
];

/// These take the prefix `cryptfs.`. `mount(8)` keeps a plain `shared` for itself, and `mount.fuse3`
/// adds the others to every line that does not have their opposites.
const PREFIXED: [Word; 3] = [Word::Shared, Word::Suid, Word::Dev];

/// Options for `mount(8)` itself and for other readers of fstab, as are all that begin with `x-`.
const FOR_OTHERS: &str = "defaults auto noauto user nouser users nousers owner noowner group nogroup _netdev \
                          comment helper uhelper";

/// Options that ask for what a view does anyway, or allow a saving and promise nothing. A view that
/// is not empty is refused in spite of `nonempty`.
const WITHOUT_EFFECT: &str = "async default_permissions nomand noiversion symfollow silent loud nonempty \
                              relatime norelatime nostrictatime diratime nodiratime lazytime nolazytime";

/// The options, for the helper's help.
pub fn summary() -> String {
    let names = |words: &[Word]| Vec::from_iter(words.iter().map(|word| word.name()));
    let mut plain = Word::value_variants().to_vec();
    plain.retain(|word| !PREFIXED.contains(word) && *word != Word::Fsname);
    format!(
        "Flags of `cryptfs mount`, as options: {}=, force.\n\n\
         Its mount options: {}, cryptfs.{}.\n\n\
         setuid=USER mounts as that user, and with nofail a missing DIR is no failure.\n\n\
         These change nothing here: suid dev {WITHOUT_EFFECT} {FOR_OTHERS} x-*.",
        FLAGS.join("=, "),
        names(&plain).join(", "),
        names(&PREFIXED).join(", cryptfs."),
    )
}

/// What the options ask for.
#[derive(Default)]
pub struct Request {
    /// Arguments for `cryptfs mount`.
    pub flags: Vec<OsString>,
    /// The user to mount as.
    pub user: Option<OsString>,
    /// Whether a missing DIR is no failure.
    pub may_be_absent: bool,
}

impl Request {
    /// Reads lists of options. With `sloppy`, unknown ones are passed over.
    pub fn parse(lists: &[OsString], sloppy: bool) -> Result<Self> {
        let mut options = Vec::new();
        for list in lists {
            options.extend(split(list)?);
        }
        // First, since `mount(8)` adds the kernel's own options to it.
        if options.iter().any(|(name, _)| name == "remount") {
            return Err(usage(
                "a view cannot be remounted",
                "unmount it, then mount it with the new options",
            ));
        }
        let mut request = Self::default();
        for (name, value) in options {
            if request.take(&name, value)? {
                continue;
            }
            // The value is left out, since it could be a password.
            let line = format!("the option \"{}\" is not supported", escape(&name));
            if !sloppy {
                return Err(usage(
                    line,
                    format!("leave it out; those with a value are {}=", FLAGS.join("=, ")),
                ));
            }
            output::note(&format!("{line}, and is left out"));
        }
        Ok(request)
    }

    /// Returns false if the option is unknown.
    fn take(&mut self, name: &str, value: Option<&OsStr>) -> Result<bool> {
        let flag = name.replace('_', "-");
        let is_in = |names: &str| names.split(' ').any(|it| it == name);
        match (name, value) {
            ("setuid", Some(user)) => self.user = Some(user.into()),
            (_, Some(value)) if FLAGS.contains(&&*flag) => {
                let start = format!("--{flag}=");
                // `mount -o` adds to the options of the line, and the later counts.
                self.flags.retain(|earlier| !earlier.as_bytes().starts_with(start.as_bytes()));
                self.flags.push(OsString::from_iter([start.as_ref(), value]));
            }
            _ if name == "setuid" || FLAGS.contains(&&*flag) => {
                return Err(usage(format!("the option {name} needs a value"), format!("write {name}=VALUE")));
            }
            ("force", None) => {
                self.flags.retain(|earlier| earlier != "--force");
                self.flags.push("--force".into());
            }
            ("nofail", None) => self.may_be_absent = true,
            // Whoever holds the storage can set mode bits, and nobody may have asked for these.
            ("suid" | "dev", None) => {}
            (_, None) if word(name).is_some() => {
                self.flags.extend(word(name).map(|word| format!("-o{}", word.name()).into()));
            }
            (_, None) if is_in(WITHOUT_EFFECT) => {}
            _ if is_in(FOR_OTHERS) || name.starts_with("x-") || name.starts_with("X-") => {}
            ("drop_privileges", _) => return Err(usage(NO_DROP_PRIVILEGES, "use setuid=USER instead")),
            _ => {
                let Some(advice) = gocryptfs::advise_option(name) else { return Ok(false) };
                return Err(usage(format!("{name} is an option of gocryptfs, not of Cryptfs"), advice));
            }
        }
        Ok(true)
    }
}

fn word(name: &str) -> Option<Word> {
    match name.strip_prefix("cryptfs.") {
        Some(name) => Word::from_str(name, false).ok().filter(|word| PREFIXED.contains(word)),
        None => Word::from_str(name, false).ok(),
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
        return Err(usage("a double quote in the options is not closed", "write NAME=\"VALUE\""));
    }
    Ok(options)
}

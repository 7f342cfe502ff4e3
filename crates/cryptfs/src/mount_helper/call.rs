//! The arguments of a mount helper: `DIR VIEW [-sfnv] [-o OPTIONS] [-t TYPE]`.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use clap::Parser;
use clap::error::ErrorKind;

use crate::args;
use crate::error::{Result, usage};

/// Mount a Cryptfs volume for mount(8), fstab and systemd
#[derive(Parser)]
#[command(name = "mount.cryptfs", after_help = super::fstab::summary())]
pub struct Call {
    /// The folder that holds the encrypted files
    #[arg(value_parser = any_path())]
    pub dir: PathBuf,
    /// The folder that will show the clear text
    #[arg(value_parser = any_path())]
    pub view: PathBuf,
    /// Options, separated by commas
    #[arg(short)]
    pub options: Vec<OsString>,
    /// Leave out options that are not supported
    #[arg(short)]
    pub sloppy: bool,
    /// Check the options, and mount nothing
    #[arg(short)]
    pub fake: bool,
    /// Print only errors and warnings
    #[arg(short, long)]
    pub quiet: bool,
    /// Ignored
    #[arg(short = 'n')]
    _no_mtab: bool,
    /// Ignored
    #[arg(short = 'v')]
    _verbose: bool,
    /// Ignored
    #[arg(short = 't', value_name = "TYPE")]
    _kind: Option<OsString>,
    #[arg(short = 'N', hide = true)]
    namespace: Option<OsString>,
}

/// Takes an empty one too, which is what a unit passes for a variable that is not set.
fn any_path() -> impl clap::builder::TypedValueParser<Value = PathBuf> {
    clap::builder::TypedValueParser::map(clap::builder::OsStringValueParser::new(), PathBuf::from)
}

impl Call {
    /// The call that `arguments` make, or none if they are meant as a command.
    pub fn recognise(arguments: &[OsString]) -> Result<Option<Self>> {
        let program = arguments.first().and_then(|path| Path::new(path).file_name());
        let is_link = program.is_some_and(|name| name.as_bytes().starts_with(b"mount."));
        match Self::try_parse_from(arguments) {
            Ok(call) if !is_link && (call.options.is_empty() || !is_folder(call.dir.as_os_str())) => Ok(None),
            Ok(call) if call.namespace.is_some() => Err(usage(
                "cannot mount in another namespace with -N",
                "enter that namespace with `nsenter`, and mount there",
            )),
            Ok(call) => Ok(Some(call)),
            Err(_) if !is_link || arguments.get(1).is_some_and(|it| it == "-V" || it == "--version") => {
                Ok(None)
            }
            Err(help) if help.kind() == ErrorKind::DisplayHelp => help.exit(),
            Err(error) => Err(usage(
                match error.kind() {
                    ErrorKind::MissingRequiredArgument => "a mount helper needs two folders",
                    _ => "these are not the arguments of a mount helper",
                },
                "give DIR VIEW [-sfnv] [-o OPTIONS] [-t TYPE], as mount(8) does, or run `cryptfs mount`",
            )),
        }
    }
}

/// Tells DIR from a command, also from a mistyped one as in `cryptfs mont DIR -o ro`.
fn is_folder(word: &OsStr) -> bool {
    word.is_empty()
        || word.as_bytes().contains(&b'/')
        || (!args::is_command(word) && Path::new(word).is_dir())
}

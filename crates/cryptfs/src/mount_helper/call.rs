//! The arguments of a mount helper: `DIR VIEW [-sfnv] [-o OPTIONS] [-t TYPE]`.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use clap::Parser;
use clap::error::ErrorKind;

use super::usage;
use crate::args;
use crate::error::Result;

/// One call, with its options still in one piece for each `-o`.
#[derive(Parser)]
#[command(disable_help_flag = true)]
pub struct Call {
    #[arg(value_parser = any_path())]
    pub dir: PathBuf,
    #[arg(value_parser = any_path())]
    pub view: PathBuf,
    #[arg(short)]
    pub options: Vec<OsString>,
    /// Pass over options that are not supported.
    #[arg(short)]
    pub sloppy: bool,
    /// Mount nothing.
    #[arg(short)]
    pub fake: bool,
    #[arg(short = 'n')]
    _no_mtab: bool,
    #[arg(short = 'v')]
    _verbose: bool,
    #[arg(short = 't')]
    _kind: Option<OsString>,
    #[arg(short = 'N')]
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
            Err(_) if !is_link => Ok(None),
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

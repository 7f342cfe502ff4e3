//! The arguments of a mount helper: `DIR VIEW [-sfnv] [-o OPTIONS] [-t TYPE]`.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use clap::error::ErrorKind;
use clap::{Command, Parser};

use super::fstab::{self, FstabOptions};
use crate::diagnostic::{Diagnostic, Result};
use crate::output::Console;

/// Mount a Cryptfs volume for mount(8), fstab and systemd
#[derive(Parser)]
#[command(name = "mount.cryptfs", after_help = fstab::summary())]
pub struct HelperArgs {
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

/// Takes an empty path too, which is what a systemd unit passes for a variable that is not set.
fn any_path() -> impl clap::builder::TypedValueParser<Value = PathBuf> {
    clap::builder::TypedValueParser::map(clap::builder::OsStringValueParser::new(), PathBuf::from)
}

impl HelperArgs {
    /// Parses `arguments`, unless they are meant for the ordinary command line, which `commands` defines.
    pub fn recognise(arguments: &[OsString], commands: fn() -> Command) -> Result<Option<Self>> {
        let program = arguments.first().and_then(|path| Path::new(path).file_name());
        let is_link = program.is_some_and(|name| name.as_bytes().starts_with(b"mount."));
        match Self::try_parse_from(arguments) {
            Ok(args)
                if !is_link && (args.options.is_empty() || !is_folder(args.dir.as_os_str(), commands)) =>
            {
                Ok(None)
            }
            Ok(args) if args.namespace.is_some() => Err(Diagnostic::usage(
                "cannot mount in another namespace with -N",
                "enter that namespace with `nsenter`, and mount there",
            )),
            Ok(args) => Ok(Some(args)),
            Err(_) if !is_link || arguments.get(1).is_some_and(|it| it == "-V" || it == "--version") => {
                Ok(None)
            }
            Err(help) if help.kind() == ErrorKind::DisplayHelp => help.exit(),
            Err(error) => Err(Diagnostic::usage(
                match error.kind() {
                    ErrorKind::MissingRequiredArgument => "a mount helper needs two folders",
                    _ => "these are not the arguments of a mount helper",
                },
                "give DIR VIEW [-sfnv] [-o OPTIONS] [-t TYPE], as mount(8) does, or run `cryptfs mount`",
            )),
        }
    }

    /// Reads the lists of `-o`.
    pub fn fstab_options(&self) -> Result<FstabOptions> {
        if self.view.starts_with("/dev/fd") {
            // `mount.fuse3` has mounted already, and has left this process no right to undo that.
            return Err(Diagnostic::usage(
                fstab::NO_DROP_PRIVILEGES,
                "run `umount` on the view, and use setuid=USER instead",
            ));
        }
        FstabOptions::parse(&self.options, self.sloppy, Console { quiet: self.quiet })
    }
}

/// Tells DIR from a command, also from a mistyped one as in `cryptfs mont DIR -o ro`.
fn is_folder(word: &OsStr, commands: fn() -> Command) -> bool {
    let is_command = || word == "help" || commands().find_subcommand(word).is_some();
    word.is_empty() || word.as_bytes().contains(&b'/') || (!is_command() && Path::new(word).is_dir())
}

//! The form in which `mount(8)` and pam_mount call this program: `cryptfs DIR VIEW -o OPTIONS`.
//!
//! They go through fuse3's `mount.fuse3`, unless there is a link to this program named
//! `mount.fuse.cryptfs` or `mount.cryptfs`. `docs/fstab-and-systemd.md` is the reference.

mod fstab;
mod request;

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use clap::error::ErrorKind;
use clap::{Command, Parser};
use cryptfs_volume::container::is_container;
use nix::unistd::User;

use self::fstab::FstabOptions;
use crate::actions::mount::{self, MountRequest};
use crate::checks;
use crate::container::mounter;
use crate::context::Context;
use crate::control::DaemonStatus;
use crate::control::client::DaemonState;
use crate::control::handle::DaemonHandle;
use crate::diagnostic::{Diagnostic, Result};
use crate::os::{self, mounts, paths};
use crate::output::{Console, escape};
use crate::secret::SecretInput;

// The arguments are `DIR VIEW [-sfnv] [-o OPTIONS] [-t TYPE]`.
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

/// A call whose options have all been checked.
pub struct HelperCall {
    request: MountRequest,
    view: PathBuf,
    options: FstabOptions,
    console: Console,
}

impl HelperCall {
    /// Checks the options' values against `commands`, which is the definition of the ordinary command line.
    pub fn new(
        args: &HelperArgs,
        options: FstabOptions,
        mut commands: clap::Command,
    ) -> Result<Self, clap::Error> {
        commands.build();
        let mount = commands.find_subcommand("mount").expect("there is a command `mount`");
        let request = request::build(&args.dir, &args.view, &options.flags, mount)?;
        Ok(Self { request, view: args.view.clone(), options, console: Console { quiet: args.quiet } })
    }

    /// Becomes the user that `setuid=` names, if it names one.
    pub fn switch_user(&self) -> Result<()> {
        let mounts_container = || self.request.volume.location().is_ok_and(|it| is_container(&it));
        self.options.user.as_deref().map_or(Ok(()), |name| become_user(name, mounts_container()))
    }

    /// Mounts the volume, unless it is mounted as asked already, or is missing and may be.
    pub fn mount(&self) -> Result<()> {
        let Self { request, console, .. } = self;
        let (dir, view) = (paths::resolve(&request.volume.dir)?, paths::resolve(&self.view)?);
        if let Some(status) = mounted_as_asked(request, &view)? {
            let state = if status.locked { "locked until `cryptfs unlock`" } else { "as it is" };
            console.note(&format!("{} is mounted already, and stays {state}", escape(&view)));
            return Ok(());
        }
        if self.options.may_be_absent && paths::is_absent(&dir) {
            console.note(&format!("{} is missing, so nothing is mounted on {}", escape(&dir), escape(&view)));
            return Ok(());
        }
        let context =
            Context { console: *console, input: SecretInput::stdin_or_agent(), ..Context::default() };
        mount::mount(&context, request)
    }
}

/// The status of the view, if it shows this volume with these options.
///
/// `mount -a` and pam_mount look for their source in the mount table, which never has `cryptfs#DIR`.
/// So they call again at each run or login.
fn mounted_as_asked(request: &MountRequest, view: &Path) -> Result<Option<DaemonStatus>> {
    let Some(found) = mounts::view_at(view)? else { return Ok(None) };
    let serving = DaemonHandle::serving(&request.volume.location()?)?;
    let (Some(serving), DaemonState::Listening(daemon)) = (serving, DaemonState::of(&found)) else {
        return Ok(None);
    };
    let checks_callers = request.options.checks_callers(request.scope);
    let asked = request.options.settings();
    let flags = [
        ("ro", asked.read_only),
        ("allow_other", asked.allow_other),
        ("nosuid", !asked.suid),
        ("nodev", !asked.dev),
        ("noexec", asked.noexec),
    ];
    let is_same = serving.volume.device == found.device
        && !serving.volume.keyless
        && flags.iter().all(|&(flag, wanted)| found.has(flag) == wanted);
    Ok(daemon.status().ok().filter(|status| {
        is_same && status.checks_callers == checks_callers && status.strict == request.options.is_strict()
    }))
}

/// What `mount.fuse3` does for `setuid=`, so that a line means the same once a link bypasses it.
fn become_user(name: &OsStr, mounts_container: bool) -> Result<()> {
    let user = name.to_str().and_then(|name| User::from_name(name).ok().flatten()).ok_or_else(|| {
        let line = format!("there is no user named \"{}\"", escape(name));
        Diagnostic::new(line, "give setuid= a login name")
    })?;
    if user.uid.as_raw() == os::own_user() {
        return Ok(());
    }
    if !os::is_root() {
        return Err(checks::needs_root("setuid="));
    }
    if mounts_container {
        mounter::start_for(&user)?;
    }
    os::switch_to(&user).map_err(Diagnostic::cannot("become the user that setuid= names"))
}

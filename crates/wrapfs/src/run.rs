//! A whole program around a layer, with its command line.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Error, ErrorKind, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::thread;

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::flag;
use signal_hook::iterator::Signals;

use crate::{Layer, Mount, MountOptions, mount, sys};

const USAGE: &str = "LOWER VIEW [-o OPTIONS]

Shows the folder LOWER at the folder VIEW, until Ctrl-C or `fusermount3 -u VIEW`.

Options, separated by commas:
  ro, rw       refuse every change, or not
  allow_other  let other users in
  shared       cache for a second only, as other machines change LOWER too
  suid, dev    honour set-ID bits and device files (needs root)
  noexec       refuse to run programs
  noatime      leave access times as they are";

/// The `main` of a file system: mounts a layer as the command line says, and serves it until the
/// view is unmounted or the process is told to end. What programs have written is stored first.
///
/// `arguments` are usually [`std::env::args_os()`]: the program's name, then
/// `LOWER VIEW [-o OPTIONS]`. The options, separated by commas, are `ro`, `rw`, `allow_other`, `shared`,
/// `suid`, `dev`, `noexec` and `noatime`, as in [`MountOptions`].
///
/// `new_layer` is given LOWER once that has been opened. It can read settings from there, or prepare it.
///
/// The log goes to standard error, unless the program has a `tracing` subscriber already. The exit
/// code is 0, or 1 after a failure, or 2 for a wrong command line. For more control use [`mount`].
pub fn run<L: Layer>(
    arguments: impl IntoIterator<Item = impl Into<OsString>>,
    new_layer: impl FnOnce(&Path) -> io::Result<L>,
) -> ExitCode {
    let mut arguments = arguments.into_iter().map(Into::into);
    let program = arguments.next().unwrap_or_default();
    let program = Path::new(&program).file_name().map_or("wrapfs".into(), |name| name.to_string_lossy());
    let (text, code) = match RunArgs::parse(arguments) {
        Ok(None) => {
            let _ = writeln!(io::stdout(), "Usage: {program} {USAGE}");
            return ExitCode::SUCCESS;
        }
        Ok(Some(request)) => match serve(request, new_layer) {
            Ok(()) => return ExitCode::SUCCESS,
            Err(text) => (text, 1),
        },
        Err(text) => (format!("{text}\n\nUsage: {program} {USAGE}"), 2),
    };
    let _ = writeln!(io::stderr(), "{program}: {text}");
    ExitCode::from(code)
}

struct RunArgs {
    lower: PathBuf,
    view: PathBuf,
    options: MountOptions,
}

impl RunArgs {
    /// `None` asks for help.
    fn parse(mut arguments: impl Iterator<Item = OsString>) -> Result<Option<Self>, String> {
        let (mut paths, mut options) = (Vec::new(), MountOptions::default());
        while let Some(argument) = arguments.next() {
            match argument.as_bytes() {
                b"-h" | b"--help" => return Ok(None),
                b"--" => paths.extend(arguments.by_ref().map(PathBuf::from)),
                b"-o" => set_options(
                    &mut options,
                    arguments.next().ok_or("-o needs options after it")?.as_bytes(),
                )?,
                [b'-', b'o', words @ ..] => set_options(&mut options, words)?,
                [b'-', ..] => return Err(format!("unknown flag {argument:?}")),
                _ => paths.push(argument.into()),
            }
        }
        let [lower, view] = paths.try_into().map_err(|_| "name two folders")?;
        Ok(Some(Self { lower, view, options }))
    }
}

fn set_options(options: &mut MountOptions, words: &[u8]) -> Result<(), String> {
    for word in words.split(|&byte| byte == b',') {
        let wanted = word != b"rw";
        *match word {
            b"ro" | b"rw" => &mut options.read_only,
            b"allow_other" => &mut options.allow_other,
            b"shared" => &mut options.shared,
            b"suid" => &mut options.suid,
            b"dev" => &mut options.dev,
            b"noexec" => &mut options.noexec,
            b"noatime" => &mut options.noatime,
            _ => return Err(format!("unknown option \"{}\"", word.escape_ascii())),
        } = wanted;
    }
    Ok(())
}

fn serve<L: Layer>(
    RunArgs { lower, view, mut options }: RunArgs,
    new_layer: impl FnOnce(&Path) -> io::Result<L>,
) -> Result<(), String> {
    // Before the layer asks for anything, or prepares the folder.
    let log = tracing_subscriber::fmt().with_writer(io::stderr).with_target(false).without_time();
    let _ = log.log_internal_errors(false).try_init();
    sys::process::keep_heaps_small();
    let folder = File::open(&lower).map_err(|error| format!("cannot open {lower:?}: {error}"))?;
    let layer = new_layer(&lower).map_err(|error| format!("cannot use {lower:?}: {error}"))?;
    // Only now, so that Ctrl-C still ends a layer that asks for a passphrase.
    let mut signals = catch_ending_signals().map_err(|error| format!("cannot catch signals: {error}"))?;
    options.source = lower.canonicalize().as_ref().unwrap_or(&lower).to_string_lossy().into_owned();
    let mount = mount(layer, folder.into(), &view, &options)
        .map_err(|error| format!("cannot show {lower:?} at {view:?}: {error}{}", advice(&error)))?;
    tracing::info!("showing {lower:?} at {view:?}; Ctrl-C unmounts");
    serve_until_unmounted(mount, &mut signals)
        .map_err(|error| format!("the last writes may be lost: {error}"))
}

/// A second signal ends the process at once, in case a layer hangs.
fn catch_ending_signals() -> io::Result<Signals> {
    let caught = Arc::new(AtomicBool::new(false));
    // Catching a signal that is ignored would undo `nohup`.
    let signals = [SIGINT, SIGTERM].into_iter().chain((!sys::process::is_ignored(SIGHUP)).then_some(SIGHUP));
    for signal in signals.clone() {
        flag::register_conditional_default(signal, Arc::clone(&caught))?;
        flag::register(signal, Arc::clone(&caught))?;
    }
    Signals::new(signals)
}

fn serve_until_unmounted(mount: Mount, signals: &mut Signals) -> io::Result<()> {
    let mount = Arc::new(mount);
    let (waiting, handle) = (Arc::clone(&mount), signals.handle());
    let unmounted = thread::Builder::new().spawn(move || {
        let result = waiting.wait();
        handle.close();
        result
    })?;
    match signals.forever().next() {
        // Programs may keep files open for ever, so the thread is not waited for.
        Some(_) => mount.stop(),
        None => unmounted.join().expect("waiting does not panic"),
    }
}

fn advice(error: &Error) -> &'static str {
    match error.kind() {
        ErrorKind::NotConnected => "\nA dead mount is there. Remove it with `fusermount3 -u`.",
        ErrorKind::NotFound => "\nThe view must be a folder that exists, and FUSE 3 must be installed.",
        ErrorKind::NotADirectory => "\nBoth must be folders.",
        ErrorKind::PermissionDenied => {
            "\nYou must be allowed to write to the view's folder and to /dev/fuse."
        }
        _ => "",
    }
}

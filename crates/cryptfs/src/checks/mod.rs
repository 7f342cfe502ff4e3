//! The reasons to refuse a mount or a new volume that can be found without a secret. None leaves a trace.

pub mod clear_files;
pub mod generation;
pub mod machine;
pub mod storage;
pub mod sync_tools;

use std::fs;
use std::io::{self, ErrorKind, IsTerminal};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use cryptfs_volume::gocryptfs::CONFIG_NAME;
use cryptfs_volume::{Location, Naming};
use rustix::fs::Access;

use crate::diagnostic::{Diagnostic, IoResultExt, Result, reason};
use crate::os::programs::{self, Place, Program};
use crate::os::{self, mounts, paths};
use crate::output::{command_line, escape};

/// How much a mount puts up with.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Insistence {
    /// Nothing that could end in clear text.
    Plain,
    /// Programs in the folder, and a sync tool.
    Forced,
    /// Programs and files in the folder. A refusal would leave the whole login to work there.
    Login,
}

/// What a mount puts up with, and leaves under its view.
#[must_use]
pub struct LeftUnder {
    has_files: bool,
    programs: Vec<Program>,
    has_shell: bool,
}

impl LeftUnder {
    /// Warns of each.
    pub fn show(&self, view: &Path) {
        let view = escape(view);
        if self.has_files {
            Diagnostic::new(
                format!("the view hides unencrypted files in {view}"),
                "unmount it, and take them into the volume with `cryptfs adopt DIR VIEW`",
            )
            .warn();
        }
        if !self.programs.is_empty() {
            Diagnostic::new(
                format!("still inside {view}, under the view: {}", programs::describe(&self.programs)),
                "restart them, or what they save does not reach the volume and may be stored unencrypted",
            )
            .warn();
        }
        if self.has_shell {
            Diagnostic::new(
                format!("your shell is inside {view}, and stays under the view"),
                "run `cd \"$PWD\"` there before saving anything, or it does not reach the volume \
                 and may be stored unencrypted",
            )
            .warn();
        }
    }
}

/// Checks that the folder `view` can show the volume at `location`. Both are resolved, and may be absent.
pub fn view(location: &Location, view: &Path, insistence: Insistence) -> Result<LeftUnder> {
    let (dir, mut has_files) = (location.dir(), false);
    if view != dir {
        separate_view(dir, view)?;
        has_files = !is_empty(view)?;
    }
    if has_files && insistence != Insistence::Login {
        let adopt = format!("{} {}", command_line("adopt", location), escape(view));
        return Err(Diagnostic::new(
            format!("the view {} is not empty", escape(view)),
            format!(
                "the mount would hide those files, which are not encrypted: `{adopt}` takes them into the volume; \
                     or name an empty or new folder"
            ),
        ));
    }
    // The daemon gives its owner the permission back that the last mount took.
    if view == dir || !view.metadata().is_ok_and(|it| it.uid() == os::own_user()) {
        check_writable(view)?;
    }
    if insistence != Insistence::Forced
        && let Some((tool, top)) = sync_tools::watching(view)
    {
        return Err(Diagnostic::new(
            format!("{tool} syncs {}, and would upload the clear text in {}", escape(top), escape(view)),
            "keep the encrypted folder there and name a VIEW outside it, as in `cryptfs mount DIR ~/Clear`; \
             pass --force only if the tool ignores the view",
        ));
    }
    Ok(LeftUnder { has_files, ..check_unused(view, insistence)? })
}

/// Checks that `point` can show the ciphertext of `dir`, beside `view`. All are resolved.
pub fn ciphertext(dir: &Path, view: &Path, point: &Path) -> Result<()> {
    if let Some(other) = [dir, view].into_iter().find(|it| lies_within(point, it) || lies_within(it, point)) {
        return Err(Diagnostic::new(
            format!("the folder for the ciphertext, {}, overlaps {}", escape(point), escape(other)),
            "name a folder apart from the encrypted folder and the view",
        ));
    }
    if !is_empty(point)? {
        let line = format!("the folder for the ciphertext, {}, is not empty", escape(point));
        return Err(Diagnostic::new(line, "name an empty or new folder"));
    }
    check_writable(point)
}

/// `fusermount3` demands this of a mount point, and making a missing one takes the same.
fn check_writable(view: &Path) -> Result<()> {
    let nearest = view.ancestors().find(|folder| !paths::is_absent(folder)).unwrap_or(view);
    match rustix::fs::access(nearest, Access::WRITE_OK) {
        Err(errno) if !os::is_root() => Err(Diagnostic::new(
            format!("cannot use {} as a view: {}", escape(view), reason(&errno.into())),
            "name a VIEW in a folder that you can write to",
        )),
        _ => Ok(()),
    }
}

/// The view would hide a new header, which would keep it from being empty at the next mount.
pub fn header(header: &Path, dir: &Path, view: &Path) -> Result<()> {
    let header = paths::resolve(header)?;
    if view != dir && lies_within(&header, view) {
        return Err(Diagnostic::new(
            format!("the header {} lies inside the view {}", escape(header), escape(view)),
            "the mount would hide it: keep it elsewhere",
        ));
    }
    Ok(())
}

/// With plain names a view shows every file but the top `gocryptfs.conf`, and `rm` there could take the key.
pub fn config_hidden(config: &Path, dir: &Path, naming: Naming) -> Result<()> {
    if naming != Naming::Plain {
        return Ok(());
    }
    let config = paths::resolve(config)?;
    match paths::entry_towards(&config, dir) {
        Some(entry) if entry != CONFIG_NAME && !paths::is_absent(&config) => Err(Diagnostic::new(
            format!(
                "this volume has plain names, so its view could change or delete the config {}",
                escape(&config)
            ),
            "move it out of the encrypted folder, or to the top of it as gocryptfs.conf; or pass -o ro",
        )),
        _ => Ok(()),
    }
}

/// Checks that neither of two different, resolved paths lies within the other.
pub fn separate_view(dir: &Path, view: &Path) -> Result<()> {
    let message = if lies_within(view, dir) {
        format!("the view {} lies inside the encrypted folder {}", escape(view), escape(dir))
    } else if lies_within(dir, view) {
        format!("the encrypted folder {} lies inside the view {}", escape(dir), escape(view))
    } else {
        return Ok(());
    };
    Err(Diagnostic::new(
        message,
        "name a VIEW apart from the encrypted folder, or that folder itself to cover it",
    ))
}

/// Refuses to write to `dir` while the gocryptfs program can.
pub fn no_gocryptfs_writer(dir: &Path) -> Result<()> {
    let Some(view) = mounts::gocryptfs_writer_of(dir)? else { return Ok(()) };
    Err(Diagnostic::new(
        format!("gocryptfs has the volume in {} mounted on {}", escape(dir), escape(view)),
        "two writers would damage files: run `fusermount3 -u` on that first, or pass -o ro",
    ))
}

/// Strict mode was asked of the gocryptfs volume in `dir`.
pub fn strict_needs_native(dir: &Path) -> Diagnostic {
    Diagnostic::new(
        format!("{} is a gocryptfs volume, and that format has no strict mode", escape(dir)),
        "leave strict out, or copy the files into a volume made by `cryptfs init`",
    )
}

/// Whether a mount on `view` would hide nothing.
pub fn is_empty(view: &Path) -> Result<bool> {
    match fs::read_dir(view) {
        Ok(mut entries) => Ok(entries.next().is_none()),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(true),
        Err(error) => Err(error).or_cannot("use as a view", view),
    }
}

/// Whether the resolved path `inner` is `outer` or leads through it.
pub fn lies_within(inner: &Path, outer: &Path) -> bool {
    inner.starts_with(outer) || inner.ancestors().any(|folder| paths::is_same(folder, outer))
}

/// A program that is already inside `dir` stays under a mount there, and what it saves is not encrypted.
fn check_unused(dir: &Path, insistence: Insistence) -> Result<LeftUnder> {
    let mut inside = Place::Folder(dir).programs();
    // Our daemons hold the lower folder, for another key or a last sync, and write no clear text.
    inside.retain(|program| program.name != crate::PROGRAM);
    let (callers, others): (Vec<_>, Vec<_>) =
        inside.into_iter().partition(|program| !program.holds_files && program.is_caller());
    let has_shell =
        !callers.is_empty() || std::env::current_dir().is_ok_and(|current| current.starts_with(dir));
    match insistence {
        Insistence::Plain if !others.is_empty() => Err(Diagnostic::new(
            format!("cannot mount on {}: it is in use by {}", escape(dir), programs::describe(&others)),
            "what they save there would not be encrypted: close them, name another VIEW, or pass --force",
        )),
        // A script knows what it does next. A person goes on typing.
        Insistence::Plain if has_shell && io::stdin().is_terminal() => Err(Diagnostic::new(
            format!(
                "cannot mount on {}: your shell is inside it, and would stay under the view",
                escape(dir)
            ),
            "what it saves there would not be encrypted: leave the folder with `cd ..`, then mount",
        )),
        _ => Ok(LeftUnder { has_files: false, programs: others, has_shell }),
    }
}

/// For a command that prints a recovery key: whoever gets the folder `dir` must not get the key with it.
pub fn output_outside(dir: &Path) -> Result<()> {
    let is_piped_there = || Place::Folder(dir).programs().iter().any(|it| it.writes && it.is_in_pipeline());
    if (1..=2).any(|stream| programs::writes_inside(dir, stream)) || is_piped_there() {
        return Err(Diagnostic::new(
            format!("the output, with the recovery key, goes to a file inside {}", escape(dir)),
            "send it to a file elsewhere",
        ));
    }
    Ok(())
}

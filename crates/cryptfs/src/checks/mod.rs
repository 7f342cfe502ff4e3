//! The reasons to refuse a mount or a new volume that can be found without a secret. None leaves a trace.

pub mod clear_files;
pub mod generation;
pub mod storage;
pub mod sync_tools;

use std::fs;
use std::io::{self, ErrorKind, IsTerminal};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use cryptfs_volume::gocryptfs::CONFIG_NAME;
use cryptfs_volume::{Location, Naming};
use rustix::fs::Access;

pub use self::clear_files::ClearFiles;
use crate::error::{Context, Error, Result, failure};
use crate::output::escape;
use crate::system::programs::{self, Place, Program};
use crate::system::{self, paths};
use crate::warning::Warning;
use crate::words::strays;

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
        let programs = &self.programs;
        let warnings = [
            self.has_files.then_some(Warning::FilesLeftUnder(view)),
            (!programs.is_empty()).then_some(Warning::ProgramsLeftUnder { dir: view, programs }),
            self.has_shell.then_some(Warning::ShellLeftUnder(view)),
        ];
        warnings.iter().flatten().for_each(Warning::show);
    }
}

/// Checks that the folder `view` can show the volume at `location`. Both are resolved, and may be absent.
pub fn view(location: &Location, view: &Path, insistence: Insistence) -> Result<LeftUnder> {
    let (dir, mut has_files) = (&location.dir, false);
    if view != dir {
        separate_view(dir, view)?;
        has_files = !is_empty(view)?;
    }
    if has_files && insistence != Insistence::Login {
        let adopt = format!("{} {}", strays::command("adopt", location), escape(view));
        return Err(failure(
            format!("the view {} is not empty", escape(view)),
            format!(
                "the mount would hide those files, which are not encrypted: `{adopt}` takes them into the volume; \
                     or name an empty or new folder"
            ),
        ));
    }
    // The daemon gives its owner the permission back that the last mount took.
    if view == dir || !view.metadata().is_ok_and(|it| it.uid() == system::own_user()) {
        check_writable(view)?;
    }
    if insistence != Insistence::Forced
        && let Some((tool, top)) = sync_tools::watching(view)
    {
        return Err(Error::ViewIsSynced { view: view.to_owned(), tool, top });
    }
    Ok(LeftUnder { has_files, ..check_unused(view, insistence)? })
}

/// Checks that `point` can show the ciphertext of `dir`, beside `view`. All are resolved.
pub fn ciphertext(dir: &Path, view: &Path, point: &Path) -> Result<()> {
    if let Some(other) = [dir, view].into_iter().find(|it| lies_within(point, it) || lies_within(it, point)) {
        return Err(Error::CiphertextOverlaps { path: point.to_owned(), other: other.to_owned() });
    }
    if !is_empty(point)? {
        let line = format!("the folder for the ciphertext, {}, is not empty", escape(point));
        return Err(failure(line, "name an empty or new folder"));
    }
    check_writable(point)
}

/// `fusermount3` demands this of a mount point, and making a missing one takes the same.
fn check_writable(view: &Path) -> Result<()> {
    let nearest = view.ancestors().find(|folder| !paths::is_absent(folder)).unwrap_or(view);
    match rustix::fs::access(nearest, Access::WRITE_OK) {
        Err(errno) if !system::is_root() => {
            Err(Error::ViewNotWritable { view: view.to_owned(), source: errno.into() })
        }
        _ => Ok(()),
    }
}

/// The view would hide a new header, which would keep it from being empty at the next mount.
pub fn header(header: &Path, dir: &Path, view: &Path) -> Result<()> {
    let header = paths::resolve(header)?;
    if view != dir && lies_within(&header, view) {
        return Err(Error::HeaderInsideView { view: view.to_owned(), header });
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
        Some(entry) if entry != CONFIG_NAME && !paths::is_absent(&config) => Err(Error::ConfigInView(config)),
        _ => Ok(()),
    }
}

/// Checks that neither of two different, resolved paths lies within the other.
pub fn separate_view(dir: &Path, view: &Path) -> Result<()> {
    if lies_within(view, dir) {
        return Err(Error::ViewInsideLower { view: view.to_owned(), dir: dir.to_owned() });
    }
    if lies_within(dir, view) {
        return Err(Error::LowerInsideView { view: view.to_owned(), dir: dir.to_owned() });
    }
    Ok(())
}

/// Whether a mount on `view` would hide nothing.
pub fn is_empty(view: &Path) -> Result<bool> {
    match fs::read_dir(view) {
        Ok(mut entries) => Ok(entries.next().is_none()),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(true),
        Err(error) => Err(error).context("use as a view", view),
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
        Insistence::Plain if !others.is_empty() => {
            Err(Error::FolderInUse { dir: dir.to_owned(), programs: others })
        }
        // A script knows what it does next. A person goes on typing.
        Insistence::Plain if has_shell && io::stdin().is_terminal() => {
            Err(Error::ShellInFolder(dir.to_owned()))
        }
        _ => Ok(LeftUnder { has_files: false, programs: others, has_shell }),
    }
}

/// For a command that prints a recovery key: whoever gets the folder `dir` must not get the key with it.
pub fn output_outside(dir: &Path) -> Result<()> {
    let is_piped_there = || Place::Folder(dir).programs().iter().any(|it| it.writes && it.is_in_pipeline());
    if (1..=2).any(|stream| programs::writes_inside(dir, stream)) || is_piped_there() {
        return Err(failure(
            format!("the output, with the recovery key, goes to a file inside {}", escape(dir)),
            "send it to a file elsewhere",
        ));
    }
    Ok(())
}

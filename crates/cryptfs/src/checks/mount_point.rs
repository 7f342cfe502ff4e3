//! Checks the folders that a view and its ciphertext are to be mounted on, so that no clear text is hidden or uploaded.

use std::fs;
use std::io::{self, ErrorKind, IsTerminal};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use cryptfs_volume::Location;
use rustix::fs::Access;

use super::{lies_within, sync_tools};
use crate::diagnostic::{Diagnostic, IoResultExt, Result, reason};
use crate::os::programs::{self, SearchArea};
use crate::os::{self, paths};
use crate::output::{command_line, escape};

const SYNCED_HINT: &str = "keep the encrypted folder there and name a VIEW outside it, as in `cryptfs mount DIR ~/Clear`; \
    pass --force only if the tool ignores the view";

/// Which hazards at its mount point a mount accepts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tolerance {
    /// None that could leave clear text on the storage.
    Strict,
    /// Programs that work in the folder, and a sync tool that watches it.
    Forced,
    /// Programs and files in the folder. After a refusal, the whole login would work in the unmounted folder.
    Login,
}

/// Checks that the folder `view` can show the volume at `location`. Both are resolved, and may be absent.
/// Gives a warning for the files and the programs that it has accepted, and that stay under the view.
pub fn view(location: &Location, view: &Path, tolerance: Tolerance) -> Result<Vec<Diagnostic>> {
    let (dir, mut has_files) = (location.dir(), false);
    if view != dir {
        separate_view(dir, view)?;
        has_files = !is_empty(view)?;
    }
    if has_files && tolerance != Tolerance::Login {
        let adopt = format!("{} {}", command_line("adopt", location), escape(view));
        return Err(Diagnostic::new(
            format!("the view {} is not empty", escape(view)),
            format!(
                "the mount would hide those files, which are not encrypted: `{adopt}` takes them into the volume; \
                     or name an empty or new folder"
            ),
        ));
    }
    // The last mount may have write-protected the user's own folder. The daemon undoes that for the mount.
    if view == dir || !view.metadata().is_ok_and(|it| it.uid() == os::own_user()) {
        check_writable(view)?;
    }
    sync_tools::check_unsynced(view, tolerance == Tolerance::Forced)
        .map_err(|error| Diagnostic::new(error.message, SYNCED_HINT))?;
    let hidden = Diagnostic::new(
        format!("the view hides unencrypted files in {}", escape(view)),
        "unmount it, and take them into the volume with `cryptfs adopt DIR VIEW`",
    );
    Ok(has_files.then_some(hidden).into_iter().chain(check_unused(view, tolerance)?).collect())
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

/// `fusermount3` demands write access to a mount point. Making a missing one takes write access to its parent.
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

/// Refuses an outside header in the folder of a separate view. The view would hide it, and the next mount would find
/// the folder not empty.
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

/// Whether a mount on `view` would hide nothing.
pub fn is_empty(view: &Path) -> Result<bool> {
    match fs::read_dir(view) {
        Ok(mut entries) => Ok(entries.next().is_none()),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(true),
        Err(error) => Err(error).or_cannot("use as a view", view),
    }
}

/// Finds the programs whose working folder or open files are in `dir`. They stay under a mount there, and what they
/// save is not encrypted.
fn check_unused(dir: &Path, tolerance: Tolerance) -> Result<Vec<Diagnostic>> {
    let mut inside = SearchArea::Dir(dir).programs();
    // Our daemons hold the lower folder, for another key or a last sync, and write no clear text.
    inside.retain(|program| program.name != crate::PROGRAM);
    let (callers, others): (Vec<_>, Vec<_>) =
        inside.into_iter().partition(|program| !program.holds_files && program.is_caller());
    let has_shell =
        !callers.is_empty() || std::env::current_dir().is_ok_and(|current| current.starts_with(dir));
    let (dir, programs, mut warnings) = (escape(dir), programs::describe(&others), Vec::new());
    if !others.is_empty() {
        if tolerance == Tolerance::Strict {
            return Err(Diagnostic::new(
                format!("cannot mount on {dir}: it is in use by {programs}"),
                "what they save there would not be encrypted: close them, name another VIEW, or pass --force",
            ));
        }
        warnings.push(Diagnostic::new(
            format!("still inside {dir}, under the view: {programs}"),
            "restart them, or what they save does not reach the volume and may be stored unencrypted",
        ));
    }
    if has_shell {
        // A person would go on working in that shell. A script's author can be expected to `cd` again.
        if tolerance == Tolerance::Strict && io::stdin().is_terminal() {
            return Err(Diagnostic::new(
                format!("cannot mount on {dir}: your shell is inside it, and would stay under the view"),
                "what it saves there would not be encrypted: leave the folder with `cd ..`, then mount",
            ));
        }
        warnings.push(Diagnostic::new(
            format!("your shell is inside {dir}, and stays under the view"),
            "run `cd \"$PWD\"` there before saving anything, or it does not reach the volume \
             and may be stored unencrypted",
        ));
    }
    Ok(warnings)
}

//! What cannot be done with a container, and the warning about files that its view cannot show.

use std::path::Path;

use cryptfs_volume::container::{IMAGE_NAME, is_container};
use cryptfs_volume::{Location, VolumeLayout};
use lowerfs::Dir;

use crate::diagnostic::{Diagnostic, Result};
use crate::mount_options::{MountOption, OptionList, Scope};
use crate::output::{Console, count, escape};

/// The hint wherever Cryptfs would have to see each caller, as the kernel does not let it in a container.
pub const NEEDS_ORDINARY_VOLUME: &str =
    "the kernel alone serves a container's files, and goes by their modes; for this, use an ordinary volume";

/// Refuses a way of mounting that a container rules out.
pub fn check_options(dir: &Path, options: &OptionList, scope: Scope, is_private: bool) -> Result<()> {
    let (settings, has) = (options.settings(), |option| options.given.contains(&option));
    let leave_out = "leave that option out";
    let all = [
        (is_private, "`cryptfs run`", NEEDS_ORDINARY_VOLUME),
        (scope == Scope::Session, "--scope session", NEEDS_ORDINARY_VOLUME),
        (has(MountOption::AllowGranted), "-o allow_granted", NEEDS_ORDINARY_VOLUME),
        (
            settings.shared,
            "-o shared",
            "only one machine can use a container at a time; use an ordinary volume",
        ),
        (settings.suid, "-o suid", leave_out),
        (settings.dev, "-o dev", leave_out),
    ];
    match all.into_iter().find(|&(is_asked, ..)| is_asked) {
        Some((_, what, hint)) => Err(unfit(dir, what, hint)),
        None if options.is_strict() => Err(not_strict(dir)),
        None => Ok(()),
    }
}

/// Refuses a `command` that would put files beside the image.
pub fn check_takes_files(location: &Location, command: &str) -> Result<()> {
    if is_container(location) {
        return Err(unfit(location.dir(), command, "mount it, and copy the files into its view"));
    }
    Ok(())
}

pub fn not_strict(dir: &Path) -> Diagnostic {
    unfit(dir, "strict mode", "leave that option out: it refuses holes, and a container's free space is one")
}

pub fn unfit(dir: &Path, what: &str, hint: &str) -> Diagnostic {
    Diagnostic::new(format!("{} is a container, and {what} does not work with one", escape(dir)), hint)
}

/// The warning about conflict copies of the image and other files beside it, if the volume is a container that has any.
pub fn beside_image(dir: &Path, root: &Dir, layout: &VolumeLayout) -> Option<Diagnostic> {
    let found = layout.container.as_ref()?.beside_image(root).ok()?;
    let (what, next) = match found.copies {
        0 if found.others == 0 => return None,
        0 => (format!("{} beside its image", count(found.others, "file")), "move them out".into()),
        copies => (
            format!("{} of its image, with other changes", count(copies, "conflicting version")),
            format!("take what you need from each {} and delete it", IMAGE_NAME.replace('.', ".conflict-*.")),
        ),
    };
    Some(Diagnostic::new(
        format!("the container in {} has {what}, which its view cannot show", escape(dir)),
        format!("close it, mount it with -o image, and {next} (see containers.md in the manual)"),
    ))
}

/// Tells whoever reads a container without a mount why they get one file.
pub fn note_image(console: Console, location: &Location) {
    if is_container(location) {
        console.note(&format!(
            "a container keeps its files inside {IMAGE_NAME}, an ext4 image that debugfs and fuse2fs can read"
        ));
    }
}

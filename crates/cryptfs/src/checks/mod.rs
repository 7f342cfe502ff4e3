//! Reasons to refuse a mount, a new volume or a write, and the warnings that go with them. No check changes anything.

pub mod clear_files;
mod mount_point;
mod privileges;
pub mod storage;
pub mod sync_tools;

use std::path::{Path, PathBuf};

use cryptfs_volume::gocryptfs::CONFIG_NAME;
use cryptfs_volume::{Key, Naming, RootScan};

pub use self::mount_point::{Tolerance, ciphertext, header, is_empty, separate_view, view};
pub use self::privileges::{check_available, check_device, needs_root};
use crate::diagnostic::{Diagnostic, Result};
use crate::os::programs::{self, SearchArea};
use crate::os::{mounts, paths};
use crate::output::escape;

/// Refuses a config that a writable view would show. With plain names a view shows
/// every file but the top `gocryptfs.conf`, and `rm` there could take the key.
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

/// Whether the resolved path `inner` is `outer` or leads through it.
pub fn lies_within(inner: &Path, outer: &Path) -> bool {
    inner.starts_with(outer) || inner.ancestors().any(|folder| paths::is_same(folder, outer))
}

/// Refuses to print a recovery key into a file inside `dir`, since whoever gets that folder would get the key with it.
pub fn output_outside(dir: &Path) -> Result<()> {
    let is_piped_there = || SearchArea::Dir(dir).programs().iter().any(|it| it.writes && it.is_in_pipeline());
    if (1..=2).any(|stream| programs::writes_inside(dir, stream)) || is_piped_there() {
        return Err(Diagnostic::new(
            format!("the output, with the recovery key, goes to a file inside {}", escape(dir)),
            "send it to a file elsewhere",
        ));
    }
    Ok(())
}

/// The warning for a mounted volume in `dir` whose header has got another volume's ID.
pub fn header_replaced(dir: &Path) -> Diagnostic {
    Diagnostic::new(
        format!(
            "the header of {} is another volume's now, so what this view stores may not open again",
            escape(dir)
        ),
        "unless `cryptfs key recover` did that, copy your files out of the view now, \
         or restore the header before you unmount",
    )
}

/// Refuses to write under a key that a rekey has replaced, and that a former member may have.
pub fn check_latest(scan: &RootScan) -> Result<()> {
    refuse_later(scan, scan.headers().lineage().and_then(|own| scan.later_header(own)))
}

/// The same for a check or a repair under `key`, which may find another volume's header in the place of either copy.
pub fn check_latest_key(scan: &RootScan, key: &Key) -> Result<()> {
    refuse_later(scan, key.native().and_then(|key| scan.later_header_than(key)))
}

fn refuse_later(scan: &RootScan, later: Option<PathBuf>) -> Result<()> {
    let Some(later) = later else { return Ok(()) };
    Err(Diagnostic::new(
        format!(
            "the volume in {} has been rekeyed, as {} shows, and this is the key from before",
            escape(scan.location().dir()),
            escape(later.file_name().unwrap_or_default())
        ),
        "let the sync finish, and run `cryptfs key merge` if that is a conflict copy; until then, `export` and `mount -o ro` work",
    ))
}

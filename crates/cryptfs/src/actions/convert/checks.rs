//! Refuses a conversion because of mounts, programs, secrets or header copies. `cryptfs-tools` checks the files themselves.

use std::path::{Path, PathBuf};

use cryptfs_volume::{HeaderCopies, RootScan};

use super::Conversion;
use crate::checks::{lies_within, output_outside};
use crate::diagnostic::{Diagnostic, Result};
use crate::os::programs::SearchArea;
use crate::os::{mounts, paths};
use crate::output::{escape, file_names, some_of};
use crate::secret::NamedSecrets;

impl Conversion<'_> {
    /// A move would take the files of a mount within for the folder's own, and delete them there.
    pub(super) fn check_no_mounts(&self) -> Result<()> {
        let dir = self.location.dir();
        match mounts::all()?.into_iter().find(|mount| mount.point != *dir && mount.point.starts_with(dir)) {
            Some(mount) => Err(Diagnostic::new(
                format!("{} is mounted inside {}", escape(mount.point), escape(dir)),
                "unmount it first",
            )),
            None => Ok(()),
        }
    }

    /// Gives the copies of the header, unless some are conflict copies. A rekey would then give the new key to a slot
    /// that the other side has removed, and not to one that it has added.
    pub(super) fn check_merged(&self) -> Result<HeaderCopies> {
        let copies = RootScan::new(&self.location)?.header_copies()?;
        let conflicts = copies.conflicts();
        if conflicts.is_empty() {
            return Ok(copies);
        }
        Err(Diagnostic::new(
            format!(
                "the header of {} has conflict copies that are not merged: {}",
                escape(self.location.dir()),
                file_names(&conflicts)
            ),
            "run `cryptfs key merge` first, and move any copy that it leaves to another folder",
        ))
    }

    /// Copies of the header would stay among the clear files, and open every backup of the volume.
    pub(super) fn check_no_header_copies(&self) -> Result<()> {
        if self.location.outside_header().is_some() {
            return Ok(());
        }
        let backups = &self.check_merged()?.backups;
        if backups.is_empty() {
            return Ok(());
        }
        Err(Diagnostic::new(
            format!(
                "these copies of the header would stay among the clear files in {}: {}",
                escape(self.location.dir()),
                file_names(backups)
            ),
            "move them to another folder, or delete them if no backup of the volume needs them",
        ))
    }

    /// A program that works in the folder would go on using files that have been deleted.
    pub(super) fn check_unused(&self) -> Result<()> {
        let dir = self.location.dir();
        let mut inside = if self.args.force { Vec::new() } else { SearchArea::Dir(dir).programs() };
        inside.retain(|program| {
            program.name != crate::PROGRAM && (program.holds_files || !program.is_caller())
        });
        if inside.is_empty() {
            return Ok(());
        }
        Err(Diagnostic::new(
            format!("{} is in use by {}", escape(dir), some_of(&inside)),
            "close them or move them out of the folder, or pass --force",
        ))
    }

    /// What opens the new volume must not be locked in it.
    pub(super) fn check_secrets_outside(&self, further: Option<&Path>) -> Result<()> {
        let dir = self.location.dir();
        let inside = |what: &str, path: &Path| {
            let line = format!(
                "{what} {} lies inside {}, and would be encrypted with it",
                escape(path),
                escape(dir)
            );
            Err(Diagnostic::new(line, "keep it outside that folder"))
        };
        let NamedSecrets { passphrase_file, key_file, identity, .. } = &self.args.volume.secrets;
        let files = passphrase_file
            .iter()
            .map(PathBuf::as_path)
            .chain(further)
            .map(|path| ("the passphrase file", path));
        let files = files.chain(key_file.iter().chain(identity).map(|path| ("the key file", path.as_path())));
        for (what, path) in files.chain(self.location.outside_header().map(|path| ("the header", path))) {
            if lies_within(&paths::resolve(path)?, dir) {
                return inside(what, path);
            }
        }
        if SearchArea::Dir(dir).holds_target_of(Path::new("/proc/self/fd/0")) {
            return inside("the passphrase file", Path::new("/dev/stdin"));
        }
        output_outside(dir)
    }
}

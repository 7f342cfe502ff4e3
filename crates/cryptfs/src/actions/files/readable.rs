//! Unlocks a volume, or one stored file, to read it without a mount.

use std::path::{Path, PathBuf};

use cryptfs_tools::convert::MarkerHead;
use cryptfs_tools::read::{VolumeEntry, VolumeReader, unfinished};
use cryptfs_volume::{Format, Key, Location, MoveState, ReadKey, RootScan, lone_file_keys, ways_out};

use crate::container::refusals;
use crate::context::Context;
use crate::crash;
use crate::diagnostic::{Cause, Diagnostic, Result, warn};
use crate::open::{self, Unlocker, VolumeSpec};
use crate::os::paths;
use crate::output::{self, escape};
use crate::secret::{NamedSecrets, SecretReader};
use crate::trust::{Fingerprint, ObservedKey};

/// The readers of a volume or of one stored file.
pub struct ReadableVolume {
    /// The folder that stored paths start from.
    pub dir: PathBuf,
    /// One, or during a move one for each side.
    pub readers: Vec<VolumeReader>,
    /// The key, unless this is one stored file or a move is unfinished.
    key: Option<ReadKey>,
}

impl ReadableVolume {
    /// `spec` may name a volume, one with an unfinished move, or one stored file.
    pub fn open(context: &Context, spec: &VolumeSpec) -> Result<Self> {
        if spec.dir.symlink_metadata().is_ok() && !spec.dir.is_dir() {
            let (reader, dir) = lone_file(context, spec)?;
            return Ok(Self { dir, readers: vec![reader], key: None });
        }
        let location = spec.location()?;
        let Some(head) = MoveState::read(&location)?.head() else {
            let key = Unlocker::new(context, spec)?.unlock()?;
            let scan = RootScan::new(key.location())?;
            refusals::note_image(context.console, key.location());
            crash::warn_if_unmended(&scan, key.key());
            let readers = vec![VolumeReader::open(&scan, key.key())?];
            return Ok(Self { readers, dir: location.dir().into(), key: Some(key) });
        };
        let lead = unlock_during_move(context, &location, &head, &spec.secrets, &spec.accept_key)?;
        let readers = unfinished::readers(&location, &head, &lead)?;
        let hint = format!("both halves are read in turn, so a name may come twice; {}", ways_out(head.kind));
        warn(format!("{} has an unfinished move", escape(location.dir())), hint);
        Ok(Self { readers, dir: location.dir().into(), key: None })
    }

    /// A new scan of the root, with the key. There is none for one stored file, or while a move is unfinished.
    pub fn rescan(&self) -> Option<(RootScan, &Key)> {
        let key = self.key.as_ref()?;
        Some((RootScan::new(key.location()).ok()?, key.key()))
    }

    /// The reader of the whole volume. There is none for one stored file, or while a move is unfinished.
    pub fn sole_reader(&self) -> Option<&VolumeReader> {
        self.key.as_ref().and(self.readers.first())
    }

    /// The entry with a clear path, from each reader that has one. There is at least one.
    pub fn find(&self, path: &Path) -> Result<Vec<(&VolumeReader, VolumeEntry)>> {
        let (mut all, mut failure) = (Vec::new(), None);
        for reader in &self.readers {
            match reader.find(path) {
                Ok(entry) => all.push((reader, entry)),
                Err(error) if matches!(error.cause, Some(Cause::NoSuchPath | Cause::PathBlocked)) => {
                    failure = Some(error)
                }
                Err(error) => return Err(error),
            }
        }
        failure.filter(|_| all.is_empty()).map_or(Ok(all), Err)
    }
}

/// The key in the header of a volume with an unfinished move, if this user trusts it.
pub fn unlock_during_move(
    context: &Context,
    location: &Location,
    head: &MarkerHead,
    secrets: &NamedSecrets,
    accepted: &[Fingerprint],
) -> Result<ReadKey> {
    let (reader, method) = (SecretReader::new(&context.input, secrets), secrets.method());
    let key = reader.try_each(|reader| unfinished::unlock_lead(location, head, method, reader))?;
    let Some(native) = key.key().native() else { return Ok(key) };
    let scan = RootScan::new(key.location())?;
    let observed = ObservedKey::new(key.location(), scan.headers(), native);
    context.trust.verify(&observed, scan, accepted, method)?;
    Ok(key)
}

fn lone_file(context: &Context, spec: &VolumeSpec) -> Result<(VolumeReader, PathBuf)> {
    let folder = paths::resolve(&Path::new(".").join(spec.dir.parent().unwrap_or(Path::new(""))))?;
    let file = folder.join(spec.dir.file_name().unwrap_or_default());
    let at = |dir: &Path| Location::new(dir, spec.header.clone(), spec.name.clone());
    let has_header = |location: &Location| {
        let copies =
            [location.header_path(), location.spare_path(), location.header_path_in(Format::Gocryptfs)];
        copies.iter().any(|path| location.resolve(path).status().is_ok())
    };
    let location = folder.ancestors().map(at).find(|location| spec.header.is_some() || has_header(location));
    let keys = match location {
        Some(location) if open::peek(&location).is_ok_and(|it| it.format() == Format::Gocryptfs) => {
            vec![Unlocker::at(context, spec, &location)?.unlock_for_check()?.key().clone()]
        }
        None if !spec.secrets.recovery_key => {
            return Err(Diagnostic::new(
                format!("{} is no folder, and no folder above it has a header", escape(&file)),
                "for one stored file, name its volume's header with --header, or pass --recovery-key",
            ));
        }
        _ => {
            let header =
                location.filter(|_| !spec.secrets.recovery_key).map_or(file.clone(), |it| it.header_path());
            let reader = SecretReader::new(&context.input, &spec.secrets);
            let location = Location::new(&folder, Some(header), None);
            reader.try_each(|reader| lone_file_keys(&location, spec.secrets.method(), reader))?
        }
    };
    let (reader, age) = VolumeReader::of_file(&file, &keys)?;
    if age > 0 {
        output::tell("note", "the file is under a retired key, which former members have too");
    }
    if reader.find(Path::new(""))?.paths.clear.is_none() {
        warn(
            format!("the name of {} does not decrypt", escape(&file)),
            "it was renamed or damaged, or is a long one that needs its .name file beside it",
        );
    }
    Ok((reader, folder))
}

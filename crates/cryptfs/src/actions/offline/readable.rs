//! Unlocks a volume, or one stored file, to read it without a mount.

use std::path::{Path, PathBuf};

use cryptfs_tools::convert::{self as moving, Head, Kind, Phase};
use cryptfs_tools::copy::{self as offline, Found, Reader};
use cryptfs_volume::{
    Format, Key, Location, LockedVolume, MoveState, ReadKey, RootScan, unlock_header_alone,
};

use crate::context::Context;
use crate::crash;
use crate::diagnostic::{Diagnostic, Result, WRONG_KEY};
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
    pub readers: Vec<Reader>,
    /// The key, unless this is one stored file or a move is unfinished.
    key: Option<ReadKey>,
}

impl ReadableVolume {
    /// `spec` may name a volume, one with an unfinished move, or one stored file.
    pub fn open(context: &Context, spec: &VolumeSpec) -> Result<Self> {
        if spec.dir.symlink_metadata().is_ok() && !spec.dir.is_dir() {
            return lone_file(context, spec).map(|(reader, dir)| Self {
                dir,
                readers: vec![reader],
                key: None,
            });
        }
        let location = spec.location()?;
        let Some(head) = MoveState::read(&location)?.head() else {
            let key = Unlocker::new(context, spec)?.unlock()?;
            let scan = RootScan::new(key.location())?;
            crash::warn_if_unmended(&scan, key.key());
            let readers = vec![Reader::open(&scan, key.key())?];
            return Ok(Self { readers, dir: location.dir().into(), key: Some(key) });
        };
        let lead = unlock_midway(context, &location, &head, &spec.secrets, &spec.accept_key)?;
        // Until the new header is sure to be there, no file has moved.
        let has_only_old_key = head.phase == Phase::Begun && lead.key().fingerprint() == head.other;
        let other = if has_only_old_key { None } else { moving::other_key(&location, &head, &lead)? };
        let hint = "both halves are read in turn, so a name may come twice";
        Diagnostic::new(format!("{} has an unfinished move", escape(location.dir())), hint).warn();
        let keys = Vec::from_iter(other.iter().chain([&lead]).map(|key| key.key().clone()));
        Ok(Self {
            readers: moving::readers(&location, head.kind, &keys)?,
            dir: location.dir().into(),
            key: None,
        })
    }

    /// A new scan of the root, with the key. There is none for one stored file, or while a move is unfinished.
    pub fn rescan(&self) -> Option<(RootScan, &Key)> {
        let key = self.key.as_ref()?;
        Some((RootScan::new(key.location()).ok()?, key.key()))
    }

    /// The entry with a clear path, from each reader that has one. There is at least one.
    pub fn find(&self, path: &Path) -> Result<Vec<(&Reader, Found)>, offline::Error> {
        let (mut all, mut failure) = (Vec::new(), None);
        for reader in &self.readers {
            match reader.find(path) {
                Ok(found) => all.push((reader, found)),
                Err(error @ offline::Error::Refused { .. }) => failure = Some(error),
                Err(error) => return Err(error),
            }
        }
        failure.filter(|_| all.is_empty()).map_or(Ok(all), Err)
    }
}

/// The key in the header of a volume with an unfinished move. The marker proves it, since the stored names
/// may all be of the other side.
pub fn unlock_midway(
    context: &Context,
    location: &Location,
    head: &Head,
    secrets: &NamedSecrets,
    accepted: &[Fingerprint],
) -> Result<ReadKey> {
    let (reader, method) = (SecretReader::new(&context.input, secrets), secrets.method());
    if head.from_gocryptfs && head.kind == Kind::Decrypt {
        let volume = LockedVolume::open_during_move(&RootScan::new(location)?, method)?;
        return Ok(volume.unlock_for_check(&reader)?.0);
    }
    let location = moving::target_location(location, head.kind);
    let (key, _) = unlock_header_alone(&location, method, &reader)?;
    let fingerprint = key.key().fingerprint();
    let is_ours = fingerprint == head.lead || (fingerprint == head.other && head.phase == Phase::Begun);
    if secrets.recovery_key && !is_ours {
        let line =
            format!("this is not the recovery key for the unfinished move in {}", escape(location.dir()));
        return Err(Diagnostic::new(line, "give the one that was shown last").with_code(WRONG_KEY));
    }
    let scan = RootScan::new(&location)?;
    context.trust.verify(
        &ObservedKey::new(&location, scan.headers(), key.native()?),
        scan,
        accepted,
        method,
    )?;
    Ok(key)
}

fn lone_file(context: &Context, spec: &VolumeSpec) -> Result<(Reader, PathBuf)> {
    let folder = paths::resolve(&Path::new(".").join(spec.dir.parent().unwrap_or(Path::new(""))))?;
    let file = folder.join(spec.dir.file_name().unwrap_or_default());
    let at = |dir: &Path| Location::new(dir, spec.header.clone(), spec.name.clone());
    let has_header = |place: &Location| {
        let copies = [place.header_path(), place.spare_path(), place.header_path_in(Format::Gocryptfs)];
        copies.iter().any(|path| path.exists())
    };
    let place = folder.ancestors().map(at).find(|place| spec.header.is_some() || has_header(place));
    let keys = match place {
        Some(place) if open::peek(&place).is_ok_and(|it| it.format() == Format::Gocryptfs) => {
            vec![Unlocker::at(context, spec, &place)?.unlock_for_check()?.key().clone()]
        }
        None if !spec.secrets.recovery_key => {
            return Err(Diagnostic::new(
                format!("{} is no folder, and no folder above it has a header", escape(&file)),
                "for one stored file, name its volume's header with --header, or pass --recovery-key",
            ));
        }
        _ => {
            let header =
                place.filter(|_| !spec.secrets.recovery_key).map_or(file.clone(), |it| it.header_path());
            let reader = SecretReader::new(&context.input, &spec.secrets);
            let location = Location::new(&folder, Some(header), None);
            let (key, retired) = unlock_header_alone(&location, spec.secrets.method(), &reader)?;
            [key.key().clone()].into_iter().chain(retired.into_iter().map(Key::Native)).collect()
        }
    };
    for (age, key) in keys.iter().enumerate() {
        let reader = Reader::of_file(&file, key)?;
        if !reader.opens_lone_file()? {
            continue;
        }
        if age > 0 {
            output::tell("note", "the file is under a retired key, which former members have too");
        }
        if reader.find(Path::new(""))?.paths.clear.is_none() {
            Diagnostic::new(
                format!("the name of {} does not decrypt", escape(&file)),
                "it was renamed or damaged, or is a long one that needs its .name file beside it",
            )
            .warn();
        }
        return Ok((reader, folder));
    }
    let line = format!("this key opens neither the name nor the contents of {}", escape(&file));
    Err(Diagnostic::new(line, "give the header or recovery key of the volume that it is from")
        .with_code(WRONG_KEY))
}

//! Gets hold of a volume, or of one stored file, to read it without a mount.

use std::path::{Path, PathBuf};

use cryptfs_tools::convert::{self as moving, Head, Kind, Phase};
use cryptfs_tools::copy::{self as offline, Found, Reader};
use cryptfs_volume::{Format, Key, Location, Locked};

use crate::advice::{Report, WRONG_KEY};
use crate::args::{SecretArgs, VolumeArgs};
use crate::error::{Result, failure};
use crate::open::{self, Opened, Opening};
use crate::output::{self, escape};
use crate::secret::Asking;
use crate::system::paths;
use crate::trust::{self, Fingerprint, Sighting};

/// What there is to read.
pub struct Readable {
    /// The folder that stored paths start from.
    pub dir: PathBuf,
    /// One, or during a move one for each side.
    pub readers: Vec<Reader>,
    /// The volume and its key, unless this is one stored file or a move is unfinished.
    pub volume: Option<(Location, Key)>,
}

impl Readable {
    /// `args` may name a volume, one with an unfinished move, or one stored file.
    pub fn open(args: &VolumeArgs) -> Result<Self> {
        if args.dir.symlink_metadata().is_ok() && !args.dir.is_dir() {
            return lone_file(args).map(|(reader, dir)| Self { dir, readers: vec![reader], volume: None });
        }
        let location = args.location()?;
        let Some(head) = moving::unfinished(&location)? else {
            let Opened { location, key, .. } = open::open(args)?;
            crate::crash::warn_if_unmended(&location.dir, &key);
            let readers = vec![Reader::open(&location, &key)?];
            return Ok(Self { readers, dir: location.dir.clone(), volume: Some((location, key)) });
        };
        let lead = unlock_midway(&location, &head, &args.secrets, &args.accept_key)?;
        // Until the new header is sure to be there, no file has moved.
        let has_only_old_key = head.phase == Phase::Begun && lead.fingerprint() == head.other;
        let other = if has_only_old_key { None } else { moving::other_key(&location, &head, &lead)? };
        let hint = "both halves are read in turn, so a name may come twice";
        output::warn(&format!("{} has an unfinished move", escape(&location.dir)), hint);
        let keys = Vec::from_iter(other.into_iter().chain([lead]));
        Ok(Self { readers: moving::readers(&location, head.kind, &keys)?, dir: location.dir, volume: None })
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
    location: &Location,
    head: &Head,
    secrets: &SecretArgs,
    accepted: &[Fingerprint],
) -> Result<Key> {
    if head.from_gocryptfs && head.kind == Kind::Decrypt {
        return Locked::open_midway(location, secrets.recovery_key)?.unlock_for_check(&Asking::new(secrets));
    }
    let location = moving::target_location(location, head.kind);
    let key = open::keys_without_folder(&location.header_path(), secrets)?.remove(0);
    let fingerprint = key.master.fingerprint();
    let is_ours = fingerprint == head.lead || (fingerprint == head.other && head.phase == Phase::Begun);
    if secrets.recovery_key && !is_ours {
        let line =
            format!("this is not the recovery key for the unfinished move in {}", escape(&location.dir));
        return Err(Report::new(line, "give the one that was shown last", WRONG_KEY).into());
    }
    trust::admit(Sighting::at(&location, &key), accepted, secrets.recovery_key)?;
    Ok(Key::Native(key))
}

fn lone_file(args: &VolumeArgs) -> Result<(Reader, PathBuf)> {
    let folder = paths::resolve(&Path::new(".").join(args.dir.parent().unwrap_or(Path::new(""))))?;
    let file = folder.join(args.dir.file_name().unwrap_or_default());
    let at = |dir: &Path| Location { dir: dir.into(), header: args.header.clone(), name: args.name.clone() };
    let has_header = |place: &Location| {
        let copies = [place.header_path(), place.spare_path(), place.header_path_in(Format::Gocryptfs)];
        copies.iter().any(|path| path.exists())
    };
    let place = folder.ancestors().map(at).find(|place| args.header.is_some() || has_header(place));
    let keys = match place {
        Some(place) if Locked::open(&place, false).is_ok_and(|it| it.format() == Format::Gocryptfs) => {
            vec![Opening::at(args, &place)?.unlock_for_check()?.key]
        }
        None if !args.secrets.recovery_key => {
            return Err(failure(
                format!("{} is no folder, and no folder above it has a header", escape(&file)),
                "for one stored file, name its volume's header with --header, or pass --recovery-key",
            ));
        }
        _ => {
            let header =
                place.filter(|_| !args.secrets.recovery_key).map_or(file.clone(), |it| it.header_path());
            open::keys_without_folder(&header, &args.secrets)?.into_iter().map(Key::Native).collect()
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
            output::warn(
                &format!("the name of {} does not decrypt", escape(&file)),
                "it was renamed or damaged, or is a long one that needs its .name file beside it",
            );
        }
        return Ok((reader, folder));
    }
    let line = format!("this key opens neither the name nor the contents of {}", escape(&file));
    Err(Report::new(line, "give the header or recovery key of the volume that it is from", WRONG_KEY).into())
}

//! Unlocks the volume that a command names, and refuses a key that this user has reason to distrust.

use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use clap::Args;
use cryptfs_volume::{
    Format, HeaderCopies, KeyName, Location, LockedVolume, NameMatch, ReadKey, RootScan, SpareInUse,
    UnlockMethod,
};

use crate::context::Context;
use crate::diagnostic::{Cause, Diagnostic, IoResultExt, Result, warn};
use crate::os::{mounts, paths};
use crate::output::{escape, file_names};
use crate::secret::{NamedSecrets, SecretReader};
use crate::trust::{Fingerprint, ObservedKey};
use crate::values;

/// What to do with another volume's header that is named like a conflict copy.
pub const OTHER_HEADER: &str = "keep it, since that volume's files need it: move it and its spare to another folder \
    and use --header, or, among those files, rename them to cryptfs.NAME.toml and cryptfs.NAME.toml.spare and use --name";

/// Which volume an action is for, and where its secret comes from. `dir` is as the user typed it.
#[derive(Default, Args)]
pub struct VolumeSpec {
    /// The folder that holds the encrypted files, or the volume's name
    pub dir: PathBuf,
    #[command(flatten)]
    pub secrets: NamedSecrets,
    /// Keep the volume's header (gocryptfs: its config) in FILE, not in DIR
    #[arg(long, value_name = "FILE")]
    pub header: Option<PathBuf>,
    /// Use the further key NAME in DIR, which has files of its own
    #[arg(long, value_parser = values::key_name, conflicts_with = "header")]
    pub name: Option<KeyName>,
    /// Trust the master key or slot with this fingerprint, though it is new to you or old
    #[arg(long, value_name = "FINGERPRINT", value_parser = values::fingerprint)]
    pub accept_key: Vec<Fingerprint>,
}

impl VolumeSpec {
    /// The volume, by its resolved path. Refuses a header that is spelt as a folder, which could never be written.
    pub fn location(&self) -> Result<Location> {
        let names_file = |path: &Path| {
            path.file_name().is_some_and(|name| path.as_os_str().as_bytes().ends_with(name.as_bytes()))
        };
        if let Some(header) = self.header.as_deref().filter(|path| !names_file(path)) {
            let line = format!("cannot use {} as the header: it names a folder", escape(header));
            return Err(Diagnostic::new(line, "give --header the path of a file"));
        }
        Ok(Location::new(paths::resolve(&self.dir)?, self.header.clone(), self.name.clone()))
    }
}

impl From<Location> for VolumeSpec {
    fn from(location: Location) -> Self {
        let (header, name) = (location.outside_header().map(Into::into), location.name().cloned());
        Self { dir: location.dir().into(), header, name, ..Self::default() }
    }
}

/// A volume whose secret has yet to be asked for. A command can make checks of its own before it unlocks.
pub struct Unlocker<'a> {
    pub context: &'a Context,
    pub spec: &'a VolumeSpec,
    pub volume: LockedVolume,
}

impl<'a> Unlocker<'a> {
    /// Makes every check that needs no secret. Refuses a view, and a folder that its view covers.
    pub fn new(context: &'a Context, spec: &'a VolumeSpec) -> Result<Self> {
        let location = spec.location()?;
        check_not_covered(&location)?;
        Self::at(context, spec, &location)
    }

    /// For a caller that has dealt with views itself.
    pub fn at(context: &'a Context, spec: &'a VolumeSpec, location: &Location) -> Result<Self> {
        let scan = RootScan::new(location)?;
        let volume = LockedVolume::open(&scan, spec.secrets.method())?;
        if volume.format() == Format::Native {
            // These warnings come before the prompt, since the user's slot may be in one of the copies.
            warn_of_header_copies(spec, location, &scan.header_copies().unwrap_or_default());
        }
        Ok(Self { context, spec, volume })
    }

    pub fn location(&self) -> &Location {
        self.volume.location()
    }

    /// Asks for the secret, and refuses a key that this user has reason to distrust.
    pub fn unlock(&self) -> Result<ReadKey> {
        self.volume.check_usable()?;
        let (key, scan) = self.reader().try_each(|reader| self.volume.unlock(reader))?;
        self.check_trusted(&key, scan)?;
        warn_of_spare(self.volume.header().and_then(|header| header.spare_in_use.as_ref()));
        Ok(key)
    }

    /// Like [`unlock`](Self::unlock), but puts up with the damage that a check is to report.
    pub fn unlock_for_check(&self) -> Result<ReadKey> {
        let (key, scan) = self.reader().try_each(|reader| self.volume.unlock_for_check(reader))?;
        let Some(native) = key.key().native() else { return Ok(key) };
        if scan.headers().slots_differ(native) {
            let header = escape(self.location().header_path());
            warn(
                format!("{header} and its spare have different slots, so one of them is an old copy"),
                "compare them with `cryptfs key list --header FILE`, and copy the right one over the other",
            );
        }
        // The check will report a lone key that opens nothing, and fail. Such a key mends nothing, and is not recorded.
        if !scan.other_keys()?.is_empty() || scan.name_match(native)? != NameMatch::OpensNone {
            self.check_trusted(&key, scan)?;
        }
        Ok(key)
    }

    fn reader(&self) -> SecretReader {
        SecretReader::new(&self.context.input, &self.spec.secrets)
    }

    /// A gocryptfs key needs no such check, since forging its config takes the passphrase.
    fn check_trusted(&self, key: &ReadKey, scan: RootScan) -> Result<()> {
        let (Some(native), location, trust) = (key.key().native(), key.location(), &self.context.trust)
        else {
            return Ok(());
        };
        // A recovery key may have turned out to be that of another header in the folder.
        let scan = if location.name() == scan.location().name() { scan } else { RootScan::new(location)? };
        let known_as =
            trust.known_location(&self.spec.location()?.with_name(location.name().cloned()), &self.spec.dir);
        let observed = ObservedKey::new(location, scan.headers(), native).known_as(known_as);
        trust.verify(&observed, scan, &self.spec.accept_key, self.spec.secrets.method())
    }
}

/// Reads the header at `location` for a question that needs no key, and warns of nothing.
pub fn peek(location: &Location) -> Result<LockedVolume> {
    LockedVolume::open(&RootScan::new(location)?, UnlockMethod::Slots)
}

/// Opens the lower folder with a descriptor that can hold a claim. Also gives `location` with that very folder held open.
pub fn open_for_locking(location: &Location) -> Result<(OwnedFd, Location)> {
    let root = location.resolve(location.dir()).open_dir();
    root.and_then(|root| Ok((root.open_for_reading()?, location.with_root(&root))))
        .or_cannot("open", location.dir())
}

/// Refuses a view, and a folder that its view covers.
pub fn check_not_covered(location: &Location) -> Result<()> {
    if mounts::is_covered(location.dir())? {
        return Err(covered(location.dir()));
    }
    check_no_view(location.dir())
}

/// Whether a volume is stored in the view `dir`. An outside header could be any folder's, so only the contents decide.
pub fn holds_volume(dir: &Path) -> bool {
    match peek(&Location::of(dir)) {
        Err(Diagnostic { cause: Some(Cause::NoVolume(keys)), .. }) => !keys.is_empty(),
        Err(Diagnostic { cause: Some(Cause::Io(..)), .. }) => false,
        _ => true,
    }
}

/// Refuses a view, unless another volume is stored in it.
pub fn check_no_view(dir: &Path) -> Result<()> {
    match mounts::view_at(dir)?.filter(|view| !view.is_view_of(dir) && !holds_volume(dir)) {
        Some(view) => Err(Diagnostic::new(
            format!("{} is a view, and its encrypted folder is {}", escape(view.point), escape(view.source)),
            "name the encrypted folder",
        )),
        None => Ok(()),
    }
}

/// The stored files in `dir` are needed, and the volume's own view covers them.
pub fn covered(dir: &Path) -> Diagnostic {
    Diagnostic::new(
        format!("{} is covered by its own view, which hides the encrypted files", escape(dir)),
        "run `cryptfs unmount` on the view first",
    )
}

/// Warns if the spare has had to stand in for the header.
pub fn warn_of_spare(in_use: Option<&SpareInUse>) {
    if let Some(SpareInUse { header, fault, spare }) = in_use {
        warn(
            format!("using the spare {}, not the header {}: {fault}", escape(spare), escape(header)),
            "unmount, then run `cryptfs check --repair`, so that there are two again",
        );
    }
}

/// Warns of these headers of other volumes, if there are any.
pub fn warn_of_other_headers(paths: &[PathBuf]) {
    if !paths.is_empty() {
        warn(
            format!("another volume's header is named like a conflict copy: {}", file_names(paths)),
            OTHER_HEADER,
        );
    }
}

fn warn_of_header_copies(spec: &VolumeSpec, location: &Location, copies: &HeaderCopies) {
    warn_of_other_headers(&copies.foreign);
    let conflicts = copies.conflicts();
    if !conflicts.is_empty() {
        let (header, names) = (escape(location.with_dir(&spec.dir).header_path()), file_names(&conflicts));
        warn(
            format!("the header {header} has conflict copies, whose slots may differ: {names}"),
            "run `cryptfs key merge`; until then, a slot that only a copy has opens with --header \
             and that copy's path",
        );
    }
}

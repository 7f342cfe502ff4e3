//! The layer that stores Cryptfs's own format, as `docs/format.md` specifies it.

mod contents;
mod names;
mod other_keys;
mod policy;
mod probe;
mod side_files;

use std::ffi::{OsStr, OsString};
use std::io::Result;
use std::ops::Range;

use cryptfs_format::attribute::{self, AttributeCipher};
use cryptfs_format::intent::Intents;
use cryptfs_format::link::{self, LinkCipher};
use cryptfs_format::name::{self, NameCipher};
use cryptfs_format::page::PageCipher;
use cryptfs_format::size::Stored;
use cryptfs_format::{VolumeKey, random};
use lowerfs::ffi::{OsStrExt, OsStringExt};
use wrapfs::{Layer, LowerFile, LowerFolder, Region, StoredName};

use self::contents::{Contents, FileState, SyncedPages};
use self::names::FolderState;
pub use self::names::NativeNames;
use self::other_keys::OtherKeys;
use self::policy::IntegrityPolicy;
pub use self::policy::IntentLog;
use self::probe::NativeProbe;
use crate::damage;
use crate::probe::{ContentProbe, Ownership, QUICK, THOROUGH};
use crate::resolver::{NameResolver, Resolved};

/// The kernel itself must read the xattrs of other namespaces, so they pass through.
const USER: &[u8] = b"user.";

/// Format 1 under one key.
pub struct Native {
    pages: PageCipher,
    names: NameCipher,
    links: LinkCipher,
    attributes: AttributeCipher,
    synced: SyncedPages,
    other_keys: OtherKeys,
    policy: IntegrityPolicy,
}

impl Native {
    /// The layer for the volume with this key.
    pub fn new(key: &VolumeKey) -> Self {
        Self {
            pages: PageCipher::new(&key.master, key.cipher),
            names: NameCipher::new(&key.master, key.name_limit),
            links: LinkCipher::new(&key.master),
            attributes: AttributeCipher::new(&key.master),
            synced: SyncedPages::default(),
            other_keys: OtherKeys::default(),
            policy: IntegrityPolicy::default(),
        }
    }

    /// Whether to refuse all zero pages and wrong endings in any file, and so to store no holes.
    pub fn strict(mut self, strict: bool) -> Self {
        self.policy.strict = strict;
        self
    }

    /// Lets reads go up to a wrong ending, which [`AnyLayer::check_ending`](crate::AnyLayer::check_ending)
    /// then reports.
    pub fn salvaging(mut self) -> Self {
        self.policy.salvages = true;
        self
    }

    /// Whether the volume's ID is marked. If so, a file that is nothing but zero pages is refused.
    pub fn in_marked_volume(mut self, is_marked: bool) -> Self {
        self.policy.volume_is_marked = is_marked;
        self
    }

    /// Records every change in `log` before it is made.
    pub fn logging(mut self, log: Box<dyn IntentLog>) -> Self {
        self.policy.log = Some(log);
        self
    }

    /// Reads the files that these logs of dead mounts name as if they had been mended.
    pub fn with_dead_logs(mut self, dead_logs: Vec<Intents>) -> Self {
        self.policy.dead_logs = dead_logs;
        self
    }

    /// Fails unless the end marks agree with the clear `size`.
    pub(crate) fn check_ending(&self, file: &FileState, below: &dyn LowerFile, size: u64) -> Result<()> {
        if size == 0 { Ok(()) } else { self.contents(file, below).check_ending(size) }
    }

    /// The names of the folder `below`.
    pub fn names<'a>(&'a self, state: &'a FolderState, below: &'a dyn LowerFolder) -> NativeNames<'a> {
        NativeNames {
            cipher: &self.names,
            probe: self.probe(QUICK),
            other_keys: &self.other_keys,
            state,
            below,
        }
    }

    fn probe(&self, depth: u64) -> NativeProbe<'_> {
        NativeProbe { pages: &self.pages, names: &self.names, links: &self.links, depth }
    }

    fn contents<'a>(&'a self, state: &'a FileState, below: &'a dyn LowerFile) -> Contents<'a> {
        Contents { cipher: &self.pages, synced: &self.synced, policy: &self.policy, state, below }
    }
}

impl NameResolver for Native {
    fn resolve(
        &self,
        folder: &FolderState,
        below: &dyn LowerFolder,
        stored: &StoredName,
    ) -> Result<Resolved> {
        self.names(folder, below).resolve(stored)
    }

    fn side_file(&self, stored: &StoredName) -> Option<StoredName> {
        side_files::side_file(stored).ok()?
    }

    fn holds_own_data(&self, below: &dyn LowerFolder, stored: &StoredName) -> Result<bool> {
        Ok(self.probe(THOROUGH).entry(below, stored)? == Ownership::Ours)
    }

    fn trim_cache(&self, folder: &FolderState) {
        folder.trim();
    }
}

impl Layer for Native {
    type Folder = FolderState;
    type File = FileState;

    fn stored_name(&self, folder: &FolderState, below: &dyn LowerFolder, name: &OsStr) -> Result<StoredName> {
        self.names(folder, below).stored(name.as_bytes())
    }

    fn clear_name(
        &self,
        folder: &FolderState,
        below: &dyn LowerFolder,
        stored: &StoredName,
    ) -> Result<Option<OsString>> {
        Ok(self.resolve(folder, below, stored)?.shown())
    }

    fn changed_outside(
        &self,
        folder: &FolderState,
        below: &dyn LowerFolder,
        stored: &StoredName,
    ) -> Result<Vec<OsString>> {
        Ok(self.names(folder, below).affected_by(stored)?.into_iter().map(OsString::from_vec).collect())
    }

    fn before_create(
        &self,
        folder: &FolderState,
        below: &dyn LowerFolder,
        name: &OsStr,
        stored: &StoredName,
    ) -> Result<()> {
        self.names(folder, below).prepare(name.as_bytes(), stored)
    }

    fn after_remove(
        &self,
        folder: &FolderState,
        below: &dyn LowerFolder,
        stored: &StoredName,
    ) -> Result<Vec<OsString>> {
        Ok(self.names(folder, below).removed(stored)?.into_iter().map(OsString::from_vec).collect())
    }

    fn is_litter(&self, _: &FolderState, below: &dyn LowerFolder, stored: &StoredName) -> Result<bool> {
        Ok(name::goes_with_its_folder(stored.as_bytes()) || side_files::is_copy(below, stored)?)
    }

    fn stored_target(&self, target: &[u8]) -> Result<Vec<u8>> {
        Ok(self.links.seal(target, random::public()).into_bytes())
    }

    fn clear_target(&self, stored: &[u8]) -> Result<Vec<u8>> {
        self.links.open(stored).map_err(|_| damage("the link's target does not authenticate"))
    }

    fn clear_target_len(&self, stored_len: u64) -> u64 {
        link::clear_len(stored_len)
    }

    fn stored_attribute_name(&self, name: &[u8]) -> Result<Vec<u8>> {
        let Some(name) = name.strip_prefix(USER) else { return Ok(name.to_vec()) };
        Ok([USER, self.attributes.stored_name(name).as_bytes()].concat())
    }

    fn clear_attribute_name(
        &self,
        stored: &[u8],
        value: &dyn Fn() -> Result<Vec<u8>>,
    ) -> Result<Option<Vec<u8>>> {
        let Some(stored) = stored.strip_prefix(USER) else { return Ok(Some(stored.to_vec())) };
        let name = self.attributes.open_name(stored, &value()?).ok();
        if name.is_none() && attribute::looks_stored(stored) && self.other_keys.are_ruled_out() {
            tracing::error!("an attribute is hidden, as its name does not authenticate");
        }
        Ok(name.map(|name| [USER, &name].concat()))
    }

    fn stored_attribute_value(&self, name: &[u8], value: &[u8]) -> Result<Vec<u8>> {
        let Some(name) = name.strip_prefix(USER) else { return Ok(value.to_vec()) };
        Ok(self.attributes.seal(name, value, random::public()))
    }

    fn clear_attribute_value(&self, name: &[u8], stored: &[u8]) -> Result<Vec<u8>> {
        let Some(name) = name.strip_prefix(USER) else { return Ok(stored.to_vec()) };
        self.attributes.open_value(name, stored).map_err(|_| damage("an attribute does not authenticate"))
    }

    /// A file too short for a page keeps its size, so that reading it fails rather than ends.
    fn clear_size(&self, stored_size: u64) -> u64 {
        Stored(stored_size).clear_size().unwrap_or(stored_size)
    }

    fn read(&self, file: &FileState, below: &dyn LowerFile, buffer: &mut [u8], offset: u64) -> Result<usize> {
        self.contents(file, below).read(buffer, offset)
    }

    fn write(&self, file: &FileState, below: &dyn LowerFile, data: &[u8], offset: u64) -> Result<()> {
        self.contents(file, below).write(data, offset)
    }

    fn writes_in_parallel(&self) -> bool {
        true
    }

    fn set_size(&self, file: &FileState, below: &dyn LowerFile, size: u64) -> Result<()> {
        self.contents(file, below).set_size(size)
    }

    fn reserve(&self, file: &FileState, below: &dyn LowerFile, range: Range<u64>) -> Result<()> {
        self.contents(file, below).reserve(range)
    }

    fn punch_hole(&self, file: &FileState, below: &dyn LowerFile, range: Range<u64>) -> Result<()> {
        self.contents(file, below).punch_hole(range)
    }

    fn find_region(
        &self,
        file: &FileState,
        below: &dyn LowerFile,
        region: Region,
        offset: u64,
    ) -> Result<Option<u64>> {
        self.contents(file, below).find_region(region, offset)
    }

    fn sync(&self, file: &FileState, below: &dyn LowerFile, data_only: bool) -> Result<()> {
        self.contents(file, below).sync(data_only)
    }
}

//! Two layers as one.

mod file;
mod folder;

use std::ffi::{OsStr, OsString};
use std::io::Result;
use std::ops::Range;

use self::file::MiddleFile;
use self::folder::MiddleFolder;
use crate::{Layer, LowerFile, LowerFolder, Region, StoredName};

/// One layer over another, in one process and one mount. A stack is a layer, so stacks nest.
///
/// What `top` stores, side files included, is clear text to `bottom`. Two mounts, one over the
/// other, can read and write the same lower folder. What `top` promises about crashes holds only as
/// far as `bottom` keeps its writes whole and in order.
///
/// ```no_run
/// # struct Null;
/// # impl wrapfs::Layer for Null { type Folder = (); type File = (); }
/// # let (top, bottom) = (Null, Null);
/// wrapfs::run(std::env::args_os(), |_lower| Ok(wrapfs::Stack::new(top, bottom)));
/// ```
///
/// `bottom` may store a side file of `top` in up to twice its size and 64 KiB. Past that, writing
/// it fails with `EFBIG`.
#[derive(Clone, Debug)]
pub struct Stack<Top, Bottom> {
    top: Top,
    bottom: Bottom,
}

/// What the two layers remember. Other crates cannot name it, so it can change.
#[derive(Default)]
pub struct States<Top, Bottom> {
    top: Top,
    bottom: Bottom,
}

impl<Top: Layer, Bottom: Layer> Stack<Top, Bottom> {
    /// Programs see `top`, and the lower folder holds what `bottom` stores.
    pub fn new(top: Top, bottom: Bottom) -> Self {
        Self { top, bottom }
    }

    fn folder<'a>(
        &'a self,
        state: &'a <Self as Layer>::Folder,
        below: &'a dyn LowerFolder,
    ) -> MiddleFolder<'a, Bottom> {
        MiddleFolder { layer: &self.bottom, state: &state.bottom, below }
    }

    fn file<'a>(&'a self, state: &'a <Self as Layer>::File, below: &'a dyn LowerFile) -> impl LowerFile {
        MiddleFile { layer: &self.bottom, state: &state.bottom, below }
    }

    /// Tells `top` that these names of `bottom` have changed, and returns its own that have.
    fn pass_up(
        &self,
        top: &Top::Folder,
        middle: &dyn LowerFolder,
        names: Vec<OsString>,
    ) -> Result<Vec<OsString>> {
        let mut clear = Vec::new();
        for name in names.into_iter().filter_map(folder::as_stored) {
            clear.extend(self.top.changed_outside(top, middle, &name)?);
        }
        Ok(clear)
    }
}

impl<Top: Layer, Bottom: Layer> Layer for Stack<Top, Bottom> {
    type Folder = States<Top::Folder, Bottom::Folder>;
    type File = States<Top::File, Bottom::File>;

    fn stored_name(&self, state: &Self::Folder, below: &dyn LowerFolder, name: &OsStr) -> Result<StoredName> {
        let middle = self.folder(state, below);
        middle.stored_name(&self.top.stored_name(&state.top, &middle, name)?)
    }

    fn clear_name(
        &self,
        state: &Self::Folder,
        below: &dyn LowerFolder,
        stored: &StoredName,
    ) -> Result<Option<OsString>> {
        let middle = self.folder(state, below);
        middle.name_of(stored)?.map_or(Ok(None), |name| self.top.clear_name(&state.top, &middle, &name))
    }

    fn changed_outside(
        &self,
        state: &Self::Folder,
        below: &dyn LowerFolder,
        stored: &StoredName,
    ) -> Result<Vec<OsString>> {
        self.pass_up(
            &state.top,
            &self.folder(state, below),
            self.bottom.changed_outside(&state.bottom, below, stored)?,
        )
    }

    fn before_create(
        &self,
        state: &Self::Folder,
        below: &dyn LowerFolder,
        name: &OsStr,
        stored: &StoredName,
    ) -> Result<()> {
        let middle = self.folder(state, below);
        let middle_name = self.top.stored_name(&state.top, &middle, name)?;
        // In this order, `after_remove` can find the middle name whichever of them fails.
        self.bottom.before_create(&state.bottom, below, middle_name.as_os_str(), stored)?;
        self.top.before_create(&state.top, &middle, name, &middle_name)
    }

    fn after_remove(
        &self,
        state: &Self::Folder,
        below: &dyn LowerFolder,
        stored: &StoredName,
    ) -> Result<Vec<OsString>> {
        let middle = self.folder(state, below);
        // This may need the side file that is about to go.
        let middle_name = middle.name_of(stored);
        let mut names =
            self.pass_up(&state.top, &middle, self.bottom.after_remove(&state.bottom, below, stored)?)?;
        if let Some(name) = middle_name? {
            names.extend(self.top.after_remove(&state.top, &middle, &name)?);
        }
        Ok(names)
    }

    fn furnish_folder(&self, state: &Self::Folder, below: &dyn LowerFolder) -> Result<()> {
        self.bottom.furnish_folder(&state.bottom, below)?;
        self.top.furnish_folder(&state.top, &self.folder(state, below))
    }

    fn is_litter(&self, state: &Self::Folder, below: &dyn LowerFolder, stored: &StoredName) -> Result<bool> {
        if self.bottom.is_litter(&state.bottom, below, stored)? {
            return Ok(true);
        }
        let middle = self.folder(state, below);
        middle.name_of(stored)?.map_or(Ok(false), |name| self.top.is_litter(&state.top, &middle, &name))
    }

    fn stored_target(&self, target: &[u8]) -> Result<Vec<u8>> {
        self.bottom.stored_target(&self.top.stored_target(target)?)
    }

    fn clear_target(&self, stored: &[u8]) -> Result<Vec<u8>> {
        self.top.clear_target(&self.bottom.clear_target(stored)?)
    }

    fn clear_target_len(&self, stored_len: u64) -> u64 {
        self.top.clear_target_len(self.bottom.clear_target_len(stored_len))
    }

    fn stored_attribute_name(&self, name: &[u8]) -> Result<Vec<u8>> {
        self.bottom.stored_attribute_name(&self.top.stored_attribute_name(name)?)
    }

    fn clear_attribute_name(
        &self,
        stored: &[u8],
        value: &dyn Fn() -> Result<Vec<u8>>,
    ) -> Result<Option<Vec<u8>>> {
        let Some(middle) = self.bottom.clear_attribute_name(stored, value)? else { return Ok(None) };
        self.top.clear_attribute_name(&middle, &|| self.bottom.clear_attribute_value(&middle, &value()?))
    }

    fn stored_attribute_value(&self, name: &[u8], value: &[u8]) -> Result<Vec<u8>> {
        let middle = self.top.stored_attribute_name(name)?;
        self.bottom.stored_attribute_value(&middle, &self.top.stored_attribute_value(name, value)?)
    }

    fn clear_attribute_value(&self, name: &[u8], stored: &[u8]) -> Result<Vec<u8>> {
        let middle = self.top.stored_attribute_name(name)?;
        self.top.clear_attribute_value(name, &self.bottom.clear_attribute_value(&middle, stored)?)
    }

    fn clear_size(&self, stored_size: u64) -> u64 {
        self.top.clear_size(self.bottom.clear_size(stored_size))
    }

    fn read(
        &self,
        state: &Self::File,
        below: &dyn LowerFile,
        buffer: &mut [u8],
        offset: u64,
    ) -> Result<usize> {
        self.top.read(&state.top, &self.file(state, below), buffer, offset)
    }

    fn write(&self, state: &Self::File, below: &dyn LowerFile, data: &[u8], offset: u64) -> Result<()> {
        self.top.write(&state.top, &self.file(state, below), data, offset)
    }

    fn writes_in_parallel(&self) -> bool {
        self.top.writes_in_parallel() && self.bottom.writes_in_parallel()
    }

    fn set_size(&self, state: &Self::File, below: &dyn LowerFile, size: u64) -> Result<()> {
        self.top.set_size(&state.top, &self.file(state, below), size)
    }

    fn reserve(&self, state: &Self::File, below: &dyn LowerFile, range: Range<u64>) -> Result<()> {
        self.top.reserve(&state.top, &self.file(state, below), range)
    }

    fn punch_hole(&self, state: &Self::File, below: &dyn LowerFile, range: Range<u64>) -> Result<()> {
        self.top.punch_hole(&state.top, &self.file(state, below), range)
    }

    fn find_region(
        &self,
        state: &Self::File,
        below: &dyn LowerFile,
        region: Region,
        offset: u64,
    ) -> Result<Option<u64>> {
        self.top.find_region(&state.top, &self.file(state, below), region, offset)
    }

    fn sync(&self, state: &Self::File, below: &dyn LowerFile, data_only: bool) -> Result<()> {
        self.top.sync(&state.top, &self.file(state, below), data_only)
    }
}

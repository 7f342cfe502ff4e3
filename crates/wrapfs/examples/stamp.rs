//! Two layers in one mount: one puts a stamp before each file's contents, and one keeps a hidden
//! note in each folder.
//!
//! `cargo run --example stamp -- LOWER VIEW`

use std::ffi::{OsStr, OsString};
use std::io::{Error, ErrorKind, Result};
use std::ops::Range;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::process::ExitCode;
use std::sync::OnceLock;

use wrapfs::{Durability, Layer, LowerFile, LowerFolder, Region, Stack, StoredName};

const STAMP: &[u8; 8] = b"STAMPED\n";
const SHIFT: u64 = STAMP.len() as u64;

struct Stamp;

/// Set once the file is known to begin with the stamp.
type Checked = OnceLock<()>;

fn check(checked: &Checked, below: &dyn LowerFile) -> Result<()> {
    if checked.get().is_none() {
        let mut start = [0; STAMP.len()];
        below.read_at(&mut start, 0)?;
        if start != *STAMP {
            return Err(Error::other("a file has no stamp"));
        }
        checked.get_or_init(|| ());
    }
    Ok(())
}

/// A new file is stored empty, and gets its stamp with its first change.
fn prepare(checked: &Checked, below: &dyn LowerFile) -> Result<()> {
    if below.size()? == 0 { below.write_at(STAMP, 0) } else { check(checked, below) }
}

impl Layer for Stamp {
    type Folder = ();
    type File = Checked;

    fn clear_size(&self, stored_size: u64) -> u64 {
        stored_size.saturating_sub(SHIFT)
    }

    fn read(&self, file: &Checked, below: &dyn LowerFile, buffer: &mut [u8], offset: u64) -> Result<usize> {
        if below.size()? == 0 {
            return Ok(0);
        }
        check(file, below)?;
        below.read_at(buffer, offset + SHIFT)
    }

    fn write(&self, file: &Checked, below: &dyn LowerFile, data: &[u8], offset: u64) -> Result<()> {
        prepare(file, below)?;
        below.write_at(data, offset + SHIFT)
    }

    fn set_size(&self, file: &Checked, below: &dyn LowerFile, size: u64) -> Result<()> {
        prepare(file, below)?;
        below.set_size(size + SHIFT)
    }

    fn reserve(&self, _: &Checked, below: &dyn LowerFile, range: Range<u64>) -> Result<()> {
        below.reserve(range.start + SHIFT..range.end + SHIFT)
    }

    fn punch_hole(&self, _: &Checked, _: &dyn LowerFile, _: Range<u64>) -> Result<()> {
        Err(ErrorKind::Unsupported.into())
    }

    /// Calling the whole file data is always right.
    fn find_region(
        &self,
        _: &Checked,
        below: &dyn LowerFile,
        region: Region,
        offset: u64,
    ) -> Result<Option<u64>> {
        let size = self.clear_size(below.size()?);
        Ok((offset < size).then_some(if region == Region::Data { offset } else { size }))
    }
}

const NOTE: &[u8] = b".note";

struct Notes;

impl Layer for Notes {
    type Folder = ();
    type File = ();

    fn furnish_folder(&self, _: &(), below: &dyn LowerFolder) -> Result<()> {
        below.write_side_file(&StoredName::new(NOTE)?, b"Made through the view.\n", Durability::Unsynced)
    }

    fn stored_name(&self, _: &(), _: &dyn LowerFolder, name: &OsStr) -> Result<StoredName> {
        if name.as_bytes() == NOTE {
            return Err(ErrorKind::PermissionDenied.into());
        }
        StoredName::new(name.as_bytes())
    }

    fn clear_name(&self, _: &(), _: &dyn LowerFolder, stored: &StoredName) -> Result<Option<OsString>> {
        Ok((stored.as_bytes() != NOTE).then(|| OsString::from_vec(stored.as_bytes().to_vec())))
    }

    fn is_litter(&self, _: &(), _: &dyn LowerFolder, stored: &StoredName) -> Result<bool> {
        Ok(stored.as_bytes() == NOTE)
    }
}

fn main() -> ExitCode {
    wrapfs::run(std::env::args_os(), |_lower| Ok(Stack::new(Notes, Stamp)))
}

#[test]
fn the_stack_behaves_as_a_plain_folder() {
    wrapfs::testkit::ModelTest::default().run(|_lower| Ok(Stack::new(Notes, Stamp)));
}

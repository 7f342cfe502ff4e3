//! Saves the authentic pages that are not a file's own into a sparse file beside it.

use std::ffi::{OsStr, OsString};
use std::io::{ErrorKind, Result};
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use cryptfs_format::page::{FileId, PAGE_LEN, PAYLOAD, PAYLOAD_LEN, Page, PageLabel};
use cryptfs_format::size::{PageIndex, Stored};
use cryptfs_format::{random, rescue};
use lowerfs::{File, FileType, Status, StoredName};
use rustix::fs::OFlags;

use super::entry::Repairer;
use super::steps::RepairAction;
use crate::check::native::NativeChecker;
use crate::check::scan::{PageScan, PageState, changed, each, read_page};

/// The pages may come from a file that fewer people could read.
const MODE: u32 = 0o600;

impl Repairer<'_, '_> {
    /// `scan` is that of the `original` of the file `name`.
    pub(super) fn move_out(
        &mut self,
        name: &OsStr,
        owner: &Status,
        original: &File,
        scan: &PageScan,
    ) -> Result<()> {
        let Some(first) = scan.pages(PageState::Foreign).next() else { return Ok(()) };
        let source = read_page(original, first)?;
        for clear in rescue::names(name.as_bytes(), "rescued-pages", &source).map(OsString::from_vec) {
            match self.names().entry_named(&clear)? {
                // An earlier repair got this far, though perhaps not as far as syncing the folder.
                Some(entry) if self.holds_foreign_pages(&entry, original, scan).unwrap_or(false) => {
                    self.steps.sync_dir(self.dir)?;
                }
                Some(_) => continue,
                None => self.write_foreign_pages(&clear, owner, original, scan)?,
            }
            let path = self.steps.paths.clear.clone().unwrap_or_default();
            self.steps.report(RepairAction::MovedOut(path.with_file_name(clear)));
            return Ok(());
        }
        Err(ErrorKind::AlreadyExists.into())
    }

    fn holds_foreign_pages(&self, entry: &StoredName, original: &File, scan: &PageScan) -> Result<bool> {
        if self.dir.status_of(entry)?.is_none_or(|status| status.kind != FileType::RegularFile) {
            return Ok(false);
        }
        let file = self.dir.open_file(entry, OFlags::RDONLY)?;
        for index in scan.pages(PageState::Foreign) {
            if open(self.checker, &file, index)?.0[PAYLOAD] != open(self.checker, original, index)?.0[PAYLOAD]
            {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Every page keeps its offset. They get a new ID, since they may be of several files.
    fn write_foreign_pages(
        &mut self,
        clear: &OsStr,
        owner: &Status,
        original: &File,
        scan: &PageScan,
    ) -> Result<()> {
        let (checker, id) = (self.checker, FileId::unmarked());
        let last = scan.pages(PageState::Foreign).last().unwrap_or_default();
        let size = last.clear_start()
            + match open(checker, original, last)?.1.end_mark {
                0 => PAYLOAD_LEN as u64,
                used => used.into(),
            };
        let name = self.steps.temp_name("");
        // This removes the file again, unless it has been renamed.
        let _temp = self.steps.temp_file(self.dir, &name, (owner, MODE), |steps, file| {
            steps.set_size(file, Stored::size_for(size).0)?;
            let mut store = |index: PageIndex, mut page: Page| {
                let label = PageLabel { file: id, end_mark: index.end_mark(size) };
                checker.pages.seal(&mut page, index, label, random::public());
                steps.write(file, &page, index.stored_start().0)
            };
            let mut next = PageIndex::FIRST;
            for index in scan.pages(PageState::Foreign) {
                for gap in each(&(next..index)).take_while(|&gap| checker.strict || gap == PageIndex::FIRST) {
                    store(gap, [0; PAGE_LEN])?;
                }
                store(index, open(checker, original, index)?.0)?;
                next = index + 1;
            }
            Ok(())
        })?;
        self.give_name(&name, self.names().id_for_new_entry()?, clear)
    }
}

/// Reads a page that has been seen to authenticate, whichever file's it is.
fn open(checker: &NativeChecker, file: &File, index: PageIndex) -> Result<(Page, PageLabel)> {
    let mut page = read_page(file, index)?;
    let label = checker.pages.open(&mut page, index).map_err(|_| changed())?;
    Ok((page, label))
}

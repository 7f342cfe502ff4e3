//! Saves the authentic pages that are not a file's own into a sparse file beside it.

use std::ffi::OsStr;
use std::fs::{File, Metadata};
use std::io::{ErrorKind, Result};
use std::os::unix::ffi::OsStrExt;

use cryptfs_format::page::{FileId, Label, PAGE_LEN, PAYLOAD, PAYLOAD_LEN, Page};
use cryptfs_format::size::{PageIndex, Stored};
use cryptfs_format::{random, rescue};
use rustix::fs::OFlags;

use super::Change;
use super::entry::Mender;
use crate::check::native::Judge;
use crate::check::native::contents::Contents;
use crate::check::native::pages::{State, each};
use crate::check::place::Place;
use crate::disk;

/// The pages may come from a file that fewer people could read.
const MODE: u32 = 0o600;

impl Mender<'_, '_> {
    pub(super) fn sibling(
        &mut self,
        place: &Place,
        owner: &Metadata,
        original: &File,
        before: &Contents,
    ) -> Result<()> {
        let foreign = || before.scan.pages(State::Foreign(0));
        let Some(first) = foreign().next() else { return Ok(()) };
        let (judge, dir) = (self.names.judge, self.names.dir);
        let holds_them = |entry: &[u8]| -> Result<bool> {
            let sibling = disk::open_file(dir, entry, OFlags::RDONLY)?;
            for index in foreign() {
                if open(judge, &sibling, index)?.0[PAYLOAD] != open(judge, original, index)?.0[PAYLOAD] {
                    return Ok(false);
                }
            }
            Ok(true)
        };
        let source = disk::read_page(original, first)?;
        for clear in rescue::names(&place.clear, "rescued-pages", &source) {
            match self.names.holder(&clear)? {
                // An earlier repair got this far, though perhaps not as far as syncing the folder.
                Some(entry) if is_file(dir, &entry) && holds_them(&entry).unwrap_or(false) => {
                    self.steps.sync(dir)?
                }
                Some(_) => continue,
                None => self.write_sibling(&clear, owner, original, before)?,
            }
            let path = self.steps.paths.clear.clone().unwrap_or_default();
            self.steps.tell(Change::MovedOut(path.with_file_name(OsStr::from_bytes(&clear))));
            return Ok(());
        }
        Err(ErrorKind::AlreadyExists.into())
    }

    /// Every page keeps its offset. They get a new ID, since they may be of several files.
    fn write_sibling(
        &mut self,
        clear: &[u8],
        owner: &Metadata,
        original: &File,
        before: &Contents,
    ) -> Result<()> {
        let (judge, dir, id) = (self.names.judge, self.names.dir, FileId::unmarked());
        let foreign = || before.scan.pages(State::Foreign(0));
        let last = foreign().last().unwrap_or_default();
        let size = last.clear_start()
            + match open(judge, original, last)?.1.end_mark {
                0 => PAYLOAD_LEN as u64,
                used => used.into(),
            };
        let draft = self.steps.draft_name();
        self.steps.draft(dir, &draft, (owner, MODE), |steps, file| {
            steps.set_len(file, Stored::size_for(size).0)?;
            let mut store = |index: PageIndex, mut page: Page| {
                let label = Label { file: id, end_mark: index.end_mark(size) };
                judge.pages.seal(&mut page, index, label, random::public());
                steps.write(file, &page, index.stored_start().0)
            };
            let mut next = PageIndex::FIRST;
            for index in foreign() {
                for gap in each(&(next..index)).take_while(|&gap| judge.strict || gap == PageIndex::FIRST) {
                    store(gap, [0; PAGE_LEN])?;
                }
                store(index, open(judge, original, index)?.0)?;
                next = index + 1;
            }
            Ok(())
        })?;
        let named = self.give_name(&draft, self.names.ids.for_new_entry(), clear);
        self.steps.or_remove(named, dir, &draft)
    }
}

fn is_file(dir: &File, name: &[u8]) -> bool {
    disk::stat(dir, name).is_ok_and(|stat| disk::kind(&stat).is_file())
}

fn open(judge: &Judge, file: &File, index: PageIndex) -> Result<(Page, Label)> {
    let mut page = disk::read_page(file, index)?;
    let label = judge.pages.open(&mut page, index).map_err(|_| disk::changed())?;
    Ok((page, label))
}

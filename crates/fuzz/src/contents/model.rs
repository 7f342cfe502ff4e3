//! What a stored file holds by the rules of `docs/format.md`, and what each change must make of it.

use std::collections::BTreeMap;
use std::ops::Range;

use cryptfs_format::page::{self, FileId, PAYLOAD, PAYLOAD_LEN, PageCipher};
use cryptfs_format::size::{PageIndex, Stored};
use wrapfs::LowerFile;

use crate::sparse_file::SparseFile;

const ZEROS: &[u8] = &[0; PAYLOAD_LEN];

#[derive(Clone, PartialEq)]
pub struct Model {
    /// `None` if the stored file is shorter than a page.
    pub size: Option<u64>,
    /// Payloads with zeros past the end, or `None` for a damaged page. Pages of zeros are left out.
    pub pages: BTreeMap<PageIndex, Option<Vec<u8>>>,
}

impl Model {
    /// Holds a vote unless `id` is settled.
    pub fn of(file: &SparseFile, cipher: &PageCipher, id: &mut Option<FileId>) -> Self {
        let stored_size = Stored(file.size().unwrap());
        let mut opened = BTreeMap::new();
        for (&index, page) in file.pages.lock().range(..stored_size.page().0) {
            let (index, mut page) = (PageIndex(index), **page);
            if !page::is_hole(&page) {
                let label = cipher.open(&mut page, index).ok();
                opened.insert(index, label.map(|label| (label.file, page[PAYLOAD].to_vec())));
            }
        }
        let votes = opened.iter().filter_map(|(&index, page)| Some((index, page.as_ref()?.0)));
        *id =
            id.filter(|_| stored_size.0 > 0).or_else(|| vote(votes.collect(), stored_size.page().previous()));

        let own = |page: Option<(FileId, _)>| page.filter(|page| Some(page.0) == *id).map(|page| page.1);
        let pages = opened.into_iter().map(|(index, page)| (index, own(page))).collect();
        let mut model = Self { size: stored_size.clear_size(), pages };
        model.tidy();
        model
    }

    /// The clear bytes in `range`, unless one of their pages is damaged.
    pub fn read(&self, range: Range<u64>) -> Option<Vec<u8>> {
        let mut bytes = Vec::new();
        for index in touched(&range) {
            let payload = self.pages.get(&index).map_or(Some(ZEROS), Option::as_deref)?;
            bytes.extend_from_slice(&payload[index.used(range.start)..index.used(range.end)]);
        }
        Some(bytes)
    }

    pub fn write(&mut self, data: &[u8], offset: u64) {
        let (range, mut rest) = (offset..offset + data.len() as u64, data);
        for index in touched(&range) {
            let part = index.used(range.start)..index.used(range.end);
            self.put(index, part.start, rest.split_off(..part.len()).unwrap());
        }
        if !data.is_empty() {
            self.set_size(self.size.unwrap().max(range.end));
        }
    }

    pub fn set_size(&mut self, size: u64) {
        self.size = Some(size);
        self.tidy();
    }

    pub fn punch_hole(&mut self, range: Range<u64>) {
        for index in self.pages.clone().into_keys() {
            let part = index.used(range.start)..index.used(range.end);
            if !part.is_empty() {
                self.put(index, part.start, &ZEROS[part]);
            }
        }
        self.tidy();
    }

    pub fn is_damaged_at(&self, offset: u64) -> bool {
        self.pages.get(&PageIndex::holding(offset)) == Some(&None)
    }

    /// Whether all of `range` reads as zeros. It may be far too long to read.
    pub fn is_blank(&self, range: Range<u64>) -> bool {
        self.pages.iter().all(|(index, page)| {
            let part = index.used(range.start)..index.used(range.end);
            part.is_empty() || page.as_ref().is_some_and(|payload| payload[part.clone()] == ZEROS[part])
        })
    }

    /// Only bytes that replace all of a damaged page mend it.
    fn put(&mut self, index: PageIndex, at: usize, bytes: &[u8]) {
        let page = self.pages.entry(index).or_insert_with(|| Some(ZEROS.into()));
        if at == 0 && bytes.len() >= index.used(self.size.unwrap()) {
            *page = Some(ZEROS.into());
        }
        if let Some(payload) = page {
            payload[at..][..bytes.len()].copy_from_slice(bytes);
        }
    }

    fn tidy(&mut self) {
        let size = self.size.unwrap_or(0);
        self.pages.retain(|index, page| {
            let used = index.used(size);
            page.iter_mut().for_each(|payload| payload[used..].copy_from_slice(&ZEROS[used..]));
            used > 0 && page.as_deref() != Some(ZEROS)
        });
    }
}

fn touched(range: &Range<u64>) -> impl Iterator<Item = PageIndex> + use<> {
    let pages = PageIndex::holding(range.start).0..PageIndex::after(range.end).0;
    if range.is_empty() { 0..0 } else { pages }.map(PageIndex)
}

/// The ID of both the first and the last page. Else the most common, and of those the earliest.
fn vote(votes: Vec<(PageIndex, FileId)>, last: PageIndex) -> Option<FileId> {
    let (earliest, id) = *votes.first()?;
    if earliest == PageIndex::FIRST && votes.contains(&(last, id)) {
        return Some(id);
    }
    let ids = votes.iter().map(|&(_, id)| id);
    ids.clone().rev().max_by_key(|&id| ids.clone().filter(|&other| other == id).count())
}

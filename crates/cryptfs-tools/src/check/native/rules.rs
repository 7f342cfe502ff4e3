//! The native judge's answers to the walk.

use std::fs::File;
use std::io::Result;
use std::ops::Range;
use std::time::{Duration, SystemTime};

use cryptfs_format::name;
use cryptfs_format::size::PageIndex;

use super::Judge;
use super::contents::{Contents, Opening};
use super::extras::DamagedAttribute;
use super::names::{FolderIds, Name, Names};
use super::pages::Scan;
use crate::check::Fault;
use crate::check::place::Place;
use crate::check::rules::{Named, Rules, Scanned, Verdict};
use crate::disk;
use cryptfs_volume::names::{NameKind, is_quarantine};

/// A transfer that has not moved on for this long has been given up.
const ABANDONED: Duration = Duration::from_secs(24 * 60 * 60);

/// Whether a sync tool can be expected to go on with this entry of its own.
fn is_in_use(dir: &File, stored: &[u8]) -> bool {
    let is_old = |seconds| {
        let modified = SystemTime::UNIX_EPOCH + Duration::from_secs(u64::try_from(seconds).unwrap_or(0));
        modified.elapsed().is_ok_and(|age| age > ABANDONED)
    };
    matches!(NameKind::of(&disk::to_name(stored)), NameKind::InTransit | NameKind::Housekeeping)
        && !disk::stat(dir, stored).is_ok_and(|stat| is_old(stat.st_mtime))
}

impl Rules for Judge {
    type Folder = FolderIds;
    type Opening = Opening;
    type Scan = Scan;
    type Contents = Contents;

    fn folder(&self, dir: &File, place: &Place) -> Result<(FolderIds, Option<Fault>)> {
        Ok((self.folder_ids(dir, place)?, None))
    }

    fn name(&self, dir: &File, ids: &FolderIds, stored: &[u8]) -> Result<Named> {
        let in_the_way = !ids.is_root && !name::goes_with_its_folder(stored);
        if ids.is_root && is_quarantine(&disk::to_name(stored)) {
            return Ok(Named::Hidden { passed_over: false, in_the_way });
        }
        Ok(match (Names { judge: self, dir, ids }).judge(stored)? {
            Name::Sound(clear) => Named::Entry { clear, fault: None },
            Name::Damaged(damaged) => Named::Entry { clear: damaged.clear, fault: Some(damaged.fault) },
            Name::Auxiliary => {
                let in_the_way = in_the_way && name::original_of_side_copy(stored).is_none();
                Named::Hidden { passed_over: false, in_the_way }
            }
            Name::Other => {
                Named::Hidden { passed_over: true, in_the_way: in_the_way && !is_in_use(dir, stored) }
            }
        })
    }

    fn is_conflict_copy(&self, clear: &[u8]) -> bool {
        name::looks_like_conflict(clear)
    }

    fn link_fault(&self, dir: &File, stored: &[u8]) -> Result<Option<Fault>> {
        Ok(self.damaged_link(dir, stored)?.map(|link| link.fault()))
    }

    fn attribute_faults(&self, file: &File, place: &Place) -> Result<Vec<Fault>> {
        Ok(self.damaged_attributes(file, place.is_root())?.iter().map(DamagedAttribute::fault).collect())
    }

    fn begin(&self, file: &File) -> Result<(Opening, u64)> {
        self.opening(file).map(|opening| (opening, opening.end().0))
    }

    fn next_data(&self, file: &File, page: u64) -> Option<u64> {
        disk::next_data(file, PageIndex(page)).map(|index| index.0)
    }

    fn scan_part(&self, file: &File, opening: Opening, pages: Range<u64>) -> Result<Scan> {
        self.scan(file, opening.id, PageIndex(pages.start)..PageIndex(pages.end))
    }

    fn end(&self, file: &File, opening: Opening, scan: Scan) -> Result<Verdict<Contents>> {
        let contents = self.conclude(file, opening, scan)?;
        Ok(Verdict {
            stamp: contents.stamp,
            faults: contents.faults(),
            bytes_read: contents.scan.bytes_read(),
            zero_pages: contents.scan.zero_pages,
            allocated_zeros: contents.scan.allocated_zeros,
            contents,
        })
    }
}

//! The header of a native volume, read under its lock so that it can be replaced.

use cryptfs_format::VolumeKey;
use cryptfs_format::header::Header;

use crate::diagnostic::Result;
use crate::header::{HeaderWriter, WriteOrder};
use crate::{Format, Location, RootScan, VolumeHeader, not_native};

/// Other writers wait while this exists, so its owner must not prompt.
pub(super) struct HeaderEdit<'a> {
    /// Made after the lock was taken.
    pub(super) scan: RootScan,
    pub(super) header: VolumeHeader,
    pub(super) writer: HeaderWriter<'a>,
}

impl<'a> HeaderEdit<'a> {
    pub(super) fn begin(location: &'a Location) -> Result<Self> {
        // These errors say what is missing better than that of a lock which cannot be taken.
        let before = RootScan::new(location)?;
        if before.format()? != Format::Native {
            return Err(not_native(location.dir()));
        }
        before.header()?;
        drop(before);
        let (writer, scan) = (HeaderWriter::lock(location)?, RootScan::new(location)?);
        Ok(Self { header: scan.header()?, scan, writer })
    }

    /// Replaces both copies with `new`, which `key` has written.
    pub(super) fn replace(&self, new: &Header, key: &VolumeKey, order: WriteOrder) -> Result<()> {
        self.writer.check_replaceable(new, key)?;
        self.writer.replace(new, self.header.path(), order)
    }
}

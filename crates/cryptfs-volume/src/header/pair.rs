//! A header and its spare, and which of the two counts.

use std::path::{Path, PathBuf};

use cryptfs_format::VolumeKey;
use cryptfs_format::header::{Header, Lineage, SlotInfo};
use cryptfs_format::kdf::OutOfMemory;
use rustix::io::Errno;

use super::{HeaderFile, unusable};
use crate::diagnostic::{Diagnostic, Result, escape};
use crate::{HeaderFault, Location, memory};

/// Both copies of a header, as they were read at one time.
#[derive(Debug)]
pub struct HeaderPair {
    header: HeaderFile,
    spare: HeaderFile,
}

/// The copy that counts: the header, or its spare if the header is missing or damaged. No key has verified it yet.
#[derive(Debug)]
pub struct VolumeHeader {
    path: PathBuf,
    pub(crate) unverified: Header,
    /// Why the spare was read instead of the header, if it was.
    pub spare_in_use: Option<SpareInUse>,
}

/// Says that the spare stands in for the header.
#[derive(Debug)]
pub struct SpareInUse {
    /// The header that is of no use.
    pub header: PathBuf,
    /// What is wrong with it.
    pub fault: HeaderFault,
    /// The spare.
    pub spare: PathBuf,
}

/// What a header says, once a key has verified its MAC.
#[derive(Clone, Debug)]
pub struct VerifiedHeader {
    /// Its volume and generation.
    pub lineage: Lineage,
    /// Its slots.
    pub members: Vec<SlotInfo>,
}

impl HeaderPair {
    /// Reads both files.
    pub fn read(location: &Location) -> Self {
        let read = |path| HeaderFile::read(location, path);
        Self { header: read(location.header_path()), spare: read(location.spare_path()) }
    }

    /// The same as if the header were missing, so that the spare counts.
    pub(crate) fn without_header(self) -> Self {
        Self { header: HeaderFile::of(self.header.path().into(), Err(Errno::NOENT.into())), ..self }
    }

    /// The header, then the spare.
    pub fn files(&self) -> [&HeaderFile; 2] {
        [&self.header, &self.spare]
    }

    /// The copy that counts, or `None` if both are missing.
    pub fn active(&self) -> Result<Option<VolumeHeader>> {
        let active = |file: &HeaderFile, header: &Header, spare_in_use| {
            Ok(Some(VolumeHeader { path: file.path().into(), unverified: header.clone(), spare_in_use }))
        };
        let has_spare = self.spare.header().is_some();
        let fault = match if has_spare { self.header.as_copy() } else { self.header.contents() }? {
            Ok(header) => return active(&self.header, header, None),
            Err(fault) => fault,
        };
        match (fault, self.spare.contents()?) {
            (fault, Ok(spare)) => {
                let used =
                    SpareInUse { header: self.header.path().into(), fault, spare: self.spare.path().into() };
                active(&self.spare, spare, Some(used))
            }
            (HeaderFault::Missing, Err(HeaderFault::Missing)) => Ok(None),
            (HeaderFault::Missing, Err(fault)) => Err(unusable(self.spare.path(), fault)),
            (fault, Err(_)) => Err(unusable(self.header.path(), fault)),
        }
    }

    /// The volume and generation that the copy which counts claims.
    pub fn lineage(&self) -> Option<Lineage> {
        Some(self.active().ok()??.lineage())
    }

    /// From the first copy that was written with `key`.
    pub fn verify(&self, key: &VolumeKey) -> Option<VerifiedHeader> {
        let header = self.header.written_with(key).or_else(|| self.spare.written_with(key))?;
        Some(VerifiedHeader::of(header, key))
    }

    /// Whether both copies were written with `key`, and have different slots.
    pub fn slots_differ(&self, key: &VolumeKey) -> bool {
        let [header, spare] = self.files().map(|file| Some(file.written_with(key)?.slot_infos(Some(key))));
        header.zip(spare).is_some_and(|(header, spare)| header != spare)
    }

    /// Whether either copy is well formed, though perhaps too new or too costly.
    pub(crate) fn is_native(&self) -> bool {
        self.files().iter().any(|file| !matches!(file.contents(), Ok(Err(_))))
    }

    /// The spare, if it is well formed and differs from `header`.
    pub(crate) fn spare_unlike(&self, header: &Header) -> Option<&Header> {
        self.spare.header().filter(|spare| spare.to_text() != header.to_text())
    }
}

impl VolumeHeader {
    /// The file that it was read from.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The volume and generation that it claims.
    pub fn lineage(&self) -> Lineage {
        self.unverified.lineage()
    }

    /// The slots that it claims, without their public keys and fingerprints.
    pub fn claimed_members(&self) -> Vec<SlotInfo> {
        self.unverified.slot_infos(None)
    }

    /// All that it claims.
    pub fn unverified(&self) -> &Header {
        &self.unverified
    }

    /// Fails if it was not written with `key`.
    pub fn verify(&self, key: &VolumeKey) -> Result<VerifiedHeader> {
        Ok(VerifiedHeader::of(self.written_with(key)?, key))
    }

    /// The keys of earlier generations, the latest first. Fails if it was not written with `key`.
    pub fn retired_keys(&self, key: &VolumeKey) -> Result<Vec<VolumeKey>> {
        Ok(self.written_with(key)?.retired_keys(key))
    }

    pub(crate) fn written_with(&self, key: &VolumeKey) -> Result<&Header> {
        let verified = self.unverified.verify(key.master.clone());
        verified.map(|_| &self.unverified).map_err(|_| other_key(&self.path))
    }

    /// Fails if every slot's KDF would run out of memory, so that nobody need type a passphrase to learn it.
    pub(crate) fn check_memory(&self) -> Result<()> {
        let needed = self.unverified.least_memory();
        if memory::has(needed) { Ok(()) } else { Err(OutOfMemory { needed }.into()) }
    }
}

impl VerifiedHeader {
    fn of(header: &Header, key: &VolumeKey) -> Self {
        Self { lineage: header.lineage(), members: header.slot_infos(Some(key)) }
    }
}

pub(crate) fn other_key(path: &Path) -> Diagnostic {
    Diagnostic::new(
        format!("the header {} is of another master key", escape(path)),
        "check --name and --header, and after a rekey use the new recovery key; \
         if that header is wrong, `cryptfs check --repair` restores it from a sound spare; else move both \
         away, and run `cryptfs key recover`",
    )
}

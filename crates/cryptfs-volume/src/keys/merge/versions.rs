//! Reading the versions of a header, and getting the key from one.

use std::path::PathBuf;

use cryptfs_format::header::Header;

use super::HeaderMerge;
use crate::diagnostic::Result;
use crate::header::{CopyOrigin, HeaderVersion, header_busy, unusable};
use crate::unlock::{Credentials, wrong_recovery_key};
use crate::{HeaderFile, Location, MoveState, RootScan, Secrets, UnlockMethod};

/// The header and its spare as far as they are sound, and then their conflict copies.
#[derive(Clone)]
pub struct HeaderVersions {
    pub(super) location: Location,
    pub(super) all: Vec<HeaderVersion>,
    /// How many of the first in `all` are not conflict copies.
    pub(super) own: usize,
}

impl HeaderVersions {
    /// `None` if there is a sound header, and no other version.
    pub fn read(scan: &RootScan) -> Result<Option<Self>> {
        MoveState::check_none(scan.location())?;
        let versions = Self::as_found(scan)?;
        let has_no_copies = versions.all.len() == versions.own;
        if has_no_copies {
            scan.header()?;
        }
        let texts = versions.texts();
        Ok(Some(versions).filter(|_| !has_no_copies || texts.iter().any(|it| it.1 != texts[0].1)))
    }

    pub(super) fn as_found(scan: &RootScan) -> Result<Self> {
        let mut all = Vec::new();
        for file in scan.headers().files() {
            all.extend(file.contents()?.ok().map(|_| HeaderVersion::of(file, CopyOrigin::Person)));
        }
        let own = all.len();
        all.extend(scan.header_copies()?.conflicts);
        Ok(Self { location: scan.given_location().clone(), all, own })
    }

    pub(super) fn texts(&self) -> Vec<(PathBuf, Option<String>)> {
        self.all.iter().map(|it| (it.path.clone(), it.header.as_ref().map(Header::to_text))).collect()
    }

    fn headers(&self) -> impl Iterator<Item = (usize, &Header)> {
        self.all.iter().enumerate().filter_map(|(index, it)| Some((index, it.header.as_ref()?)))
    }

    /// The versions that may give the key: those of the header's volume, in its latest generation.
    fn latest(&self) -> impl Iterator<Item = (usize, &Header)> {
        let own = self.headers().next().filter(|_| self.own > 0).map(|(_, it)| it.lineage().volume_id);
        self.headers().filter(move |(_, header)| {
            let lineage = header.lineage();
            let mut others = self.headers().map(|(_, other)| other.lineage());
            own.is_none_or(|id| id == lineage.volume_id)
                && !others.any(|it| it.volume_id == lineage.volume_id && it.generation > lineage.generation)
        })
    }

    /// Asks for the secret of a slot in any of them, or for the recovery key.
    pub fn unlock<S: Secrets>(self, secrets: &S, method: UnlockMethod) -> Result<HeaderMerge> {
        let subject = self.location.subject();
        let (mut failure, mut opened, mut tried) = (None, None, Vec::new());
        if method == UnlockMethod::RecoveryKey {
            let master = secrets.recovery_key(&subject)?.unverified_key().master.clone();
            opened =
                self.latest().find_map(|(index, it)| Some((index, None, it.verify(master.clone()).ok()?)));
            failure = Some(wrong_recovery_key(self.location.dir()));
        } else {
            let mut credentials = Credentials::new(secrets, &subject)?;
            for (index, header) in self.latest() {
                // Each try runs the KDF, so equal versions are tried once.
                if opened.is_some() || tried.contains(&header.to_text()) {
                    continue;
                }
                tried.push(header.to_text());
                match credentials.open(header, &self.all[index].path)? {
                    Ok((slot, key)) => opened = Some((index, Some(slot), key)),
                    Err(error) => failure = failure.or(Some(error)),
                }
            }
        }
        match (opened, failure) {
            (Some((base, slot, key)), _) => Ok(HeaderMerge::new(self, base, slot, key)),
            (None, Some(error)) => Err(error),
            // None of them could be read. Reading the first again gives the reason.
            (None, None) => {
                let path = self.all[0].path.clone();
                Err(match HeaderFile::read(&self.location, path.clone()).contents()? {
                    Err(fault) => unusable(&path, fault),
                    Ok(_) => header_busy(&path),
                })
            }
        }
    }
}

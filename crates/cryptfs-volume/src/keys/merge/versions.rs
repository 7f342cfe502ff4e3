//! Reading the versions of a header, and getting the key from one.

use std::path::PathBuf;

use cryptfs_format::header::Header;

use super::Merge;
use crate::conflicts::{Maker, Rival, rivals};
use crate::keys::Credentials;
use crate::{Error, Location, Secrets, Volume, header_file};

/// The header and its spare as far as they are sound, and then their conflict copies.
pub struct Versions {
    pub(super) location: Location,
    pub(super) all: Vec<Rival>,
    /// How many are not conflict copies.
    pub(super) own: usize,
}

impl Versions {
    /// `None` if there is a sound header, and no other version.
    pub fn read(location: &Location) -> Result<Option<Self>, Error> {
        crate::marker::check_none(location)?;
        let versions = Self::as_found(location)?;
        let is_alone = versions.all.len() == versions.own;
        if is_alone {
            Volume::open(location)?;
        }
        let texts = versions.texts();
        Ok(Some(versions).filter(|_| !is_alone || texts.iter().any(|it| it.1 != texts[0].1)))
    }

    pub(super) fn as_found(location: &Location) -> Result<Self, Error> {
        let mut all = Vec::new();
        for path in [location.header_path(), location.spare_path()] {
            all.extend(header_file::load(&path)?.ok().map(|header| Rival {
                path,
                header: Some(header),
                maker: Maker::Person,
            }));
        }
        let own = all.len();
        all.extend(rivals(location)?);
        Ok(Self { location: location.clone(), all, own })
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
    pub fn unlock<S: Secrets>(self, secrets: &S, recovery_key: bool) -> Result<Merge, S::Error> {
        let subject = self.location.subject();
        let (mut failure, mut opened, mut tried) = (None, None, Vec::new());
        if recovery_key {
            let master = secrets.recovery_key(&subject)?.unverified_key().master.clone();
            opened =
                self.latest().find_map(|(index, it)| Some((index, None, it.verify(master.clone()).ok()?)));
            failure = Some(Error::WrongRecoveryKey { dir: self.location.dir.clone(), fits: None });
        } else {
            let mut credentials = Credentials::new(secrets, &subject)?;
            for (index, header) in self.latest() {
                // Each try takes seconds.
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
            (Some((base, slot, key)), _) => Ok(Merge::new(self, base, slot, key)),
            (None, Some(error)) => Err(error.into()),
            // None of them can be read, and this says why.
            (None, None) => {
                let path = self.all[0].path.clone();
                Err(match header_file::load(&path)? {
                    Err(fault) => header_file::unusable(path, fault).into(),
                    Ok(_) => Error::HeaderBusy { path }.into(),
                })
            }
        }
    }
}

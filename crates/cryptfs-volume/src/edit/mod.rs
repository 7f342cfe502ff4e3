//! Changing a native volume's header.
//!
//! No path is resolved here, so the folder may be `/proc/self/fd/N`, beneath a view that covers it.

mod copy;
mod lock;

use std::path::Path;

use cryptfs_format::header::Header;
use cryptfs_format::{Passphrase, VolumeKey};

use self::copy::HeaderCopy;
pub use self::lock::HeaderLock;
use crate::keys::Edited;
use crate::{Error, Format, Location, Volume, recognise};

/// Gives the slot that `old` opens to `new`, with the same label and cost. Other slots stay.
///
/// After a crash or an error, either `old` or `new` opens the volume, and the same call finishes the
/// change. So it also succeeds if only `new` opens the volume.
pub fn change_passphrase(
    location: &Location,
    old: &Passphrase,
    new: &Passphrase,
) -> Result<(VolumeKey, Edited), Error> {
    edit(location, |volume| match volume.open_slot(old) {
        Ok((slot, key)) => Ok((volume.header().with_passphrase(&key, slot, new)?, key)),
        Err(Error::WrongPassphrase { .. }) => Ok((volume.header().clone(), volume.unlock(new)?)),
        Err(error) => Err(error),
    })
}

/// Replaces both copies with the header that `change` makes of the present one. `change` also gives
/// the key that it has proven. Others wait meanwhile, so it must not prompt.
pub fn edit(
    location: &Location,
    change: impl FnOnce(&Volume) -> Result<(Header, VolumeKey), Error>,
) -> Result<(VolumeKey, Edited), Error> {
    let editing = Editing::begin(location)?;
    let (header, key) = change(&editing.volume)?;
    editing.check_replaceable(&header, &key)?;
    let edited = Edited::between(editing.volume.header(), &header, &key);
    editing.replace(&header, Order::SpareFirst)?;
    Ok((key, edited))
}

/// Puts `header` in a further file, with the owner and permissions of `model`.
pub fn write_aside(path: &Path, header: &Header, model: &Path) -> Result<(), Error> {
    HeaderCopy::read(path)?.draft(header.to_text().as_bytes(), model)?.place()
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Order {
    /// By the time that the header shows the change, no copy is left without it.
    SpareFirst,
    HeaderFirst,
}

/// A header under its lock.
pub struct Editing {
    volume: Volume,
    copies: Copies,
}

/// The places of a header and its spare under their lock, whatever is in them.
pub struct Copies {
    /// The spare, then the header.
    copies: Vec<HeaderCopy>,
    _lock: HeaderLock,
}

impl Editing {
    pub fn begin(location: &Location) -> Result<Self, Error> {
        if recognise::format(location)? != Format::Native {
            return Err(Error::NotNative { dir: location.dir.clone() });
        }
        // Says what is missing better than a lock that cannot be had.
        Volume::open(location)?;
        let copies = Copies::lock(location)?;
        Ok(Self { volume: Volume::open(location)?, copies })
    }

    pub fn volume(&self) -> &Volume {
        &self.volume
    }

    pub fn check_replaceable(&self, header: &Header, key: &VolumeKey) -> Result<(), Error> {
        self.copies.check_replaceable(header, key)
    }

    pub fn replace(self, header: &Header, order: Order) -> Result<(), Error> {
        self.copies.replace(header, &self.volume.path(), order)
    }
}

impl Copies {
    pub fn lock(location: &Location) -> Result<Self, Error> {
        let _lock = HeaderLock::take(location)?;
        let mut copies =
            vec![HeaderCopy::read(&location.spare_path())?, HeaderCopy::read(&location.header_path())?];
        copies.dedup_by(|header, spare| header.is_at_same_place(spare));
        Ok(Self { copies, _lock })
    }

    /// A copy may be of `key`, or of one that the new `header` keeps as retired.
    pub fn check_replaceable(&self, header: &Header, key: &VolumeKey) -> Result<(), Error> {
        let keys = [vec![key.clone()], header.retired_keys(key)].concat();
        self.copies.iter().try_for_each(|copy| copy.check_replaceable(&keys))
    }

    /// A copy that is missing gets the owner and permissions of `model`.
    pub fn replace(mut self, header: &Header, model: &Path, order: Order) -> Result<(), Error> {
        if order == Order::HeaderFirst {
            self.copies.reverse();
        }
        let text = header.to_text();
        // Both are written before either is placed, so that a full disk changes nothing.
        let drafts: Vec<_> =
            self.copies.iter().map(|copy| copy.draft(text.as_bytes(), model)).collect::<Result<_, _>>()?;
        // The lock does not reach other machines, nor a sync tool.
        self.copies.iter().try_for_each(HeaderCopy::check_unchanged)?;
        drafts.into_iter().try_for_each(copy::Draft::place)
    }
}

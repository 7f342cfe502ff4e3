//! The two trees that share a volume's folder during a move.

use std::io::ErrorKind;
use std::path::PathBuf;

use cryptfs_format::name;

use super::{Kind, Order};
use crate::check::Paths;
use crate::copy::metadata::is_fault_of_storage;
use crate::copy::report::Reporter;
use crate::copy::tree::{Company, Form, Tree};
use crate::copy::{Damage, Error, Metadata, Trouble};
use crate::disk;
use cryptfs_volume::names::{self, NameKind};
use cryptfs_volume::{Key, KeyName, RootScan};

pub(super) struct Sides {
    pub(super) source: Tree,
    pub(super) target: Tree,
    /// The folder under each earlier key that this move leaves alone.
    pub(super) retired: Vec<Tree>,
}

impl Sides {
    pub(super) fn open(order: &Order<'_>) -> Result<Self, Error> {
        let (dir, native) = (order.location.dir(), |key: &_| Key::Native(Clone::clone(key)));
        let target = Tree::open(dir, order.to().map(native).as_ref())?;
        let mut source = order.from().map_or_else(
            || Tree::open(dir, None),
            |key| Tree::of_volume(&RootScan::new(order.location)?, key),
        )?;
        match order.kind {
            Kind::Decrypt => source.company = Company::ClearFiles,
            Kind::Retired => source.company = Company::Keys,
            _ => {}
        }
        let retired = order.retired.iter().map(|key| Tree::open(dir, Some(&native(key))));
        let mut retired = retired.collect::<Result<Vec<_>, _>>()?;
        retired.retain(|tree| tree.form != source.form);
        let others = Vec::from_iter(retired.iter().chain([&target]).map(|tree| tree.form));
        source.is_outside = Box::new(move |name| {
            is_own(name) || is_housekeeping(name) || others.iter().any(|form| form.claims(name))
        });
        Ok(Self { source, target, retired })
    }

    /// Both sides have the same root, so its attributes are stored twice until the old ones are removed.
    pub(super) fn move_root_attributes(&self, keeps_all: bool, reporter: &Reporter<'_>) -> Result<(), Error> {
        let (source, target) = (self.source.root.entry(), self.target.root.entry());
        let tell =
            |trouble| reporter.tell([Paths { clear: Some(PathBuf::new()), stored: PathBuf::new() }], trouble);
        let work = || {
            for stored in source.stored_attribute_names()? {
                if !stored.starts_with(b"user.")
                    || (self.source.form == Form::Clear && target.attribute(&stored)?.is_some())
                {
                    continue;
                }
                let (name, value) = match source.attribute(&stored) {
                    Ok(Some(attribute)) => attribute,
                    Ok(None) => continue,
                    Err(error) if error.kind() == ErrorKind::InvalidData => {
                        tell(Trouble::Damaged(Damage::Attribute));
                        continue;
                    }
                    Err(error) => return Err(error),
                };
                if let Err(error) = target.set_attribute(&name, &value) {
                    if is_fault_of_storage(&error, &self.target.root) {
                        return Err(error);
                    }
                    tell(if keeps_all { Trouble::WouldLose } else { Trouble::Lost }(
                        Metadata::Attribute,
                        error,
                    ));
                    continue;
                }
                self.target.root.sync()?;
                source.remove_attribute(&stored)?;
            }
            // A crash after the move has ended must not bring a clear attribute back.
            self.source.root.sync()
        };
        work().map_err(Error::at(&self.source.path))
    }
}

/// Whether a volume needs this name in its root for itself.
pub(super) fn is_own(name: &[u8]) -> bool {
    let name = &disk::to_name(name);
    KeyName::of_header(name).is_some()
        || names::is_marker(name)
        || names::is_quarantine(name)
        || names::is_temp_copy(name)
}

/// What belongs to the folder itself, whichever form its files have. A desktop's litter is among the files.
pub(super) fn is_housekeeping(name: &[u8]) -> bool {
    NameKind::of(&disk::to_name(name)) == NameKind::Housekeeping && !name::is_litter(name)
}

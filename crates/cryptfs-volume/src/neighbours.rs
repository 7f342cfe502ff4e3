//! The other keys in a volume's folder, as far as can be told without their secrets.
//!
//! All of a key's names in the root begin with one folder ID. So the root shows how many keys have files
//! there, but not which header goes with which files.

use cryptfs_format::VolumeKey;

use crate::survey::Folder;
use crate::{Error, KeyName, Location, header_file};

pub struct Neighbours<'a> {
    location: &'a Location,
    folder: Folder<'a>,
    /// Those with a header or spare in the folder, sorted. `None` is the key without a name.
    pub keys: Vec<Option<KeyName>>,
}

impl<'a> Neighbours<'a> {
    pub fn of(location: &'a Location) -> Result<Self, Error> {
        let folder = Folder::existing(&location.dir)?;
        let mut keys = folder.keys()?;
        keys.retain(|name| location.header.is_some() || *name != location.name);
        Ok(Self { location, folder, keys })
    }

    /// The neighbour whose header `key` has written, among those that this user can read.
    pub fn owner_of(&self, key: &VolumeKey) -> Option<Location> {
        let at = |name: &Option<KeyName>| Location { name: name.clone(), ..Location::of(&self.location.dir) };
        self.keys.iter().map(at).find(|other| header_file::vouches_for(other, key))
    }

    /// Whether more keys have files here than there are neighbours.
    pub fn leave_files_unexplained(&self) -> Result<bool, Error> {
        Ok(self.folder.tally(None)?.others().len() > self.keys.len())
    }

    /// How strongly the stored names say that `key` is this volume's: the number that it opens, less the
    /// number that neither it nor a neighbour accounts for.
    pub fn lead(&self, key: &VolumeKey) -> Result<i64, Error> {
        if self.location.header.is_none() && self.owner_of(key).is_some() {
            return Ok(i64::MIN);
        }
        let tally = self.folder.tally(Some(key))?;
        // If it opens none, any of the files could be those of the true key.
        let excused = if tally.opened > 0 { self.keys.len() } else { 0 };
        Ok(tally.opened - tally.others().iter().skip(excused).sum::<i64>())
    }
}

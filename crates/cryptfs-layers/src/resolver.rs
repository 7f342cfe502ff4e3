//! What a stored name is to a layer. The view, `check`, `repair` and the copies all go by this one answer.

use std::ffi::OsString;
use std::io::Result;

use cryptfs_format::gocryptfs::name::MAX_FULL_NAME_LEN;
use rustix::io::Errno;
use wrapfs::{Layer, LowerFolder, StoredName};

/// The longest contents of a long name's side file, in either format.
const MAX_SIDE_FILE_LEN: usize = MAX_FULL_NAME_LEN;

/// What a stored name is. A view shows the first three kinds, and hides the rest.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Resolved {
    /// An entry with this clear name.
    Entry(OsString),
    /// An entry that a sync tool has renamed, or whose clear name another entry has.
    ConflictCopy {
        /// The conflict name that it shows under.
        shown: OsString,
        /// The clear name that it was stored with.
        original: OsString,
    },
    /// An entry of this key whose name or side file is damaged. It shows under this made-up name.
    Nameless(OsString),
    /// A long name's side file, of any key, or a folder's IV. In the native format also a conflict copy of a side file,
    /// or one whose own name is damaged.
    SideFile,
    /// What a desktop or an interrupted command has left. It may be deleted with its folder.
    Litter,
    /// A name that is never taken for an entry, whatever it holds: a header, a transfer under way, trash, a snapshot.
    Reserved,
    /// Nothing proves it to be this key's. It is another key's, unencrypted, or damaged beyond recognition.
    Foreign,
}

impl Resolved {
    /// The name that a view shows it under.
    pub fn shown(self) -> Option<OsString> {
        match self {
            Self::Entry(shown) | Self::ConflictCopy { shown, .. } | Self::Nameless(shown) => Some(shown),
            Self::SideFile | Self::Litter | Self::Reserved | Self::Foreign => None,
        }
    }
}

/// A layer that can say more of a stored name than [`Layer::clear_name`] does.
pub trait NameResolver: Layer {
    /// What `stored` is. A side file that cannot be read counts as lost, so that one bad file fails no listing.
    fn resolve(
        &self,
        folder: &Self::Folder,
        below: &dyn LowerFolder,
        stored: &StoredName,
    ) -> Result<Resolved>;

    /// The name of the side file that `stored` needs, if it is shaped like a long name.
    fn side_file(&self, stored: &StoredName) -> Option<StoredName>;

    /// Whether the contents of `stored` authenticate, whatever its name is. This reads further into a file than
    /// [`resolve`](Self::resolve) does. It fails if the storage cannot read the entry, but one that is gone or closed
    /// to this user is not the key's.
    fn holds_own_data(&self, below: &dyn LowerFolder, stored: &StoredName) -> Result<bool>;

    /// Frees the contents of side files that `folder` has cached. Only a view needs them again.
    fn trim_cache(&self, folder: &Self::Folder);

    /// As [`resolve`](Self::resolve), but it fails if an entry has lost its name only because its side file cannot be
    /// read. A caller that renames or moves the entry would lose the true name for good.
    fn resolve_strictly(
        &self,
        folder: &Self::Folder,
        below: &dyn LowerFolder,
        stored: &StoredName,
    ) -> Result<Resolved> {
        let resolved = self.resolve(folder, below, stored)?;
        let may_be_ours = match resolved {
            Resolved::Nameless(_) => true,
            // Other keys have entries only in the root, and their side files need not be readable.
            Resolved::Foreign => below.name_on_disk().is_some(),
            _ => false,
        };
        match self.side_file(stored).filter(|_| may_be_ours) {
            // The side file may have arrived meanwhile, or the first read may have failed by chance.
            Some(side) if below.read_side_file(&side, MAX_SIDE_FILE_LEN)?.is_some() => {
                self.resolve(folder, below, stored)
            }
            _ => Ok(resolved),
        }
    }
}

/// Whether the error concerns only the file that was read, unlike a lack of descriptors or memory.
pub(crate) fn is_fault_of_one_file(error: &std::io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::IO | Errno::ACCESS))
}

/// Reads a long name's side file. One that cannot be read is logged, and counts as absent.
pub(crate) fn read_long_name(
    below: &dyn LowerFolder,
    side: &StoredName,
    limit: usize,
) -> Result<Option<Vec<u8>>> {
    match below.read_side_file(side, limit) {
        Err(error) if is_fault_of_one_file(&error) => {
            tracing::warn!(%error, "the side file of a long name cannot be read");
            Ok(None)
        }
        result => result,
    }
}

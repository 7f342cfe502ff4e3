//! A layer over folders and files that the caller opens one by one, for tools that walk a whole tree.
//!
//! There is no node table and no cache, so memory does not grow with the tree. As everywhere, no link is
//! followed, access times are left alone, and a mode does not keep its owner out, unless the tree is to
//! [keep its modes](Folder::keep_modes).

mod entry;
mod folder;

pub use self::entry::Entry;
pub use self::folder::{Folder, NewEntry};

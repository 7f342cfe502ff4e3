//! A template for stackable file systems over FUSE.
//!
//! A [`Layer`] says how names, link targets, attributes and contents are stored in a lower
//! folder. `wrapfs` does the rest: nodes and hard links, descriptors, permissions, and kernel
//! caching that stays true when other programs change the lower folder.
//!
//! ```no_run
//! struct Unchanged;
//!
//! impl wrapfs::Layer for Unchanged {
//!     type Folder = ();
//!     type File = ();
//! }
//!
//! let lower = std::fs::File::open("lower")?;
//! wrapfs::mount(Unchanged, lower.into(), "view".as_ref(), &Default::default())?.wait()?;
//! # Ok::<(), std::io::Error>(())
//! ```

mod disk;
mod fuse;
#[cfg(feature = "internal")]
#[doc(hidden)]
pub mod internal;
mod layer;
mod lower;
mod sys;
#[cfg(feature = "testkit")]
pub mod testkit;
mod tree;
mod watch;

pub use fuse::{Mount, MountOptions, mount};
pub use layer::Layer;
pub use lower::{Durability, LowerFile, LowerFolder, Region, Settle, StoredName};

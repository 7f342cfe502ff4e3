//! A template for stackable file systems over FUSE, on Linux.
//!
//! A [`Layer`] says how names, link targets, attributes and contents are stored in a lower
//! folder. `wrapfs` does the rest: nodes and hard links, descriptors, permissions, and kernel
//! caching that stays true when other programs change the lower folder.
//!
//! This is a whole file system, which passes everything through:
//!
//! ```no_run
//! struct Null;
//!
//! impl wrapfs::Layer for Null {
//!     type Folder = ();
//!     type File = ();
//! }
//!
//! fn main() -> std::process::ExitCode {
//!     wrapfs::run(std::env::args_os(), |_lower| Ok(Null))
//! }
//! ```
//!
//! `TUTORIAL.md`, beside this crate's `Cargo.toml`, goes on from there.
//!
//! | To | Use |
//! |---|---|
//! | reach the level below from a layer | [`LowerFolder`], [`LowerFile`] |
//! | mount from a command line | [`run`] |
//! | mount from a larger program | [`mount`] |
//! | put one layer over another | [`Stack`] |
//! | test a layer without a mount | `testkit::ModelTest`, with the feature `testkit` |

mod layer;

pub use layer::Layer;
#[cfg(feature = "internal")]
#[doc(hidden)]
pub use layer::read_fully;
#[doc(inline)]
pub use lowerfs::{Durability, LowerEntry, LowerFile, LowerFolder, Region, Settle, StoredName};

// The traits also build for WASI, where Cryptfs's browser reader calls its layers without a mount.
cfg_if::cfg_if! {
    if #[cfg(not(target_os = "wasi"))] {
        mod descriptors;
        #[cfg(feature = "internal")]
        mod driver;
        #[cfg_attr(
            not(feature = "internal"),
            expect(dead_code, unused_imports, reason = "only a daemon uses it all")
        )]
        mod fuse;
        #[cfg(feature = "internal")]
        #[doc(hidden)]
        pub mod internal;
        mod residue;
        mod run;
        mod stack;
        mod sys;
        #[cfg(feature = "testkit")]
        pub mod testkit;
        mod tree;

        pub use fuse::{Mount, MountOptions, mount};
        pub use run::run;
        pub use stack::Stack;
    }
}

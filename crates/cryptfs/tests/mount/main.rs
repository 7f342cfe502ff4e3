//! Tests through real mounts. `docs/testing.md` says how to run them and write more.

mod twin;

mod access;
mod attributes;
mod contents;
mod costs;
mod faults;
mod folders;
mod handles;
mod links;
mod locks;
mod metadata;
mod mmap;
mod names;
mod options;
mod outside;
mod outside_in_place;
mod pinning;
mod rename;
mod secrecy;
mod source_tree;
mod sparse;
mod stack;
mod suites;
mod syncfs;
mod times;
mod traps;
mod watchers;

/// A layer that stores everything as it is.
struct Passthrough;

impl wrapfs::Layer for Passthrough {
    type Folder = ();
    type File = ();
}

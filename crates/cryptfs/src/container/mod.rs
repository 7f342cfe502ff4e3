//! Containers: volumes that hold one ext4 image, whose files the view shows. `docs/containers.md` is the manual.
//!
//! Three mounts are involved. The volume's usual FUSE view, the *outer view*, is mounted on VIEW and lets only the
//! [`mounter`] in. That process sets up a loop device on the image, and mounts the *inner file system* on top of VIEW.
//! So the locked or dead outer view shows whenever the inner one has gone, and never the bare folder.

pub mod claim;
pub mod e2fs;
pub mod folder;
pub mod mounter;
pub mod refusals;

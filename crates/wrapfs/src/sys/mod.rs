//! The system calls that are not about the lower storage: on this process, its threads and its mounts.

#![allow(unsafe_code, missing_docs)]

pub(crate) mod mounts;
pub(crate) mod process;
pub(crate) mod thread;

//! The system calls that are not about the lower storage: on this process and its threads.

#![allow(unsafe_code)]

pub(crate) mod process;
pub(crate) mod sched;
pub(crate) mod thread;

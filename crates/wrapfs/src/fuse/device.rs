//! A mount's open `/dev/fuse`, for the calls that fuser does not make.

use std::os::fd::OwnedFd;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::tree::NodeId;

/// `FUSE_NOTIFY_RETRIEVE`.
const RETRIEVE: i32 = 5;

pub(super) struct FuseDevice(OwnedFd);

impl FuseDevice {
    pub(super) fn new(fd: OwnedFd) -> Self {
        Self(fd)
    }

    /// Whether a read would return at once, with a request or with the connection's end.
    pub(super) fn has_request(&self) -> bool {
        self.poll(PollFlags::IN) != Ok(0)
    }

    /// Whether the kernel has ended the connection.
    pub(super) fn has_ended(&self) -> bool {
        self.poll(PollFlags::empty()) == Ok(1)
    }

    /// Has the kernel queue a request that does nothing, by retrieving no bytes of `file`. Returns false if the kernel
    /// has evicted that inode.
    pub(super) fn queue_marker(&self, file: NodeId) -> bool {
        // fuser answers the marker, so it gets a number that no request has.
        let (marker, offset, size_and_padding) = (u64::MAX - 1, 0, 0);
        let body = [0, marker, file.0, offset, size_and_padding].map(u64::to_ne_bytes);
        let message = [&48_u32.to_ne_bytes(), &RETRIEVE.to_ne_bytes(), body.as_flattened()].concat();
        rustix::io::write(&self.0, &message).is_ok()
    }

    fn poll(&self, events: PollFlags) -> rustix::io::Result<usize> {
        poll(&mut [PollFd::new(&self.0, events)], Some(&Timespec::default()))
    }
}

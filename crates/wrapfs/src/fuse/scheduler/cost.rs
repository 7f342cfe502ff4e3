//! Sorts requests by how long others may have to wait behind them.

/// What a request is expected to cost.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::fuse) enum RequestCost {
    Light,
    /// It may wait for the disk.
    Blocking,
    /// No other request should wait behind it.
    Heavy,
}

impl RequestCost {
    pub(in crate::fuse) fn of_transfer(len: usize) -> Self {
        if len >= 128 << 10 { Self::Heavy } else { Self::Blocking }
    }

    /// From which [backlog](super::state::SchedulerState::backlog) on another thread is worth waking. One program alone causes short
    /// queues, as it does not wait for every answer.
    pub(super) fn tolerated_backlog(self) -> u32 {
        match self {
            Self::Light => 8,
            Self::Blocking => 1,
            Self::Heavy => 0,
        }
    }
}

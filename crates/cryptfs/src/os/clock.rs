//! Deadlines on `CLOCK_BOOTTIME`, which goes on while the machine is suspended, and which nobody can set.

use std::ops::Add;
use std::time::Duration;

use rustix::time::{ClockId, Timespec, clock_gettime};

/// A time since the machine started.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct BootTime(Duration);

impl BootTime {
    pub fn now() -> Self {
        Self(clock_gettime(ClockId::Boottime).try_into().expect("the machine has started"))
    }

    /// Zero once it has passed.
    pub fn time_left(self) -> Duration {
        self.0.saturating_sub(Self::now().0)
    }

    pub fn to_timespec(self) -> Timespec {
        self.0.try_into().unwrap_or_default()
    }

    pub fn has_passed(self) -> bool {
        self <= Self::now()
    }
}

impl Add<Duration> for BootTime {
    type Output = Self;

    fn add(self, time: Duration) -> Self {
        Self(self.0 + time)
    }
}

//! Deadlines on `CLOCK_BOOTTIME`, which goes on while the machine is suspended, and which nobody can set.

use std::io;
use std::ops::Add;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::time::{
    Itimerspec, TimerfdFlags, TimerfdTimerFlags, Timespec, clock_gettime, timerfd_create, timerfd_settime,
};

/// A time since the machine started.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct BootTime(Duration);

impl BootTime {
    pub fn now() -> Self {
        Self(clock_gettime(rustix::time::ClockId::Boottime).try_into().expect("the machine has started"))
    }

    /// Zero once it has passed.
    pub fn time_left(self) -> Duration {
        self.0.saturating_sub(Self::now().0)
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

/// A descriptor that is readable from a given deadline on.
pub struct TimerFd(OwnedFd);

impl TimerFd {
    /// The timer starts disarmed.
    pub fn new() -> io::Result<Self> {
        Ok(Self(timerfd_create(rustix::time::TimerfdClockId::Boottime, TimerfdFlags::CLOEXEC)?))
    }

    /// Replaces the earlier deadline. `None` disarms the timer.
    pub fn set(&self, deadline: Option<BootTime>) {
        let it_value = deadline.and_then(|deadline| deadline.0.try_into().ok()).unwrap_or_default();
        let setting = Itimerspec { it_interval: Timespec::default(), it_value };
        timerfd_settime(&self.0, TimerfdTimerFlags::ABSTIME, &setting).expect("the setting is a valid one");
    }
}

impl AsFd for TimerFd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

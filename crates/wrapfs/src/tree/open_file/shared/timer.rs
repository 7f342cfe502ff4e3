//! A thread that calls each of its tasks at every tick, until that has nothing left to do. Without tasks, it does not tick.

use std::io::Result;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{Sender, channel};
use std::thread;
use std::time::Duration;

const TICK: Duration = Duration::from_millis(25);

type TimerTask = Box<dyn Fn() -> bool + Send>;

pub(super) struct LeaseTimer(Sender<TimerTask>);

impl LeaseTimer {
    pub(super) fn start() -> Result<Self> {
        let (sender, new) = channel::<TimerTask>();
        thread::Builder::new().name("wrapfs-timer".into()).spawn(move || {
            while let Ok(first) = new.recv() {
                let mut tasks = vec![first];
                while !tasks.is_empty() {
                    thread::sleep(TICK);
                    tasks.extend(new.try_iter());
                    // A task drops a layer's state, which could panic.
                    tasks.retain(|task| catch_unwind(AssertUnwindSafe(task)).unwrap_or(false));
                }
            }
        })?;
        Ok(Self(sender))
    }

    /// `task` returns whether to call it again.
    pub(super) fn repeat(&self, task: impl Fn() -> bool + Send + 'static) {
        self.0.send(Box::new(task)).expect("the thread lives as long as the timer");
    }
}

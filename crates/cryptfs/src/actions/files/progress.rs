//! Shows how far a copy has come, on a terminal only, counts its entries, and prints their errors as they arise.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use cryptfs_tools::Paths;
use cryptfs_tools::copy::{CopyObserver, EntryError, Workload};
use indicatif::{HumanBytes, HumanCount, HumanDuration, ProgressBar, ProgressState, ProgressStyle};
use parking_lot::Mutex;

use super::report::{self, CopyTotals};
use crate::output::{self, Console};

const TICK: Duration = Duration::from_millis(200);
/// For the estimate of the time left: copying an entry takes about as long as copying this many bytes.
const ENTRY_WEIGHT: u64 = 32 << 10;
/// Storage that cannot keep a mode cannot keep any, so only the first losses of metadata are printed.
const MAX_LOSSES_SHOWN: u64 = 20;

pub struct CopyProgress {
    console: Console,
    bar: ProgressBar,
    counts: Arc<ProgressCounts>,
    totals: Mutex<CopyTotals>,
    losses: AtomicU64,
    /// Where the stored paths start, unless the source is clear.
    stored_in: Option<PathBuf>,
}

#[derive(Default)]
struct ProgressCounts {
    entries: AtomicU64,
    bytes: AtomicU64,
    total_entries: AtomicU64,
}

impl CopyProgress {
    /// Draws nothing until the counting begins.
    pub fn new(console: Console, doing: &'static str, stored_in: Option<&Path>) -> Self {
        let counts = Arc::<ProgressCounts>::default();
        let shown = Arc::clone(&counts);
        let style = ProgressStyle::with_template("{prefix}: {state}").expect("the template is valid");
        let style = style.with_key("state", move |state: &ProgressState, line: &mut dyn Write| {
            let _ = line.write_str(&shown.line(state));
        });
        let bar = ProgressBar::with_draw_target(None, console.progress_target()).with_style(style);
        bar.set_prefix(doing);
        Self {
            console,
            bar,
            counts,
            totals: Mutex::default(),
            losses: AtomicU64::new(0),
            stored_in: stored_in.map(Into::into),
        }
    }

    /// Takes the line off the screen while `print` runs.
    pub fn suspend<T>(&self, print: impl FnOnce() -> T) -> T {
        self.bar.suspend(print)
    }

    /// Takes the line away, and prints a summary in its place that begins with the verb `done`.
    pub fn end(&self, done: &str) -> CopyTotals {
        let totals = *self.totals.lock();
        self.bar.finish_and_clear();
        if let more @ 1.. = self.losses.load(Relaxed).saturating_sub(MAX_LOSSES_SHOWN) {
            output::tell("warning", &format!("and {more} more losses of metadata"));
        }
        if !self.bar.is_hidden() {
            self.console.done(&format!("{}\n", totals.summary(done)));
        }
        totals
    }
}

impl Drop for CopyProgress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}

impl ProgressCounts {
    fn line(&self, state: &ProgressState) -> String {
        let total = HumanCount(self.total_entries.load(Relaxed));
        if state.len().is_none() {
            return format!("entries counted: {total}");
        }
        let (entries, bytes) = (HumanCount(self.entries.load(Relaxed)), self.bytes.load(Relaxed));
        let rate = HumanBytes((bytes as f64 / state.elapsed().as_secs_f64().max(0.001)) as u64);
        let percent = (state.fraction() * 100.0) as u8;
        // Work is counted a batch at a time, so only the mean is steady.
        let left =
            Duration::try_from_secs_f32(state.elapsed().as_secs_f32() * (1.0 / state.fraction() - 1.0));
        let left = left.map_or("?".into(), |left| format!("{:#}", HumanDuration(left)));
        format!("{percent}%, {entries} of {total} entries, {} at {rate}/s, {left} left", HumanBytes(bytes))
    }
}

fn weight(amount: Workload) -> u64 {
    amount.bytes.saturating_add(amount.entries * ENTRY_WEIGHT)
}

impl CopyObserver for CopyProgress {
    fn counting(&self, entries: u64) {
        if self.bar.length().is_none()
            && self.counts.total_entries.swap(entries, Relaxed) == 0
            && !self.bar.is_hidden()
        {
            self.bar.enable_steady_tick(TICK);
        }
    }

    fn begin(&self, total: Workload) {
        self.counts.total_entries.store(total.entries, Relaxed);
        self.counts.entries.store(0, Relaxed);
        self.counts.bytes.store(0, Relaxed);
        self.bar.reset();
        self.bar.set_length(weight(total));
    }

    fn advance(&self, done: Workload) {
        self.counts.entries.fetch_add(done.entries, Relaxed);
        self.counts.bytes.fetch_add(done.bytes, Relaxed);
        self.bar.inc(weight(done));
    }

    fn copied(&self, new: Workload, present: u64) {
        let mut totals = self.totals.lock();
        totals.copied.entries += new.entries;
        totals.copied.bytes += new.bytes;
        totals.present += present;
    }

    fn entry_error(&self, paths: &Paths, error: &EntryError) {
        self.totals.lock().count(error);
        if !matches!(error, EntryError::Lost(..)) || self.losses.fetch_add(1, Relaxed) < MAX_LOSSES_SHOWN {
            self.suspend(|| report::warn_of(self.stored_in.as_deref(), paths, error));
        }
    }
}

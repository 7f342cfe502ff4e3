//! Shows the progress of work without a mount, on a terminal.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use cryptfs_tools::Paths;
use cryptfs_tools::copy::{CopyObserver, Workload};
use cryptfs_tools::read::EntryError;
use indicatif::{HumanBytes, HumanCount, HumanDuration, ProgressBar, ProgressState, ProgressStyle};
use parking_lot::Mutex;

use super::totals::{CopyTotals, warn_of};
use crate::output::{self, Console};

const TICK: Duration = Duration::from_millis(200);
/// For the estimate of the time left: copying an entry takes about as long as copying this many bytes.
const ENTRY_WEIGHT: u64 = 32 << 10;
/// Storage that cannot keep a mode cannot keep any, so only the first losses of metadata are printed.
const MAX_LOSSES_SHOWN: u64 = 20;

pub struct CopyProgress {
    console: Console,
    bar: ProgressBar,
    /// The bar locks this to draw itself, so it is never held across a call on the bar.
    counts: Arc<Mutex<ProgressCounts>>,
    /// Where the stored paths start, unless the source is clear.
    stored_in: Option<PathBuf>,
}

#[derive(Default)]
struct ProgressCounts {
    total_entries: u64,
    /// In this round of a move.
    done: Workload,
    totals: CopyTotals,
}

impl CopyProgress {
    /// Draws nothing until the counting begins.
    pub fn new(console: Console, doing: &'static str, stored_in: Option<&Path>) -> Self {
        let counts = Arc::<Mutex<ProgressCounts>>::default();
        let shown = Arc::clone(&counts);
        let style = ProgressStyle::with_template("{prefix}: {state}").expect("the template is valid");
        let style = style.with_key("state", move |state: &ProgressState, line: &mut dyn Write| {
            let _ = line.write_str(&shown.lock().line(state));
        });
        let bar = ProgressBar::with_draw_target(None, console.progress_target()).with_style(style);
        bar.set_prefix(doing);
        Self { console, bar, counts, stored_in: stored_in.map(Into::into) }
    }

    /// Takes the line off the screen while `print` runs.
    pub fn suspend<T>(&self, print: impl FnOnce() -> T) -> T {
        self.bar.suspend(print)
    }

    /// Takes the line away, and prints a summary in its place that begins with the verb `done`.
    pub fn end(&self, done: &str) -> CopyTotals {
        self.end_with(|totals| totals.summary(done))
    }

    /// The same with a summary of the caller's.
    pub fn end_with(&self, summary: impl FnOnce(&CopyTotals) -> String) -> CopyTotals {
        let totals = self.counts.lock().totals;
        self.bar.finish_and_clear();
        if let more @ 1.. = totals.losses.saturating_sub(MAX_LOSSES_SHOWN) {
            output::tell("warning", &format!("and {more} more losses of metadata"));
        }
        if !self.bar.is_hidden() {
            self.console.done(&format!("{}\n", summary(&totals)));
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
        let total = HumanCount(self.total_entries);
        if state.len().is_none() {
            return format!("entries counted: {total}");
        }
        let (entries, bytes) = (HumanCount(self.done.entries), self.done.bytes);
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
            && std::mem::replace(&mut self.counts.lock().total_entries, entries) == 0
            && !self.bar.is_hidden()
        {
            self.bar.enable_steady_tick(TICK);
        }
    }

    fn begin(&self, total: Workload) {
        self.counts.lock().total_entries = total.entries;
        self.counts.lock().done = Workload::default();
        self.bar.reset();
        self.bar.set_length(weight(total));
    }

    fn advance(&self, done: Workload) {
        self.counts.lock().done += done;
        self.bar.inc(weight(done));
    }

    fn copied(&self, new: Workload, present: u64) {
        let totals = &mut self.counts.lock().totals;
        totals.copied += new;
        totals.present += present;
    }

    fn entry_error(&self, paths: &Paths, error: &EntryError) {
        let losses = self.counts.lock().totals.count(error).losses;
        if !matches!(error, EntryError::Lost(..)) || losses <= MAX_LOSSES_SHOWN {
            self.suspend(|| warn_of(self.stored_in.as_deref(), paths, error));
        }
    }
}

//! Prints a check's findings as they come, so that their number costs no memory.

use std::io::{self, ErrorKind};
use std::time::Duration;

use cryptfs_tools::check::{Finding, Observer, Paths, Totals};
use cryptfs_tools::repair::{Change, Watcher};
use cryptfs_volume::Location;
use indicatif::{HumanBytes, ProgressBar, ProgressStyle};

use super::{json, words};
use crate::args::Check;
use crate::error::{Error, Result};
use crate::output;

const TICK: Duration = Duration::from_millis(120);

/// How a run has ended.
pub(super) struct Summary {
    pub(super) totals: Totals,
    /// Whether something else had the volume in use.
    pub(super) mounted: bool,
    /// Whether a repair was carried out.
    pub(super) repaired: bool,
    pub(super) remaining: u64,
}

pub(super) struct Printer {
    json: bool,
    kept_folder: String,
    spinner: ProgressBar,
    /// In text, the entry whose heading was printed last. In JSON, whether the list has an item.
    last: Option<Paths>,
    failure: Option<io::Error>,
}

impl Printer {
    pub(super) fn new(args: &Check, location: &Location) -> Self {
        let mut printer = Self {
            json: args.json,
            kept_folder: location.kept_folder(),
            spinner: spinner("checking"),
            last: None,
            failure: None,
        };
        if printer.json {
            printer.print("{\n  \"findings\": [");
        }
        printer
    }

    pub(super) fn end_of_findings(&mut self, totals: &Totals) {
        self.spinner.finish_and_clear();
        let gap = if self.last.take().is_some() { "\n" } else { "" };
        self.print(&if self.json {
            "\n  ],\n  \"repairs\": [".into()
        } else if output::is_quiet() && totals.faults == 0 && totals.mending == 0 {
            String::new()
        } else {
            gap.to_owned() + &words::totals(totals, &self.kept_folder)
        });
    }

    /// Fails if anything so far has gone unprinted, even to a reader that has left.
    pub(super) fn check_printed(&mut self) -> Result<()> {
        self.failure.take().map_or(Ok(()), |error| Err(Error::system("write to standard output")(error)))
    }

    pub(super) fn finish(mut self, summary: Summary) -> Result<Summary> {
        self.spinner.finish_and_clear();
        let gap = if self.last.is_some() { "\n" } else { "" };
        self.print(&if self.json {
            format!("\n  ],\n  \"summary\": {}\n}}\n", output::ascii_json_line(&json::summary(&summary)))
        } else {
            gap.to_owned() + &words::conclusion(&summary)
        });
        // A reader such as `head` has seen all that it wants, and a fault matters more than a lost line.
        self.failure.take_if(|error| error.kind() == ErrorKind::BrokenPipe || summary.remaining > 0);
        self.check_printed().map(|()| summary)
    }

    fn item(
        &mut self,
        paths: &Paths,
        json: impl FnOnce() -> serde_json::Value,
        lines: impl FnOnce() -> String,
    ) {
        let text = if self.json {
            format!(
                "{}\n    {}",
                if self.last.is_some() { "," } else { "" },
                output::ascii_json_line(&json())
            )
        } else if self.last.as_ref() == Some(paths) {
            lines()
        } else {
            words::heading(paths) + &lines()
        };
        self.last = Some(paths.clone());
        self.print(&text);
    }

    fn print(&mut self, text: &str) {
        if self.failure.is_none() {
            self.failure = self.spinner.suspend(|| output::print(text)).err();
        }
    }
}

fn spinner(doing: &'static str) -> ProgressBar {
    let style = ProgressStyle::with_template("{spinner} {prefix} ({elapsed}) {wide_msg}");
    let spinner = ProgressBar::with_draw_target(None, output::progress_target())
        .with_style(style.expect("the template is valid"))
        .with_prefix(doing);
    if !spinner.is_hidden() {
        spinner.enable_steady_tick(TICK);
    }
    spinner
}

impl Observer for Printer {
    fn found(&mut self, paths: &Paths, finding: &Finding) {
        self.item(paths, || json::finding(paths, finding), || words::finding(finding));
    }

    fn progress(&mut self, totals: &Totals) {
        if !self.spinner.is_hidden() {
            let (files, faults) =
                (output::count(totals.files, "file"), output::count(totals.faults, "fault"));
            self.spinner.set_message(format!("{files}, {}, {faults}", HumanBytes(totals.bytes)));
        }
    }
}

impl Watcher for Printer {
    fn changed(&mut self, paths: &Paths, change: &Change) {
        if !self.json && self.last.is_none() {
            self.print("\n");
        }
        self.item(paths, || json::change(paths, change), || words::change(change));
    }

    fn step(&mut self) -> io::Result<()> {
        if self.spinner.is_finished() {
            self.spinner = spinner("repairing");
        }
        Ok(())
    }
}

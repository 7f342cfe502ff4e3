//! Prints a check's findings as they come, so that their number costs no memory.

mod describe;
mod json;
mod text;

use std::io::{self, ErrorKind};
use std::time::Duration;

use cryptfs_tools::Paths;
use cryptfs_tools::check::{CheckObserver, CheckTotals, Finding};
use cryptfs_tools::repair::{RepairAction, RepairObserver};
use cryptfs_volume::Location;
use indicatif::{HumanBytes, ProgressBar, ProgressStyle};

use crate::actions::check::{CheckReport, CheckSummary};
use crate::diagnostic::{Diagnostic, Result};
use crate::output::json::ascii_json_line;
use crate::output::{self, Console};

const TICK: Duration = Duration::from_millis(120);

pub(super) struct CheckPrinter {
    console: Console,
    json: bool,
    quarantine: String,
    spinner: ProgressBar,
    /// In text, the entry whose heading was printed last. In JSON, whether the list has an item.
    last: Option<Paths>,
    failure: Option<io::Error>,
}

impl CheckPrinter {
    /// Shows nothing until the check [begins](CheckReport::begin).
    pub(super) fn new(console: Console, json: bool) -> Self {
        Self {
            console,
            json,
            quarantine: String::new(),
            spinner: ProgressBar::hidden(),
            last: None,
            failure: None,
        }
    }

    fn item(
        &mut self,
        paths: &Paths,
        json: impl FnOnce() -> serde_json::Value,
        lines: impl FnOnce() -> String,
    ) {
        let text = if self.json {
            format!("{}\n    {}", if self.last.is_some() { "," } else { "" }, ascii_json_line(&json()))
        } else if self.last.as_ref() == Some(paths) {
            lines()
        } else {
            text::heading(paths) + &lines()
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

impl CheckReport for CheckPrinter {
    fn begin(&mut self, location: &Location) {
        (self.quarantine, self.spinner) = (location.quarantine_name(), spinner(self.console, "checking"));
        if self.json {
            self.print("{\n  \"findings\": [");
        }
    }

    fn end_of_findings(&mut self, totals: &CheckTotals) {
        self.spinner.finish_and_clear();
        let gap = if self.last.take().is_some() { "\n" } else { "" };
        self.print(&if self.json {
            "\n  ],\n  \"repairs\": [".into()
        } else if self.console.quiet && totals.faults == 0 && totals.mending == 0 {
            String::new()
        } else {
            gap.to_owned() + &text::totals(totals, &self.quarantine)
        });
    }

    /// Unlike in `finish`, `EPIPE` is a failure here.
    fn check_printed(&mut self) -> Result<()> {
        self.failure.take().map_or(Ok(()), |error| Err(Diagnostic::cannot("write to standard output")(error)))
    }

    fn finish(&mut self, summary: CheckSummary) -> Result<CheckSummary> {
        self.spinner.finish_and_clear();
        let gap = if self.last.is_some() { "\n" } else { "" };
        self.print(&if self.json {
            format!("\n  ],\n  \"summary\": {}\n}}\n", ascii_json_line(&json::summary(&summary)))
        } else {
            gap.to_owned() + &text::conclusion(&summary)
        });
        // A reader such as `head` closes the pipe once it has seen enough. And the exit code must report a fault, not a lost line.
        self.failure.take_if(|error| error.kind() == ErrorKind::BrokenPipe || summary.remaining > 0);
        self.check_printed().map(|()| summary)
    }
}

fn spinner(console: Console, doing: &'static str) -> ProgressBar {
    let style = ProgressStyle::with_template("{spinner} {prefix} ({elapsed}) {wide_msg}");
    let spinner = ProgressBar::with_draw_target(None, console.progress_target())
        .with_style(style.expect("the template is valid"))
        .with_prefix(doing);
    if !spinner.is_hidden() {
        spinner.enable_steady_tick(TICK);
    }
    spinner
}

impl CheckObserver for CheckPrinter {
    fn found(&mut self, paths: &Paths, finding: &Finding) {
        // A nightly check of a deep tree would otherwise never be silent.
        if self.console.quiet && !self.json && matches!(finding, Finding::LongPath(_)) {
            return;
        }
        self.item(paths, || json::finding(paths, finding), || text::finding(finding));
    }

    fn progress(&mut self, totals: &CheckTotals) {
        if !self.spinner.is_hidden() {
            let (files, faults) =
                (output::count(totals.files, "file"), output::count(totals.faults, "fault"));
            self.spinner.set_message(format!("{files}, {}, {faults}", HumanBytes(totals.bytes)));
        }
    }
}

impl RepairObserver for CheckPrinter {
    fn acted(&mut self, paths: &Paths, action: &RepairAction) {
        if !self.json && self.last.is_none() {
            self.print("\n");
        }
        self.item(paths, || json::action(paths, action), || text::action(action));
    }

    fn before_step(&mut self) -> io::Result<()> {
        if self.spinner.is_finished() {
            self.spinner = spinner(self.console, "repairing");
        }
        Ok(())
    }
}

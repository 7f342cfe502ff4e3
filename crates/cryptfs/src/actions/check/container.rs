//! The part of `check` that looks inside a container's image, once its stored pages have been checked.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::path::Path;
use std::time::SystemTime;

use cryptfs_tools::Paths;
use cryptfs_tools::check::{CheckObserver, CheckTotals, Fault, FaultKind, Finding, Level, Remedy};
use cryptfs_tools::repair::RepairAction;
use cryptfs_volume::container::{ContainerNames, IMAGE_NAME, STATE_DIR};
use cryptfs_volume::{ReadKey, WriteKey};
use rustix::fs::OFlags;

use super::CheckReport;
use crate::actions::image;
use crate::container::claim;
use crate::container::e2fs::{self, Superblock};
use crate::container::folder::ContainerFolder;
use crate::diagnostic::{Diagnostic, IoResultExt, Result};

/// Passes findings on, and remembers the damage to a container's image. In any other volume it does no more than that.
pub(super) struct ImageCheck<'a, R> {
    report: &'a mut R,
    /// The image, if the volume is a container.
    paths: Option<Paths>,
    /// Its clear bytes that do not read.
    damaged: Vec<Range<u64>>,
    /// Whether `e2fsck` has found a fault.
    pub(super) has_fault: bool,
}

impl<R: CheckReport> CheckObserver for ImageCheck<'_, R> {
    fn found(&mut self, paths: &Paths, finding: &Finding) {
        match finding {
            _ if Some(paths) != self.paths.as_ref() => {}
            Finding::Fault(fault) => self.damaged.extend(fault.bytes.clone()),
            // The journal's room is allocated before it is first written.
            Finding::AllocatedZeros(_) => return,
            _ => {}
        }
        self.report.found(paths, finding);
    }

    fn progress(&mut self, totals: &CheckTotals) {
        self.report.progress(totals);
    }
}

impl<'a, R: CheckReport> ImageCheck<'a, R> {
    pub(super) fn new(key: &ReadKey, report: &'a mut R) -> Self {
        let names = ContainerNames::of(key.location(), key.key());
        let paths = names.map(|names| Paths { clear: Some(IMAGE_NAME.into()), stored: names.image().into() });
        Self { report, paths, damaged: Vec::new(), has_fault: false }
    }

    pub(super) fn report(&mut self) -> &mut R {
        self.report
    }

    /// Refuses to repair an image that another machine has open, and replays the journal of one that a crash has left.
    pub(super) fn prepare_repair(&self, key: &WriteKey) -> Result<()> {
        if self.paths.is_none() {
            return Ok(());
        }
        image::write(key, |folder| {
            claim::check_unclaimed(folder)?;
            // If this fails, the check says why.
            if let Some(image) = folder.open_image(true, OFlags::empty()).ok().filter(needs_recovery) {
                let _ = e2fs::recover(folder, &image);
            }
            Ok(())
        })
    }

    /// Checks the inner file system, and adds to `totals`.
    pub(super) fn look_inside(&mut self, key: &ReadKey, is_mounted: bool, totals: &mut CheckTotals) {
        let Some(paths) = &self.paths else { return };
        let unchecked =
            |it: Diagnostic| vec![Finding::Unchecked(io::Error::other(format!("{it}; {}", it.hint)))];
        let findings = image::read(key, |folder| self.findings(folder, is_mounted));
        for finding in findings.unwrap_or_else(unchecked) {
            self.has_fault |= finding.level() == Level::Fault;
            totals.faults += u64::from(finding.level() == Level::Fault);
            totals.unchecked += u64::from(finding.level() == Level::Unchecked);
            self.report.found(paths, &finding);
        }
    }

    fn findings(&self, folder: &ContainerFolder, is_mounted: bool) -> Result<Vec<Finding>> {
        let image = folder.open_image(false, OFlags::empty())?;
        let lost = Vec::from_iter(self.damaged.iter().cloned().chain(e2fs::missing_bytes(&image)));
        let mut findings = Vec::new();
        if !lost.is_empty() {
            findings.push(Finding::InnerFiles(e2fs::files_at(&image, &lost)?));
        }
        let why_not = match (needs_recovery(&image), is_mounted, claim::check_unclaimed(folder)) {
            (false, ..) => None,
            (_, true, _) => {
                Some("the file system in it is in use; lock or unmount it, and check again".into())
            }
            (.., Err(open)) => Some(open.message),
            _ => {
                Some("the file system in it was not closed properly; mount it once, or pass --repair".into())
            }
        };
        findings.extend(match why_not {
            Some(why) => Some(Finding::Unchecked(io::Error::other::<String>(why))),
            None => e2fs::faults(&image)?.map(|lines| {
                Finding::Fault(Fault {
                    kind: FaultKind::InnerFileSystem(lines),
                    bytes: None,
                    remedy: Remedy::E2fsck,
                })
            }),
        });
        Ok(findings)
    }

    /// Mends the inner file system, which the zeros of repaired pages may have damaged. Returns whether it is sound.
    pub(super) fn repair(&mut self, key: &WriteKey) -> bool {
        let Some(paths) = self.paths.as_ref().filter(|_| self.has_fault || !self.damaged.is_empty()) else {
            return true;
        };
        let report = &mut *self.report;
        let repaired = image::write(key, |folder| {
            let image = folder.open_image(true, OFlags::empty())?;
            if e2fs::faults(&image)?.is_none() {
                return Ok(());
            }
            // The blocks that it replaces hold clear names, so they are kept inside the volume.
            let name = format!("{}.e2undo", humantime::format_rfc3339_millis(SystemTime::now()));
            let undo = folder.create_state(&name).or_cannot("write to", &folder.dir)?;
            report.acted(paths, &RepairAction::Kept(Path::new(STATE_DIR).join(&name)));
            e2fs::repair(folder, &image, undo)?;
            report.acted(paths, &RepairAction::E2fsck);
            Ok(())
        });
        repaired.map_err(|error| report.acted(paths, &RepairAction::Failed(io::Error::other(error)))).is_ok()
    }
}

fn needs_recovery(image: &File) -> bool {
    Superblock::of(image).is_some_and(|superblock| superblock.needs_recovery())
}

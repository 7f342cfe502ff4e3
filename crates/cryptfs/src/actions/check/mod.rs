//! `cryptfs check`. It makes every refusal that needs no secret, then unlocks the volume, then checks or repairs it.

mod container;

use std::io::{self, BufRead, IsTerminal, Write};
use std::os::fd::OwnedFd;
use std::path::Path;

use cryptfs_tools::check::{self, CheckMode, CheckObserver, CheckTotals};
use cryptfs_tools::repair::{RepairObserver, RepairPlan};
use cryptfs_volume::container::is_container;
use cryptfs_volume::intent::DeadLog;
use cryptfs_volume::{Format, Location, LockedVolume, ReadKey, RootScan};

use self::container::ImageCheck;
use super::files::writable::{self, ClaimedVolume};
use crate::checks::clear_files::{how_to_adopt, how_to_import};
use crate::checks::{self, check_latest_key};
use crate::container::refusals;
use crate::context::Context;
use crate::crash;
use crate::diagnostic::{Cause, DAMAGE, Diagnostic, IoResultExt, Result, warn};
use crate::open::{Unlocker, VolumeSpec};
use crate::os::{mounts, paths};
use crate::output::{self, Console, escape};
use crate::volume_lock::{LockId, VolumeLock};

#[derive(clap::Args)]
pub struct CheckOptions {
    #[command(flatten)]
    pub volume: VolumeSpec,
    /// Mend what is found, and keep the damaged originals; the volume must not be mounted
    #[arg(long)]
    pub repair: bool,
    /// Count every hole and page of zeros as a fault, as `mount -o strict` does
    #[arg(long)]
    pub strict: bool,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

/// How a check or a repair has ended.
pub struct CheckSummary {
    pub totals: CheckTotals,
    /// Whether something else had the volume in use.
    pub mounted: bool,
    /// Whether a repair was carried out.
    pub repaired: bool,
    /// The faults that are left.
    pub remaining: u64,
}

/// Shows findings and repairs as they come.
pub trait CheckReport: CheckObserver + RepairObserver {
    /// Called once the secret has been read.
    fn begin(&mut self, location: &Location);

    /// Called when all has been read, and before any repair.
    fn end_of_findings(&mut self, totals: &CheckTotals);
    /// Fails if anything so far has not been shown. No repair begins after that.
    fn check_printed(&mut self) -> Result<()>;
    fn finish(&mut self, summary: CheckSummary) -> Result<CheckSummary>;
}

/// Checks a volume, and fails unless all of it was checked and no fault is left.
pub fn check(context: &Context, options: &CheckOptions, report: &mut impl CheckReport) -> Result<()> {
    let unlocker = unlocker(context, &options.volume)?;
    let (location, volume) = (unlocker.location(), &unlocker.volume);
    let dir = location.dir();
    let lower = paths::open_folder(dir).or_cannot("open", dir)?;
    let repairable = volume.format() == Format::Native;
    if options.repair && !repairable {
        return Err(Diagnostic::new(
            format!("{} is a gocryptfs volume, and only Cryptfs's own format can be repaired", escape(dir)),
            "run the command without --repair, then restore the stored files that it names from a backup",
        ));
    }
    if options.strict && !repairable {
        return Err(checks::strict_needs_native(dir));
    }
    if options.strict && is_container(location) {
        return Err(refusals::not_strict(dir));
    }
    if options.repair {
        writable::check_unmounted(location, volume.format(), &options.volume)
            .map_err(reword_for_repair(dir))?;
    }

    let key = unlocker.unlock_for_check()?;
    let location = key.location();
    let summary = match options.repair {
        true => repair(context.console, &key, options.strict, report)?,
        false => check_only(&lower, &key, options.strict, report)?,
    };
    if summary.remaining > 0 {
        // A rekey that has half arrived looks like damage, and needs other advice.
        check_latest_key(&RootScan::new(location)?, key.key()).map_err(|error| error.with_code(DAMAGE))?;
    }
    let (dir, faults) = (escape(dir), output::count(summary.remaining, "fault"));
    match summary {
        CheckSummary { remaining: 1.., repaired: false, .. } => {
            let hint = if repairable {
                "restore those files from a backup if you have one, or run the command with --repair, \
                 which keeps the originals"
            } else {
                "restore what the report names from a backup, or copy the files into a new volume; \
                 keep this one, since what its view hides may be sound"
            };
            Err(Diagnostic::new(format!("found {faults} in {dir}"), hint).with_code(DAMAGE))
        }
        CheckSummary { remaining: 1.., .. } => Err(Diagnostic::new(
            format!("{faults} in {dir} could not be repaired"),
            "the report says why for each; once that is put right, repair again",
        )
        .with_code(DAMAGE)),
        CheckSummary { totals, .. } if totals.unencrypted + totals.retired > 0 => {
            Err(strays_found(location, &totals))
        }
        CheckSummary { totals, .. } if totals.unchecked > 0 => Err(Diagnostic::new(
            format!("not all of {dir} could be checked"),
            "the report says why; most often, run it as the files' owner or root, with no view mounted",
        )),
        _ => Ok(()),
    }
}

/// Turns to the spare if another volume's header has replaced that of an empty volume, which only the trust records
/// show. A user who accepts a key means the header's.
fn unlocker<'a>(context: &'a Context, spec: &'a VolumeSpec) -> Result<Unlocker<'a>> {
    let mut unlocker = Unlocker::new(context, spec)?;
    let location = unlocker.location();
    let is_known = |lineage| spec.accept_key.is_empty() && context.trust.has_seen_at(location, lineage);
    if let Some(scan) = RootScan::new(location)?.preferring_known_spare(is_known) {
        unlocker.volume = LockedVolume::open(&scan, spec.secrets.method())?;
    }
    Ok(unlocker)
}

fn reword_for_repair(dir: &Path) -> impl FnOnce(Diagnostic) -> Diagnostic {
    move |error| {
        let Some(Cause::AlreadyMounted(view)) = &error.cause else { return error };
        let message =
            format!("cannot repair the volume in {}: it is mounted on {}", escape(dir), escape(view));
        Diagnostic { message, ..error }
    }
}

fn strays_found(location: &Location, totals: &CheckTotals) -> Diagnostic {
    let kinds = [
        (totals.unencrypted, "unencrypted file", "", how_to_adopt(location)),
        (totals.retired, "file", " under a retired key", how_to_import(location)),
    ];
    let found = kinds.into_iter().filter(|&(number, ..)| number > 0);
    let (counts, hints): (Vec<_>, Vec<_>) =
        found.map(|(number, noun, rest, hint)| (output::count(number, noun) + rest, hint)).unzip();
    Diagnostic::new(format!("{} holds {}", escape(location.dir()), counts.join(" and ")), hints.join("; "))
}

/// A check without a repair, which may run while the volume is mounted.
fn check_only(
    lower: &OwnedFd,
    key: &ReadKey,
    strict: bool,
    report: &mut impl CheckReport,
) -> Result<CheckSummary> {
    let (location, dir) = (key.location(), key.location().dir());
    let claim = VolumeLock::new(lower, LockId::of_key(key.key()));
    let in_use_before = is_in_use(&claim, dir)?;
    crash::warn_if_unmended(&RootScan::new(location)?, key.key());
    report.begin(location);
    let mode = CheckMode { strict, mounted: in_use_before };
    let mut image = ImageCheck::new(key, report);
    let mut totals = check::check(location, key.key(), mode, &mut image)?;
    image.look_inside(key, in_use_before, &mut totals);
    report.end_of_findings(&totals);
    let mounted = in_use_before || is_in_use(&claim, dir)?;
    report.finish(CheckSummary { totals, mounted, repaired: false, remaining: totals.faults })
}

/// Whether a mount or a repair has the volume. Warns if so.
fn is_in_use(claim: &VolumeLock<'_>, dir: &Path) -> Result<bool> {
    let held = claim.is_held(dir)? || mounts::gocryptfs_writer_of(dir)?.is_some();
    if held {
        warn(
            format!(
                "{} is mounted or being repaired, so a write under way may look like a fault",
                escape(dir)
            ),
            "for a sure result, unmount it first",
        );
    }
    Ok(held)
}

fn repair(
    console: Console,
    key: &ReadKey,
    strict: bool,
    report: &mut impl CheckReport,
) -> Result<CheckSummary> {
    let claimed = ClaimedVolume::take(console, key.location(), [key]);
    let claimed = claimed.map_err(reword_for_repair(key.location().dir()))?;
    let scan = &claimed.scan;
    let key = &key.for_writing(scan)?;
    // After a rekey, a repair with the old key would put the old header in the place of the new one.
    check_latest_key(scan, key.key())?;
    // Recover from a crash first. A repair would keep the size of the unfinished files, and seal zeros for
    // what they lack.
    crash::mend(console, scan, key);

    let mut image = ImageCheck::new(key, report);
    image.prepare_repair(key)?;

    image.report().begin(key.location());
    let plan = RepairPlan::make(key, strict, &mut image)?;
    let mut totals = plan.totals();
    image.look_inside(key, false, &mut totals);
    image.report().end_of_findings(&totals);
    image.report().check_printed()?;
    let mendable = plan.mendable() + u64::from(image.has_fault);
    let repaired = mendable == 0 || !io::stdin().is_terminal() || is_confirmed(mendable)?;
    let remaining = match repaired {
        true => (plan.carry_out(image.report()) + u64::from(!image.repair(key))).min(totals.faults),
        false => totals.faults,
    };
    let summary = report.finish(CheckSummary { totals, mounted: false, repaired, remaining })?;
    if remaining + totals.unchecked == totals.unencrypted + totals.retired {
        // If an intent log cannot be removed, that costs the next mount only a search.
        let logs = DeadLog::find(scan, key.native()?);
        let _ = logs.and_then(|logs| logs.iter().try_for_each(|log| log.remove(key)));
    }
    Ok(summary)
}

fn is_confirmed(faults: u64) -> Result<bool> {
    let mut answer = Vec::new();
    write!(io::stderr(), "Repair {}? [y/N] ", output::count(faults, "fault"))
        .and_then(|()| io::stdin().lock().read_until(b'\n', &mut answer))
        .map_err(Diagnostic::cannot("ask at the terminal"))?;
    Ok(matches!(&*answer.trim_ascii().to_ascii_lowercase(), b"y" | b"yes"))
}

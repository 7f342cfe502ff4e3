//! `cryptfs check`: every refusal that needs no secret, then the key, then the check or the repair.

mod json;
mod printer;
mod words;

use std::io::{self, BufRead, IsTerminal, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use cryptfs_tools::check::{self, Options, Totals};
use cryptfs_tools::repair::Plan;
use cryptfs_volume::{Format, Key, Location, VolumeKey};

use self::printer::{Printer, Summary};
use crate::advice::{DAMAGE, Report};
use crate::args::Check;
use crate::checks::generation::check_latest;
use crate::claim::{Claim, Mark};
use crate::error::{Context, Error, Result, failure};
use crate::open::{Opened, Opening};
use crate::system::{mounts, paths};
use crate::warning::Warning;
use crate::words::strays::{how_to_adopt, how_to_import};
use crate::{crash, output};

/// Checks a volume, and fails unless all of it was checked and no fault is left.
pub fn run(args: &Check) -> Result<()> {
    let opening = Opening::new(&args.volume)?;
    let Opening { location, locked: volume, .. } = &opening;
    let dir = &location.dir;
    let lower = paths::open_folder(dir).context("open", dir)?;
    let repairable = volume.format() == Format::Native;
    if args.repair && !repairable {
        return Err(Error::RepairNeedsNative(dir.clone()));
    }
    if args.strict && volume.format() != Format::Native {
        return Err(Error::StrictNeedsNative(dir.clone()));
    }
    if args.repair
        && let Some(mark) = Mark::of_header(location, volume.format(), &args.volume.secrets)
    {
        Claim::new(&lower, mark).check_unserved(dir).map_err(Error::for_repair)?;
    }

    let Opened { location, key, .. } = opening.unlock_for_check()?;
    let summary = match &key {
        Key::Native(native) if args.repair => {
            let summary = repair(args, &location, &lower, native)?;
            if summary.remaining + summary.totals.unchecked
                == summary.totals.unencrypted + summary.totals.retired
            {
                // A log that stays costs the next mount only a search.
                let _ = cryptfs_volume::intent::discard(lower.as_fd(), native);
            }
            summary
        }
        _ => look(args, &location, &lower, &key)?,
    };
    let dir = dir.clone();
    if summary.remaining > 0 {
        // A rekey that has half arrived looks like damage, and needs other advice.
        check_latest(&location, &dir).map_err(|error| Report::from(error).with_code(DAMAGE))?;
    }
    match summary {
        Summary { remaining: faults @ 1.., repaired: false, .. } => {
            Err(Error::FaultsFound { dir, faults, repairable })
        }
        Summary { remaining: faults @ 1.., .. } => Err(Error::FaultsRemain { dir, faults }),
        Summary { totals, .. } if totals.unencrypted + totals.retired > 0 => {
            Err(strays_found(&location, &totals))
        }
        Summary { totals, .. } if totals.unchecked > 0 => Err(Error::NotAllChecked(dir)),
        _ => Ok(()),
    }
}

fn strays_found(location: &Location, totals: &Totals) -> Error {
    let kinds = [
        (totals.unencrypted, "unencrypted file", "", how_to_adopt(location)),
        (totals.retired, "file", " under a retired key", how_to_import(location)),
    ];
    let found = kinds.into_iter().filter(|&(number, ..)| number > 0);
    let (counts, hints): (Vec<_>, Vec<_>) =
        found.map(|(number, noun, rest, hint)| (output::count(number, noun) + rest, hint)).unzip();
    failure(format!("{} holds {}", output::escape(&location.dir), counts.join(" and ")), hints.join("; "))
}

fn look(args: &Check, location: &Location, lower: &OwnedFd, key: &Key) -> Result<Summary> {
    let dir = &location.dir;
    let claim = Claim::new(lower, Mark::of_key(key));
    let in_use_before = is_in_use(&claim, dir)?;
    crash::warn_if_unmended(dir, key);
    let mut printer = Printer::new(args, location);
    let options = Options { strict: args.strict, mounted: in_use_before };
    let totals = check::check(location, key, options, &mut printer)?;
    printer.end_of_findings(&totals);
    let mounted = in_use_before || is_in_use(&claim, dir)?;
    printer.finish(Summary { totals, mounted, repaired: false, remaining: totals.faults })
}

/// Warns if it is.
fn is_in_use(claim: &Claim<'_>, dir: &Path) -> Result<bool> {
    let held = claim.is_held(dir)? || mounts::gocryptfs_writer_of(dir)?.is_some();
    if held {
        Warning::CheckingInUse(dir).show();
    }
    Ok(held)
}

fn repair(args: &Check, location: &Location, lower: &OwnedFd, key: &VolumeKey) -> Result<Summary> {
    let (dir, claim) = (&location.dir, Claim::new(lower, Mark::of_key(&Key::Native(key.clone()))));
    // It is held until the lower folder is closed.
    claim.take(dir).map_err(Error::for_repair)?;
    claim.advertise_repair().context("lock", dir)?;
    cryptfs_tools::convert::check_none_with(location, &Key::Native(key.clone()))?;
    // A repair would put the old header in the place of the new one.
    check_latest(location, dir)?;
    // A repair would keep the size of such files, and seal zeros for what they lack.
    crash::mend(lower, key, dir);

    let mut printer = Printer::new(args, location);
    let plan = Plan::make(location, key, args.strict, &mut printer)?;
    let totals = plan.totals();
    printer.end_of_findings(&totals);
    printer.check_printed()?;
    let repaired = plan.mendable() == 0 || !io::stdin().is_terminal() || is_confirmed(plan.mendable())?;
    let remaining = if repaired { plan.carry_out(&mut printer) } else { totals.faults };
    printer.finish(Summary { totals, mounted: false, repaired, remaining })
}

fn is_confirmed(faults: u64) -> Result<bool> {
    let mut answer = Vec::new();
    write!(io::stderr(), "Repair {}? [y/N] ", output::count(faults, "fault"))
        .and_then(|()| io::stdin().lock().read_until(b'\n', &mut answer))
        .map_err(Error::system("ask at the terminal"))?;
    Ok(matches!(&*answer.trim_ascii().to_ascii_lowercase(), b"y" | b"yes"))
}

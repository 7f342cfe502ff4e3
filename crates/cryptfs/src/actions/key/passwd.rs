//! `cryptfs passwd`: a new passphrase for a volume of either format.

use std::path::PathBuf;

use clap::Args;
use cryptfs_volume::keys::{ConfigChange, HolderKind, KdfCost, SlotInfo, SlotLabel, SlotPosition};
use cryptfs_volume::{Format, Location, ReadKey, RootScan};
use zeroize::Zeroizing;

use super::new_slot::{NewSecrets, SlotPlan, SlotRequest, missing_from_pipe};
use super::slots::{claimed, put_access};
use super::{finish, locate, verified_header};
use crate::context::Context;
use crate::diagnostic::{Diagnostic, Result, warn};
use crate::open::{Unlocker, VolumeSpec};
use crate::output::slots::{labelled, labels, quoted};
use crate::output::{command_line, escape, volume_title};
use crate::secret::SecretSource;
use crate::values;

const CHANGED: &str = "Passphrase changed.\n";

#[derive(Args)]
pub struct PasswdArgs {
    #[command(flatten)]
    pub volume: VolumeSpec,
    /// Read the new passphrase from the first line of FILE [default: the pipe's next line, else a prompt]
    #[arg(long, value_name = "FILE")]
    pub new_passphrase_file: Option<PathBuf>,
    /// The slot to change [default: the one that opens; with --recovery-key, the only one of a passphrase]
    #[arg(long, value_parser = values::label)]
    pub label: Option<SlotLabel>,
    /// Make the new passphrase cheap to try, and so to guess: for tests (gocryptfs: the cost always stays)
    #[arg(long, value_name = "COST", value_parser = values::kdf_cost())]
    pub kdf_cost: Option<KdfCost>,
    /// Accept a passphrase of under 16 characters
    #[arg(long)]
    pub allow_short_passphrase: bool,
}

/// A passphrase that has just been set.
pub struct NewPassphrase {
    /// The volume. A recovery key that came without a name can have turned out to be a further key's.
    pub location: Location,
    /// Without a line end. As the first line of a pipe, they give the same passphrase again.
    pub bytes: Zeroizing<Vec<u8>>,
}

/// Unlocks the volume, which may be mounted, and replaces a passphrase. The master key stays.
pub fn passwd(context: &Context, args: &PasswdArgs) -> Result<NewPassphrase> {
    let unlocker = &Unlocker::at(context, &args.volume, &locate(&args.volume)?)?;
    match unlocker.volume.format() {
        Format::Native => change_slot(unlocker, args),
        Format::Gocryptfs => change_config(unlocker, args),
    }
}

fn change_slot(unlocker: &Unlocker<'_>, args: &PasswdArgs) -> Result<NewPassphrase> {
    if let (Some(label), Some(members)) = (&args.label, claimed(unlocker)) {
        check_has_passphrase(labelled(label, &members, unlocker.location())?, unlocker.location())?;
    }
    let key = unlocker.unlock()?;
    let members = verified_header(&key)?.members;
    let old = match &args.label {
        Some(label) => labelled(label, &members, unlocker.location())?,
        None => default_slot(&key, &members)?,
    };
    check_has_passphrase(old, key.location())?;

    let secrets = NewSecrets {
        new_passphrase: args.new_passphrase_file.is_none().into(),
        new_passphrase_file: Vec::from_iter(args.new_passphrase_file.clone()),
        new_key_file: Vec::from_iter(key_file_to_keep(old, &key, &args.volume)?),
        kdf_cost: args.kdf_cost,
        allow_short_passphrase: args.allow_short_passphrase,
    };
    let request = SlotRequest { recipient: Vec::new(), threshold: None, secrets };
    let plan = SlotPlan::of(&request, unlocker)?;
    let (access, factors) = plan.access(key.location())?;
    let bytes = factors[0].passphrase().expect("the request names a passphrase").bytes().to_vec().into();
    let change = put_access(unlocker.context, &key, SlotPosition::Over(old), &access)?;
    finish(unlocker.context, &key, &change, CHANGED)?;
    Ok(NewPassphrase { location: key.location().clone(), bytes })
}

/// Another member's passphrase is replaced only if its label is given.
fn default_slot<'a>(key: &'a ReadKey, members: &'a [SlotInfo]) -> Result<&'a SlotInfo> {
    if let Some(opened) = key.slot() {
        return Ok(opened);
    }
    let title = volume_title(key.location());
    match Vec::from_iter(members.iter().filter(|member| has_passphrase(member)))[..] {
        [only] => Ok(only),
        [] => Err(Diagnostic::new(
            format!("no slot of {title} has a passphrase of its own"),
            format!("`{}` adds one", command_line("key recover", key.location())),
        )),
        ref several => Err(Diagnostic::usage(
            format!("{title} has several passphrases: {}", labels(several.iter().copied())),
            "say which one to change with --label",
        )),
    }
}

fn has_passphrase(slot: &SlotInfo) -> bool {
    matches!(slot.holders[..], [(HolderKind::Passphrase | HolderKind::PassphraseAndKeyFile, _)])
}

fn check_has_passphrase(slot: &SlotInfo, location: &Location) -> Result<()> {
    let hint = match slot.holders[..] {
        _ if has_passphrase(slot) => return Ok(()),
        [(HolderKind::Ssh, _)] => {
            "`ssh-keygen -p` changes that of a private key; for another slot, pass --label"
        }
        [_] => "name a passphrase's slot with --label, or add one with `cryptfs key add`",
        _ => "a split slot is replaced as a whole, with `cryptfs key change`; for another slot, pass --label",
    };
    let line = format!(
        "the slot {} of {} has no passphrase of its own",
        quoted(&slot.label),
        volume_title(location)
    );
    Err(Diagnostic::usage(line, hint))
}

/// A slot that takes a key file too must not lose it. Only the file that has just opened the slot is known to be its own.
fn key_file_to_keep(slot: &SlotInfo, key: &ReadKey, spec: &VolumeSpec) -> Result<Option<PathBuf>> {
    match (slot.holders[0].0, &spec.secrets.key_file[..]) {
        (HolderKind::Passphrase, _) => Ok(None),
        (_, [file]) if key.slot() == Some(slot) => Ok(Some(file.clone())),
        _ => Err(Diagnostic::usage(
            format!("the slot {} takes a passphrase and a key file", quoted(&slot.label)),
            "unlock with its passphrase and that one --key-file, or name both anew with `cryptfs key change`",
        )),
    }
}

fn change_config(unlocker: &Unlocker<'_>, args: &PasswdArgs) -> Result<NewPassphrase> {
    let (context, location) = (unlocker.context, unlocker.location());
    if args.label.is_some() {
        let line = format!("{} is a gocryptfs volume, which has no slots", escape(location.dir()));
        return Err(Diagnostic::usage(line, "leave out --label"));
    }
    let change = ConfigChange::of(&unlocker.volume)?;
    let key = unlocker.unlock()?;
    change.check(&key)?;
    let source = SecretSource::new(&context.input, args.new_passphrase_file.as_deref());
    let passphrase = source
        .new_raw_passphrase(location.dir(), args.allow_short_passphrase)
        .map_err(|error| missing_from_pipe(source, error))?;
    let kept = change.write(&key.for_writing(&RootScan::new(location)?)?, &passphrase)?;

    context.console.done(CHANGED);
    if let Some(kept) = kept {
        context.console.done(&format!(
            "The old config is kept as {}, and still opens with the old passphrase.\n\
             Delete it once the new one has opened your files.\n",
            escape(kept)
        ));
    }
    if !passphrase.is_plain_text() {
        warn(
            "the new passphrase has a CR, a byte order mark or other bytes that are hard to type, and gocryptfs counts them",
            "keep the file that it came from, or change it again from a file in UTF-8 with LF line ends",
        );
    }
    Ok(NewPassphrase { location: location.clone(), bytes: passphrase.bytes().to_vec().into() })
}

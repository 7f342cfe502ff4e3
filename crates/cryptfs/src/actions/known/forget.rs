//! `cryptfs forget`: drops what this user's machine remembers of a volume. The volume itself stays as it is.

use std::path::PathBuf;

use clap::Args;

use super::resolve;
use crate::context::Context;
use crate::diagnostic::{Diagnostic, Result};
use crate::open::VolumeSpec;
use crate::output::escape;
use crate::secret::confirm;
use crate::secret::keyring::KeyringItem;
use crate::volume_list::{KnownVolumes, ListedVolume, VolumeFields};

#[derive(Args)]
pub struct ForgetArgs {
    /// The volume's name, its folder or its view
    pub name: PathBuf,
    /// Only take its passphrase out of the keyring
    #[arg(long)]
    pub passphrase: bool,
    /// Do not ask before deleting the passphrase from the keyring
    #[arg(long)]
    pub yes: bool,
}

/// Drops a volume's entry, its passphrase in the keyring and its trust records.
pub fn forget(context: &Context, args: &ForgetArgs) -> Result<()> {
    let known = KnownVolumes::read()?;
    // An entry with a mistake must be removable too, so a name is not resolved any further.
    let named = resolve::is_only_a_name(&args.name)
        .then(|| known.named(&args.name)?.ok_or_else(|| known.unknown(&args.name)));
    let mut spec = VolumeSpec { dir: args.name.clone(), ..VolumeSpec::default() };
    let entry = match named.transpose()? {
        Some(entry) => Some(entry.clone()),
        None => resolve::find_volume(context.console, &known, &mut spec)?,
    };
    let question = "This deletes the passphrase from the keyring. Do you know it, or have the recovery key?";
    if entry.as_ref().is_some_and(|it| it.fields.keyring.is_some())
        && !args.yes
        && confirm(question) == Some(false)
    {
        return Err(Diagnostic::new(
            "nothing was forgotten",
            "`cryptfs passwd` can set a passphrase that you know",
        ));
    }
    let text = match entry {
        Some(entry) if args.passphrase => forget_passphrase(&entry)?,
        Some(entry) => forget_entry(context, &entry)?,
        None if args.passphrase || known.named(&args.name)?.is_some() => {
            let line = format!("the folder {} is not in the list of volumes", escape(spec.location()?.dir()));
            return Err(Diagnostic::new(line, "`cryptfs list` shows the volumes, and their folders"));
        }
        // `mount` leaves trust records and no entry.
        None => {
            let location = spec.location()?;
            context.trust.forget(&location)?;
            format!("{} is not in the list. No trust records of it are left.\n", escape(location.dir()))
        }
    };
    context.console.done(&text);
    Ok(())
}

fn forget_passphrase(entry: &ListedVolume) -> Result<String> {
    let name = escape(entry.name());
    let Some(item) = entry.keyring_item() else {
        return Ok(format!("The passphrase of {name} is not in the keyring.\n"));
    };
    item.delete()?;
    entry.list.replace(Some(&entry.fields), Some(&VolumeFields { keyring: None, ..entry.fields.clone() }))?;
    Ok(format!("Took the passphrase of {name} out of the keyring.\n"))
}

fn forget_entry(context: &Context, entry: &ListedVolume) -> Result<String> {
    let name = escape(entry.name());
    if entry.list.is_administrators() {
        let line = format!("{name} is in the administrator's list, {}", escape(&entry.list.path));
        return Err(Diagnostic::new(line, "have root take it out of that file"));
    }
    entry.location().ok().map(|location| context.trust.forget(&location)).transpose()?;
    entry.keyring_item().inspect(KeyringItem::delete_or_warn);
    entry.list.replace(Some(&entry.fields), None)?;
    let view = resolve::mounted_view(entry).ok().flatten();
    let rest = view.map_or(String::new(), |view| format!(" It is still mounted on {}.", escape(view.point)));
    Ok(format!("Forgot {name}. Its files stay in {}.{rest}\n", escape(&entry.fields.dir)))
}

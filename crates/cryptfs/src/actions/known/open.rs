//! `cryptfs open`: works out the volume's entry in the list, opens the volume, and then stores the entry.

use std::path::Path;

use clap::{Arg, Args};
use nix::unistd::{User, geteuid};

use super::usable::{Demands, make_usable};
use super::{entry, resolve};
use crate::actions::mount::{self, MountRequest};
use crate::context::Context;
use crate::diagnostic::{Cause, Diagnostic, Result};
use crate::mount_options::Scope;
use crate::os::{mounts, paths};
use crate::output::escape;
use crate::secret::keyring::KeyringItem;
use crate::secret::{KeyringUse, SecretInput};
use crate::volume_list::{self, KnownVolumes, ListedVolume, VolumeFields, check_name, login};

const REMEMBERING: &str = "Remembering";

#[derive(Args)]
#[command(mut_args = reword)]
pub struct OpenArgs {
    #[command(flatten)]
    pub request: MountRequest,
    /// Remember the volume under this name [default: its folder's]
    #[arg(long = "as", help_heading = REMEMBERING, value_name = "NAME", value_parser = check_name)]
    pub alias: Option<String>,
    /// Save the passphrase in the desktop's keyring
    #[arg(long, help_heading = REMEMBERING, conflicts_with = "recovery_key")]
    pub remember: bool,
    /// Have pam_cryptfs open it at each login, with the login password
    #[arg(long, help_heading = REMEMBERING)]
    pub login: bool,
    /// With no terminal and no askpass program, ask through systemd's password agents
    #[arg(long)]
    pub ask_systemd: bool,
}

fn reword(flag: Arg) -> Arg {
    match flag.get_id().as_str() {
        "dir" => flag.help("The folder that holds the encrypted files, or from the second time on its name"),
        "view" => flag.help("The empty folder that will show the clear text, made if missing; with it, the flags are remembered"),
        "foreground" => flag.hide(true),
        _ => flag,
    }
}

/// Mounts or unlocks a volume, unless it is open. A volume that is new to the list, or is given with a view, has its
/// flags remembered. The list changes only once the volume is open.
pub fn open(context: &Context, mut args: OpenArgs) -> Result<()> {
    let (console, request) = (context.console, &mut args.request);
    if request.foreground {
        return Err(Diagnostic::usage(
            "`open` returns once the view works",
            "for --foreground, use `cryptfs mount`",
        ));
    }
    let known = KnownVolumes::read()?;
    check_view_is_no_volume(&known, request)?;
    let old = find_entry(context, &known, request)?;
    let (keeps_flags, has_flags) = (old.is_none() || request.view.is_some(), has_flags(request));
    match &old {
        Some(old) => {
            entry::complete(request, old)?;
            // The folder of a known volume is empty when its disk is away, and must not get a new volume then.
            request.init = false;
            if mounts::is_gocryptfs_view(&old.view()?)? {
                resolve::open_elsewhere(old).map_or(Ok(()), Err)?;
            }
        }
        None => request.view = Some(mount::view_for(context, request)?),
    }
    let new = plan_entry(&args, old.as_ref(), keeps_flags)?;
    let is_changed = old.as_ref().is_none_or(|old| old.fields != new.fields);
    if is_changed {
        check_entry(&known, &new, old.as_ref())?;
    }

    let (old_item, new_item) = (old.as_ref().and_then(ListedVolume::keyring_item), new.keyring_item());
    let secrets = &mut args.request.volume.secrets;
    // A way to unlock that has not been tried must not take the place of one that works.
    let demands = Demands {
        this_view: keeps_flags,
        proven_secret: args.remember || (is_changed && secrets.names_any()),
    };
    if let Some(old) = old.as_ref().filter(|_| !secrets.names_any()) {
        *secrets = old.secrets()?;
    }
    if let Some(item) = new_item.as_ref().filter(|_| args.remember) {
        item.probe()?;
        (secrets.keyring, secrets.is_remembered) = (Some(KeyringUse::Save(item.clone())), false);
    }
    let input = if args.ask_systemd { SecretInput::stdin_or_agent() } else { context.input.clone() };
    let outcome =
        make_usable(&Context { input, ..context.clone() }, &args.request, demands).and_then(|outcome| {
            if is_changed {
                new.list.replace(old.as_ref().map(|old| &old.fields), Some(&new.fields)).map_err(
                    |error| Diagnostic {
                        message: format!("the volume is open, but is not remembered: {error}"),
                        ..error
                    },
                )?;
            }
            Ok(outcome)
        });
    // The keyring keeps no passphrase that the list does not lead to.
    match (&old_item, &new_item, &outcome) {
        (None, Some(unused), Err(_)) => drop(unused.delete()),
        (Some(unused), None, Ok(_)) => unused.delete_or_warn(),
        _ => {}
    }

    let name = escape(new.name());
    let outcome = outcome.map_err(|error| resolve::explain_missing(old.as_ref(), error))?;
    console.done(&format!("{name} {outcome}.\n"));
    if let Some(was) =
        old.as_ref().and_then(|old| old.view().ok()).filter(|was| new.view().is_ok_and(|it| it != *was))
    {
        console.note(&format!("its view used to be {}", escape(was)));
    }
    if is_changed {
        console.done(&format!("From now on, `cryptfs open {}` opens it.\n", shell_word(&name)));
    }
    if has_flags && !keeps_flags && !args.remember {
        console.note("the flags hold for this time only; give VIEW too, and they are remembered");
    }
    Ok(())
}

/// Refuses `cryptfs open ONE OTHER`, which is meant to open two volumes.
fn check_view_is_no_volume(known: &KnownVolumes, request: &MountRequest) -> Result<()> {
    let named = |word: &Path| known.named(word).ok().flatten();
    match (named(&request.volume.dir), request.view.as_deref().and_then(named)) {
        (Some(one), Some(other)) if one.fields != other.fields => Err(Diagnostic::usage(
            format!("{} is the name of another volume, and cannot be the view", escape(other.name())),
            "open one volume at a time; for a folder of that name, put ./ before it",
        )),
        _ => Ok(()),
    }
}

/// Makes `request` name the volume that is meant, and gives its entry if it has one.
fn find_entry(
    context: &Context,
    known: &KnownVolumes,
    request: &mut MountRequest,
) -> Result<Option<ListedVolume>> {
    resolve::unswap(context.console, request);
    let spec = &mut request.volume;
    if resolve::is_only_a_name(&spec.dir) && known.named(&spec.dir)?.is_none() {
        return if request.init { Ok(None) } else { Err(known.unknown(&spec.dir)) };
    }
    if let Some(entry) = resolve::find_volume(context.console, known, spec)? {
        return Ok(Some(entry));
    }
    let location = spec.location()?;
    match crate::open::peek(&location) {
        // That there is no volume matters more than that its name would be taken.
        Err(error) if matches!(error.cause, Some(Cause::NoVolume(_))) => {
            let may_work =
                request.init || spec.secrets.recovery_key || mounts::view_at(location.dir())?.is_some();
            if may_work { Ok(None) } else { Err(error) }
        }
        // The trust store knows a volume that has moved by its ID, and gives the view that it had.
        _ => Ok(context.trust.last_view(&location).and_then(|view| known.shown_on(&view)).cloned().filter(
            |entry| entry.is_missing() && entry.location().is_ok_and(|it| it.name() == location.name()),
        )),
    }
}

fn has_flags(request: &MountRequest) -> bool {
    let MountRequest { volume, options, scope, idle, expire, ciphertext, .. } = request;
    (volume.secrets.names_any() && !volume.secrets.recovery_key)
        || !options.given.is_empty()
        || *scope != Scope::default()
        || idle.or(*expire).is_some()
        || ciphertext.is_some()
}

/// `name` as it has to be typed.
fn shell_word(name: &str) -> String {
    let is_plain = name.chars().all(|it| it.is_alphanumeric() || "-_.+@".contains(it));
    if is_plain { name.into() } else { format!("'{}'", name.replace('\'', r"'\''")) }
}

/// The entry that the volume is to have afterwards.
fn plan_entry(args: &OpenArgs, old: Option<&ListedVolume>, keeps_flags: bool) -> Result<ListedVolume> {
    let mut new = match old {
        Some(old) => old.clone(),
        None => ListedVolume {
            list: volume_list::own_list()?,
            fields: VolumeFields { login: Some(false), ..VolumeFields::default() },
        },
    };
    if old.is_none_or(|old| args.request.volume.location().is_ok_and(|it| !old.is_at(&it))) {
        new.take_location(&args.request.volume)?;
        // A volume that has moved keeps its name.
        new.fields.alias = old.map(ListedVolume::name).filter(|name| *name != new.fields.default_name());
    }
    if keeps_flags {
        new.take_settings(&args.request)?;
    }
    // The keyring's passphrase may be that of an identity, so the two are remembered together.
    if keeps_flags || args.remember {
        new.take_secrets(&args.request.volume.secrets)?;
    }
    let fields = &mut new.fields;
    fields.alias = args.alias.clone().or(fields.alias.take());
    if args.remember {
        let id = old.and_then(|old| old.fields.keyring.clone()).map_or_else(KeyringItem::new_id, Ok)?;
        (fields.keyring, fields.passphrase_file, fields.passphrase_command) = (Some(id), None, None);
    }
    if args.login && fields.login == Some(false) {
        fields.login = Some(true);
    }
    // The administrator's list stays as it is. The user's own entry comes before it, and logins do not read that.
    if new.list.is_administrators() && old.is_some_and(|old| old.fields != new.fields) {
        (new.list, new.fields.login) = (volume_list::own_list()?, Some(false));
    }
    Ok(new)
}

/// Refuses an entry that could not be found again, or that would not do what was asked.
fn check_entry(known: &KnownVolumes, new: &ListedVolume, old: Option<&ListedVolume>) -> Result<()> {
    let (name, location, list) = (new.name(), new.location()?, &new.list.path);
    check_name(&name)
        .map_err(|_| Diagnostic::new(format!("{} cannot be a name", escape(&name)), "pass --as NAME"))?;
    if let Some(other) =
        known.0.iter().find(|it| it.name() == name && old.is_none_or(|old| old.fields != it.fields))
    {
        let name = escape(&name);
        return Err(Diagnostic::new(
            format!("the name {name} is taken by the volume in {}", escape(&other.fields.dir)),
            format!(
                "pass --as NAME; if that volume has moved here, change its dir in {}",
                escape(&other.list.path)
            ),
        ));
    }
    if new.hides_list()? || (paths::resolve(list)?.starts_with(location.dir())) {
        return Err(Diagnostic::new(
            format!("cannot remember this volume: the list {} lies in its folder or its view", escape(list)),
            "use `cryptfs mount`, or pam_cryptfs for a home folder",
        ));
    }
    if new.opens_at_login() && !old.is_some_and(ListedVolume::opens_at_login) {
        let read = User::from_uid(geteuid())
            .ok()
            .flatten()
            .map(|user| login::find(&user).unwrap_or(login::users_list(&user)));
        if read.as_ref().is_none_or(|read| paths::resolve(&read.path).ok() != paths::resolve(list).ok()) {
            let read = read.map_or("no list".into(), |read| escape(read.path));
            let line = format!("your logins read {read}, and not {}", escape(list));
            return Err(Diagnostic::new(
                line,
                "leave out --login, and add the volume to the list that they read",
            ));
        }
        if known.0.iter().filter(|it| it.opens_at_login()).count() >= login::MAX_VOLUMES {
            let line = format!("a login opens {} volumes at most", login::MAX_VOLUMES);
            return Err(Diagnostic::new(line, "leave out --login, and pass --remember"));
        }
    }
    Ok(())
}

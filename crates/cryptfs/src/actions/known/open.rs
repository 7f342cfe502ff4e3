//! `cryptfs open`: does whatever a volume needs to be usable, and remembers how.

use std::path::Path;

use clap::{Arg, Args};
use cryptfs_volume::Location;
use nix::unistd::{User, geteuid};

use super::{entry, resolve};
use crate::actions::mount::{self, MountRequest};
use crate::actions::status::ViewStatus;
use crate::actions::{unlock, unmount};
use crate::context::Context;
use crate::control::UnlockPurpose;
use crate::control::handle::DaemonHandle;
use crate::diagnostic::{Cause, Diagnostic, Result};
use crate::mount_options::Scope;
use crate::os::{self, mounts, paths};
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
    resolve::unswap(console, request);
    let is_unknown_word =
        resolve::is_only_a_name(&request.volume.dir) && known.named(&request.volume.dir)?.is_none();
    let old = match (is_unknown_word, request.init) {
        (true, false) => return Err(known.unknown(&request.volume.dir)),
        (true, true) => None,
        (false, _) => resolve::find_volume(console, &mut request.volume)?,
    };
    let keeps_flags = old.is_none() || request.view.is_some();
    let has_flags = has_flags(request);
    match &old {
        Some(old) => {
            entry::complete(request, old)?;
            // The folder of a known volume is empty when its disk is away, and must not get a new volume then.
            request.init = false;
        }
        None => {
            // That there is no volume matters more than that its name would be taken.
            if let (Err(error), false) = (crate::open::peek(&request.volume.location()?), request.init)
                && matches!(error.cause, Some(Cause::NoVolume(_)))
                && mounts::view_at(request.volume.location()?.dir())?.is_none()
                && !request.volume.secrets.recovery_key
            {
                return Err(error);
            }
            request.view = Some(mount::view_for(context, request)?);
        }
    }
    let new = plan_entry(&args, old.as_ref(), keeps_flags)?;
    let is_changed = old.as_ref().is_none_or(|old| old.fields != new.fields);
    if is_changed {
        check_entry(&known, &new, old.as_ref())?;
    }

    let item = KeyringItem::of(&new.location()?);
    let secrets = &mut args.request.volume.secrets;
    if let Some(old) = old.as_ref().filter(|_| !secrets.names_any()) {
        *secrets = old.secrets()?;
    }
    if args.remember {
        item.probe()?;
        (secrets.keyring, secrets.is_remembered) = (Some(KeyringUse::Save(item.clone())), false);
    }
    let input = if args.ask_systemd { SecretInput::stdin_or_agent() } else { context.input.clone() };
    let was_saved = old.as_ref().is_some_and(|old| old.fields.remember == Some(true));
    let outcome =
        make_usable(&Context { input, ..context.clone() }, &args.request, &new, keeps_flags, args.remember);
    // A volume that has just been created may have no other copy of its passphrase.
    if outcome.is_err() && args.remember && !was_saved && !args.request.init {
        let _ = item.delete();
    }
    let outcome = outcome?;

    let name = escape(new.name());
    let mut text = format!("{name} {outcome}.\n");
    if is_changed {
        new.list.replace(old.as_ref().map(|old| &old.fields), Some(&new.fields)).map_err(|error| {
            Diagnostic { message: format!("the volume is open, but is not remembered: {error}"), ..error }
        })?;
        text += &format!("From now on, `cryptfs open {}` opens it.\n", shell_word(&name));
    }
    if was_saved && new.fields.remember != Some(true) {
        item.delete()?;
    }
    console.done(&text);
    if has_flags && !keeps_flags && !args.remember {
        console.note("the flags hold for this time only; give VIEW too, and they are remembered");
    }
    Ok(())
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
        (fields.remember, fields.passphrase_file, fields.passphrase_command) = (Some(true), None, None);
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
    if let Some(other) = known.0.iter().find(|it| it.name() == name && !it.is_at(&location)) {
        let name = escape(&name);
        return Err(Diagnostic::new(
            format!("the name {name} is taken by the volume in {}", escape(&other.fields.dir)),
            format!(
                "pass --as NAME; if that volume has moved here, run `cryptfs forget {}` first",
                shell_word(&name)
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

/// Mounts, unlocks, replaces a view that no longer works, or does nothing. Gives the end of a sentence that says which.
fn make_usable(
    context: &Context,
    request: &MountRequest,
    entry: &ListedVolume,
    wants_view: bool,
    wants_passphrase: bool,
) -> Result<String> {
    let (location, view) = (request.volume.location()?, entry.view()?);
    close_if_stopped(&location, &view)?;
    let is_usable = |it: &DaemonHandle| !it.volume.private && (!wants_view || it.view == view);
    let Some(daemon) = DaemonHandle::serving(&location)?.filter(is_usable) else {
        mount::mount(context, request)?;
        return Ok(format!("is open at {}", escape(view)));
    };
    let view = escape(&daemon.view);
    let mut lacking =
        request.options.safeguards().into_iter().filter(|it| !daemon.volume.safeguards.contains(it));
    let is_too_wide =
        request.scope == Scope::Session && !daemon.volume.session_scope && daemon.volume.logins.is_empty();
    if let Some(option) = lacking.next().or(is_too_wide.then(|| "--scope session".into())) {
        return Err(Diagnostic::new(
            format!("the volume is mounted on {view} already, without {option}"),
            "run `cryptfs close` on it first",
        ));
    }
    let is_shut_out = || daemon.volume.session_scope && daemon.view.read_dir().is_err();
    if !daemon.volume.needs_key() && !wants_passphrase && !is_shut_out() {
        if request.idle.or(request.expire).is_some() && !has_timeout(&daemon.view) {
            context
                .console
                .note("it was mounted without a timeout, and gets that once it is closed and opened again");
        }
        return Ok(format!("is open already, at {view}"));
    }
    unlock::show_key(context, &daemon, &request.volume, UnlockPurpose::Caller, &mut None)?;
    Ok(format!("is open at {view}"))
}

fn has_timeout(view: &Path) -> bool {
    let status = mounts::view_at(view).ok().flatten().and_then(|it| ViewStatus::brief(it).status);
    status.is_some_and(|it| it.idle_seconds.or(it.seconds_left).is_some())
}

/// Unmounts a view that has stopped because its folder was replaced, as by a disk that was plugged in again.
fn close_if_stopped(location: &Location, view: &Path) -> Result<()> {
    let is_own = |it: &mounts::MountEntry| it.is_view_of(location.dir()) && it.owner == Some(os::own_user());
    let status = mounts::view_at(view)?.filter(is_own).and_then(|it| ViewStatus::brief(it).status);
    // While the folder is away, the view can still go on once it is back.
    if status.is_some_and(|it| it.lower_replaced || it.lower_deleted) && crate::open::peek(location).is_ok() {
        // `unmount` leaves the working folder, against which the flags' paths are read.
        let folder = std::env::current_dir();
        unmount::unmount(view, false)?;
        let _ = folder.and_then(std::env::set_current_dir);
    }
    Ok(())
}

//! Logging in and out. A volume that fails is reported, and the next one is tried.

use nix::unistd::User;

use super::channel::PamChannel;
use crate::actions::mount::{MountRequest, keyless};
use crate::actions::unlock::UnlockArgs;
use crate::actions::{self, join};
use crate::context::Context;
use crate::control::client::DaemonState;
use crate::control::handle::DaemonHandle;
use crate::control::{DaemonStatus, Request, UnlockPurpose};
use crate::diagnostic::{Diagnostic, Result, WRONG_KEY};
use crate::os::mounts::{self, MountEntry};
use crate::os::paths;
use crate::output::{self, Console, escape};
use crate::secret::SecretInput;
use crate::volume_list::{self, ListedSettings, ListedVolume};

/// Gives each listed volume a view, and unlocks it if there is a password.
pub fn open(user: &User, login: i32, password: Option<&[u8]>, channel: &PamChannel) -> Result<()> {
    let opened = open_listed(user, login, password, channel);
    // A mistake in the list must not leave the login to save clear files among a home folder's encrypted ones.
    if let Some(home) = volume_list::login::unlisted_home(user) {
        mount_locked(user, &home, login, channel)?;
    }
    opened
}

fn open_listed(user: &User, login: i32, password: Option<&[u8]>, channel: &PamChannel) -> Result<()> {
    let (context, entries) = super::read_list(user)?;
    // Mount every view locked before deriving any key, so that no folder is left uncovered if the time runs out.
    let mounted = Vec::from_iter(entries.iter().map(|entry| mount_locked(user, entry, login, channel)));
    for (entry, mut outcome) in entries.iter().zip(mounted) {
        // Try again: this volume may be stored within one that has been unlocked since.
        if outcome.is_err() && entries.len() > 1 {
            outcome = mount_locked(user, entry, login, channel);
        }
        let outcome = match password {
            Some(password) if entry.hides_list().is_ok_and(|it| !it) => {
                unlock_one(&context, entry, login, password, channel)
            }
            _ => outcome,
        };
        if let Err(error) = outcome {
            channel.report(error);
        }
    }
    let (own, administrators) =
        (volume_list::login::users_list(user), volume_list::login::administrators_list(user));
    if administrators.exists()
        && volume_list::login::is_in_use(&own)
        && !paths::is_same(&own.path, &administrators.path)
    {
        output::tell(
            "warning",
            &format!(
                "{} is ignored at login, since there is {}",
                escape(own.path),
                escape(administrators.path)
            ),
        );
    }
    Ok(())
}

fn mount_locked(user: &User, entry: &ListedVolume, login: i32, channel: &PamChannel) -> Result<()> {
    if entry.hides_list()? {
        return Err(Diagnostic::new(
            format!("the view {} would hide the list that names it", escape(entry.view()?)),
            format!(
                "have root move the list to {}",
                escape(volume_list::login::administrators_list(user).path)
            ),
        ));
    }
    let (request, view) = (mount_request(entry)?, entry.view()?);
    let _lock = volume_list::login::lock(&entry.list);
    let outcome = keyless::mount_for_login(Console::default(), &request, &view, login);
    channel.pass_on();
    outcome
}

/// If the volume has no view yet, this tries an ordinary mount, whose error tells why.
fn unlock_one(
    context: &Context,
    entry: &ListedVolume,
    login: i32,
    password: &[u8],
    channel: &PamChannel,
) -> Result<()> {
    let (request, view) = (mount_request(entry)?, entry.view()?);
    let context = Context { input: SecretInput::value(password), ..context.clone() };
    let outcome = join::join_or_mount(&context, &request, &view, UnlockPurpose::Login(login));
    channel.pass_on();
    match outcome {
        Err(error) if error.code == WRONG_KEY => Err(Diagnostic::new(
            format!("the login password does not open the volume in {}", escape(&request.volume.dir)),
            format!("open it with `cryptfs unlock {}`; {}", escape(view), super::password::CATCH_UP),
        )),
        outcome => outcome,
    }
}

fn mount_request(entry: &ListedVolume) -> Result<MountRequest> {
    let (volume, ListedSettings { options, idle, expire, .. }) =
        (entry.location()?.into(), entry.settings()?);
    Ok(MountRequest { volume, options, idle, expire, ..MountRequest::default() })
}

/// Unlocks the listed views that have been locked under a login. The others wait for a session: this
/// password may yet be refused, and then no logout would lock them again.
pub fn unlock(user: &User, password: Option<&[u8]>, channel: &PamChannel) -> Result<()> {
    let is_waiting = |status: DaemonStatus| status.locked && status.logins > 0;
    // Most calls end here, without a look at the user's storage.
    let Some(password) = password else { return Ok(()) };
    if !own_views()?.iter().filter_map(status_of).any(is_waiting) {
        return Ok(());
    }
    let (context, entries) = super::read_list(user)?;
    for entry in entries {
        let unlock = || {
            if !status_of_entry(&entry)?.is_some_and(is_waiting) {
                return Ok(());
            }
            let context = Context { input: SecretInput::value(password), ..context.clone() };
            let outcome = actions::unlock::unlock(
                &context,
                UnlockArgs { view: entry.view()?, ..UnlockArgs::default() },
            );
            channel.pass_on();
            outcome
        };
        if let Err(error) = unlock() {
            channel.report(error);
        }
    }
    Ok(())
}

/// Ends a login in every view that has any. The list is not needed, and may have changed.
pub fn close(login: i32, channel: &PamChannel) -> Result<()> {
    // Begin with the newest view, since one that is stored in another must flush while that is still unlocked.
    for view in own_views()?.into_iter().rev() {
        if status_of(&view).is_some_and(|status| status.logins > 0)
            && let Err(error) =
                DaemonHandle::of_view(&view.point).and_then(|it| it.request(&Request::Logout(login)))
        {
            channel.report(error);
        }
    }
    Ok(())
}

/// This user's views, with one mount of each, since a bind mount must not count a logout twice.
fn own_views() -> Result<Vec<MountEntry>> {
    mounts::own_views().map(mounts::without_bind_mounts)
}

fn status_of_entry(entry: &ListedVolume) -> Result<Option<DaemonStatus>> {
    let location = entry.location()?;
    let is_ours = |view: &MountEntry| view.is_view_of(location.dir()) && mounts::is_own(view);
    Ok(mounts::view_at(&entry.view()?)?.filter(is_ours).as_ref().and_then(status_of))
}

fn status_of(view: &MountEntry) -> Option<DaemonStatus> {
    match DaemonState::of(view) {
        DaemonState::Listening(daemon) => daemon.status().ok(),
        DaemonState::Dead | DaemonState::Unreachable => None,
    }
}

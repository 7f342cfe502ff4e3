//! Logging in and out. A volume that fails is reported, and the next one is tried.

use std::ffi::OsString;

use super::account::Account;
use super::channel::Channel;
use super::commands;
use super::list::{self, Entry};
use crate::advice::{Report, WRONG_KEY};
use crate::control::client::Daemon;
use crate::control::reach::Found;
use crate::control::{Request, Status};
use crate::error::{Error, Result, failure};
use crate::output::{self, escape};
use crate::system::mounts::{self, MountEntry};
use crate::system::{self, paths};

/// Mounts or joins the listed volumes. Without a password it only counts as a login.
pub fn open(account: &Account, login: i32, password: Option<&[u8]>, channel: &Channel) -> Result<()> {
    for entry in list::read(account)? {
        if let Err(error) = open_one(account, &entry, login, password, channel) {
            channel.report(error);
        }
    }
    let (own, administrators) = (list::own(account), list::administrators(account));
    if administrators.exists() && own.exists() && !paths::is_same(&own, &administrators) {
        output::tell(
            "warning",
            &format!("{} is ignored, since there is {}", escape(own), escape(administrators)),
        );
    }
    Ok(())
}

fn open_one(
    account: &Account,
    entry: &Entry,
    login: i32,
    password: Option<&[u8]>,
    channel: &Channel,
) -> Result<()> {
    if password.is_none() {
        // A passing cron job must not lock a view that only a person has unlocked.
        if status_of_entry(entry)?.is_some_and(|status| status.locked || status.logins > 0) {
            Found::of_view(&entry.view()?)?.order(&Request::Login(login))?;
        }
        return Ok(());
    }
    if entry.hides_list()? {
        return Err(failure(
            format!("the view {} would hide the list that names it", escape(entry.view()?)),
            format!("have root move the list to {}", escape(list::administrators(account))),
        ));
    }
    let arguments = entry.mount_arguments(login)?;
    let outcome = match commands::run(&arguments, password, channel) {
        // Another login has mounted it meanwhile.
        Err(Error::AlreadyMounted { .. }) => commands::run(&arguments, password, channel),
        outcome => outcome,
    };
    match outcome.map_err(Report::from) {
        Err(report) if report.code == WRONG_KEY => Err(failure(
            format!("the login password does not open the volume in {}", escape(entry.location()?.dir)),
            format!("open it with `cryptfs mount` or `cryptfs unlock`; {}", super::password::CATCH_UP),
        )),
        outcome => outcome.map_err(Error::Relayed),
    }
}

/// Unlocks the listed views that have been locked under a login. The others wait for a session: this
/// password may yet be refused, and then no logout would lock them again.
pub fn unlock(account: &Account, password: Option<&[u8]>, channel: &Channel) -> Result<()> {
    let is_waiting = |status: Status| status.locked && status.logins > 0;
    // Most calls end here, without a look at the user's storage.
    if password.is_none() || !own_views()?.iter().filter_map(status_of).any(is_waiting) {
        return Ok(());
    }
    for entry in list::read(account)? {
        let unlock = || {
            if !status_of_entry(&entry)?.is_some_and(is_waiting) {
                return Ok(());
            }
            commands::run(&["unlock".into(), entry.view()?.into()], password, channel)
        };
        if let Err(error) = unlock() {
            channel.report(error);
        }
    }
    Ok(())
}

/// Ends a login in every view that has any. The list is not needed, and may have changed.
pub fn close(login: i32, channel: &Channel) -> Result<()> {
    // The newest first: one that is stored in another must flush while that is open.
    for view in own_views()?.into_iter().rev() {
        if status_of(&view).is_some_and(|status| status.logins > 0) {
            let arguments: [OsString; 3] =
                ["lock".into(), format!("--logout={login}").into(), view.point.into()];
            if let Err(error) = commands::run(&arguments, None, channel) {
                channel.report(error);
            }
        }
    }
    Ok(())
}

/// One mount of each, since a bind mount must not count a logout twice.
fn own_views() -> Result<Vec<MountEntry>> {
    let mut views: Vec<MountEntry> = Vec::new();
    for view in mounts::views()? {
        if view.owner == Some(system::own_user()) && views.iter().all(|seen| seen.device != view.device) {
            views.push(view);
        }
    }
    Ok(views)
}

fn status_of_entry(entry: &Entry) -> Result<Option<Status>> {
    let dir = entry.location()?.dir;
    let is_ours = |view: &MountEntry| view.is_view_of(&dir) && view.owner == Some(system::own_user());
    Ok(mounts::view_at(&entry.view()?)?.filter(is_ours).as_ref().and_then(status_of))
}

fn status_of(view: &MountEntry) -> Option<Status> {
    match Daemon::of(view) {
        Daemon::Listening(daemon) => daemon.status().ok(),
        Daemon::Dead | Daemon::Unreachable => None,
    }
}

//! Logging in and out. A volume that fails is reported, and the next one is tried.

use std::ffi::OsString;

use super::account::Account;
use super::channel::Channel;
use super::commands;
use super::list::{self, Entry};
use crate::advice::{Report, WRONG_KEY};
use crate::control::Status;
use crate::control::client::Daemon;
use crate::error::{Error, Result, failure};
use crate::output::{self, escape};
use crate::system::mounts::{self, MountEntry};
use crate::system::{self, paths};

/// Gives each listed volume a view, and unlocks it if there is a password.
pub fn open(account: &Account, login: i32, password: Option<&[u8]>, channel: &Channel) -> Result<()> {
    let opened = open_listed(account, login, password, channel);
    // A slip in the list must not leave the login to work among the encrypted files.
    if let Some(home) = list::unlisted_home(account) {
        mount_locked(account, &home, login, channel)?;
    }
    opened
}

fn open_listed(account: &Account, login: i32, password: Option<&[u8]>, channel: &Channel) -> Result<()> {
    let entries = list::read_for_login(account)?;
    // All views come before any key, so that no folder is left bare if the time runs out.
    let places = Vec::from_iter(entries.iter().map(|entry| mount_locked(account, entry, login, channel)));
    for (entry, mut outcome) in entries.iter().zip(places) {
        // It may lie within a volume that has been unlocked since.
        if outcome.is_err() && entries.len() > 1 {
            outcome = mount_locked(account, entry, login, channel);
        }
        let outcome = match password {
            Some(password) if entry.hides_list().is_ok_and(|it| !it) => {
                unlock_one(entry, login, password, channel)
            }
            _ => outcome,
        };
        if let Err(error) = outcome {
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

fn mount_locked(account: &Account, entry: &Entry, login: i32, channel: &Channel) -> Result<()> {
    if entry.hides_list()? {
        return Err(failure(
            format!("the view {} would hide the list that names it", escape(entry.view()?)),
            format!("have root move the list to {}", escape(list::administrators(account))),
        ));
    }
    let mut arguments = entry.mount_arguments(login)?;
    arguments.insert(1, "--keyless".into());
    let _turn = entry.take_turn();
    commands::run(&arguments, None, channel)
}

/// If the volume has no view yet, this tries an ordinary mount, whose error tells why.
fn unlock_one(entry: &Entry, login: i32, password: &[u8], channel: &Channel) -> Result<()> {
    let outcome = commands::run(&entry.mount_arguments(login)?, Some(password), channel);
    match outcome.map_err(Report::from) {
        Err(report) if report.code == WRONG_KEY => Err(failure(
            format!("the login password does not open the volume in {}", escape(entry.location()?.dir)),
            format!("open it with `cryptfs unlock {}`; {}", escape(entry.view()?), super::password::CATCH_UP),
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
    for entry in list::read_for_login(account)? {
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

//! Finds what a person means by DIR or VIEW, who may give a volume's name, its folder or its view for either.
//!
//! A path that exists wins over a name.

use std::path::{Path, PathBuf};

use cryptfs_volume::{Location, is_volume};

use crate::actions::mount::MountRequest;
use crate::control::handle::DaemonHandle;
use crate::diagnostic::{Cause, Diagnostic, Result};
use crate::open::{self, VolumeSpec};
use crate::os::mounts::{self, MountEntry};
use crate::os::{self, paths};
use crate::output::{Console, escape, some_paths};
use crate::volume_list::{KnownVolumes, ListedVolume};

/// Whether `word` can be a name, and no path has it.
pub fn is_only_a_name(word: &Path) -> bool {
    word.file_name().is_some_and(|name| Path::new(name) == word) && paths::is_absent(word)
}

/// The list in which to look `word` up. A mistake in it must not keep anyone from a volume that they give by its path.
pub fn known_for(word: &Path) -> Result<KnownVolumes> {
    KnownVolumes::read()
        .or_else(|error| if is_only_a_name(word) { Err(error) } else { Ok(KnownVolumes::default()) })
}

/// Makes `spec` name the volume that is meant, and gives its entry in the list.
pub fn find_volume(
    console: Console,
    known: &KnownVolumes,
    spec: &mut VolumeSpec,
) -> Result<Option<ListedVolume>> {
    let word = spec.dir.clone();
    let path = paths::resolve(&word)?;
    let meant = if is_only_a_name(&word) {
        match known.named(&word)? {
            None if !known.0.is_empty() => return Err(known.unknown(&word)),
            entry => entry.map(listed_location).transpose()?,
        }
    } else if let Some(location) = behind_view(known, &path)?.filter(|it| is_same_header(spec, it)) {
        // Someone who has typed the name has not made a mistake, even if the view has that name too.
        if known.at(&location).is_none_or(|entry| Path::new(&entry.name()) != word) {
            console.note(&format!("{} is a view of the volume in {}", escape(&path), escape(location.dir())));
        }
        Some(location)
    } else {
        in_own_folder(console, known, &word, &path)?
    };
    if let Some(location) = meant {
        spec.dir = location.dir().into();
        if spec.header.is_none() && spec.name.is_none() {
            (spec.header, spec.name) = (location.outside_header().map(Into::into), location.name().cloned());
        }
    }
    Ok(known.at(&spec.location()?).cloned())
}

/// Whether `spec` names no other outside header than that of `location`. Another may be for a volume within the view.
fn is_same_header(spec: &VolumeSpec, location: &Location) -> bool {
    spec.header
        .as_deref()
        .is_none_or(|given| location.outside_header().is_some_and(|own| paths::is_same(own, given)))
}

/// The entry's location with its folder as it is listed, since the trust store notices a link that has changed.
fn listed_location(entry: &ListedVolume) -> Result<Location> {
    Ok(entry.location()?.with_dir(entry.dir()?))
}

/// The volume that the resolved `path` shows, or will show, unless it holds a volume itself.
fn behind_view(known: &KnownVolumes, path: &Path) -> Result<Option<Location>> {
    match mounts::view_at(path)? {
        Some(view) if view.is_view_of(path) || open::holds_volume(path) => Ok(None),
        Some(view) => match (DaemonHandle::of_view(path), known.shown_on(path)) {
            (Ok(daemon), _) => Ok(Some(daemon.volume.location())),
            (_, Some(entry)) if view.is_view_of(entry.location()?.dir()) => listed_location(entry).map(Some),
            _ => Ok(Some(Location::of(view.source))),
        },
        None => known.shown_on(path).filter(|_| !is_volume(path)).map(listed_location).transpose(),
    }
}

/// The listed volume in the folder `path`, where that folder alone does not say which header is meant.
fn in_own_folder(
    console: Console,
    known: &KnownVolumes,
    word: &Path,
    path: &Path,
) -> Result<Option<Location>> {
    let is_here = |entry: &&ListedVolume| entry.location().is_ok_and(|it| it.dir() == path);
    let lacks_header = || {
        let cause = open::peek(&Location::of(path)).err().and_then(|error| error.cause);
        matches!(cause, Some(Cause::NoVolume(_) | Cause::HeaderMissing(_) | Cause::ConfigMissing))
    };
    match (&Vec::from_iter(known.0.iter().filter(is_here))[..], known.named(word).ok().flatten()) {
        ([], Some(entry)) => note_hidden_name(console, path, entry).map(|()| None),
        (_, Some(entry)) if entry.fields.alias.is_some() && is_here(&entry) => {
            listed_location(entry).map(Some)
        }
        ([entry], _)
            if known.at(&Location::of(path)).is_none() && (mounts::is_covered(path)? || lacks_header()) =>
        {
            listed_location(entry).map(Some)
        }
        _ => Ok(None),
    }
}

/// Says that the existing `path` has won over the name of `entry`.
fn note_hidden_name(console: Console, path: &Path, entry: &ListedVolume) -> Result<()> {
    let (name, dir) = (escape(entry.name()), escape(entry.dir()?));
    console.note(&format!(
        "{name} is taken as the path {}, since that exists; for the volume of that name, give {dir}, or rename it with `cryptfs open --as`",
        escape(path)
    ));
    Ok(())
}

/// Puts DIR and VIEW right if they were given the other way round.
pub fn unswap(console: Console, request: &mut MountRequest) {
    let MountRequest { volume: VolumeSpec { dir, header: None, .. }, view: Some(view), init: false, .. } =
        request
    else {
        return;
    };
    // A volume is never empty, and a folder that a view has write-protected cannot be searched.
    let is_empty =
        |path: &Path| paths::is_absent(path) || path.read_dir().is_ok_and(|mut it| it.next().is_none());
    let is_mounted =
        |path: &Path| paths::resolve(path).is_ok_and(|it| !matches!(mounts::view_at(&it), Ok(None)));
    if !is_mounted(view) && is_volume(view) && !is_mounted(dir) && is_empty(dir) {
        console.note(&format!(
            "the volume is in {}, so {} is taken as the view",
            escape(&*view),
            escape(&*dir)
        ));
        std::mem::swap(dir, view);
    }
}

/// The path of the view that `word` stands for. It is `word` itself unless that is a name or a volume's folder.
pub fn find_view(console: Console, word: &Path) -> Result<PathBuf> {
    let (known, path) = (known_for(word)?, paths::resolve(word)?);
    if is_only_a_name(word) {
        return match known.named(word)? {
            Some(entry) => mounted_view(entry)?.map(|view| view.point).ok_or_else(|| not_open(entry)),
            None if known.0.is_empty() => Ok(word.into()),
            None => Err(known.unknown(word)),
        };
    }
    let is_elsewhere = |it: &&ListedVolume| {
        it.view().is_ok_and(|it| it != path) && it.location().is_ok_and(|it| it.dir() != path)
    };
    if let Some(entry) = known.named(word).ok().flatten().filter(is_elsewhere) {
        note_hidden_name(console, &path, entry)?;
        // `close` must not succeed on a closed copy while the volume that was meant stays open.
        if mounts::view_at(&path)?.is_none() && views_of(&path)?.is_empty() {
            let hint = format!("for the volume of that name, give its view, {}", escape(entry.view()?));
            return Err(Diagnostic::new(format!("{} is not a Cryptfs view", escape(&path)), hint));
        }
    }
    if mounts::view_at(&path)?.is_some() {
        return Ok(word.into());
    }
    let mut views = views_of(&path)?;
    if views.iter().any(mounts::is_own) {
        views.retain(mounts::is_own);
    }
    match &views[..] {
        [] => match known.at(&Location::of(&path)).or_else(|| known.shown_on(&path)) {
            Some(entry) => mounted_view(entry)?.map(|view| view.point).ok_or_else(|| not_open(entry)),
            None if is_volume(&path) => Err(Diagnostic::new(
                format!("the volume in {} is not mounted", escape(&path)),
                "`cryptfs open DIR VIEW` opens it",
            )
            .with_cause(Cause::NotMounted)),
            None => Ok(word.into()),
        },
        [view] => Ok(view.point.clone()),
        _ => Err(Diagnostic::new(
            format!(
                "{} has several views: {}",
                escape(&path),
                some_paths(&Vec::from_iter(views.iter().map(|it| &it.point)))
            ),
            "name the one that you mean",
        )),
    }
}

/// The views of the resolved folder `dir`, without the bind mounts of each.
fn views_of(dir: &Path) -> Result<Vec<MountEntry>> {
    Ok(mounts::without_bind_mounts(mounts::views()?.into_iter().filter(|view| view.is_view_of(dir))))
}

/// The mount that shows a listed volume: on its own view, or else wherever this user has mounted it.
pub fn mounted_view(entry: &ListedVolume) -> Result<Option<MountEntry>> {
    let (location, listed) = (entry.location()?, entry.view()?);
    let mut views = mounts::views()?;
    views.retain(|view| view.is_view_of(location.dir()));
    views.sort_by_key(|view| view.point != listed);
    // Only a daemon can tell which of the folder's keys it serves.
    Ok(views.into_iter().find(|view| match DaemonHandle::of_view(&view.point) {
        Ok(daemon) => {
            (view.point == listed || daemon.owner == os::own_user())
                && daemon.volume.location().name() == location.name()
        }
        Err(_) => view.point == listed,
    }))
}

/// The error for a volume that has no view here, and yet shows its clear text to someone.
pub fn open_elsewhere(entry: &ListedVolume) -> Option<Diagnostic> {
    let (name, location, view) = (escape(entry.name()), entry.location().ok()?, entry.view().ok()?);
    let own_view = mounts::is_gocryptfs_view(&view).ok()?.then_some(view);
    if let Some(view) = own_view.or(mounts::gocryptfs_writer_of(location.dir()).ok()?) {
        let line = format!("gocryptfs has mounted {}, for the volume {name}", escape(view));
        return Some(Diagnostic::new(line, "to unmount it, run `fusermount3 -u` on that"));
    }
    DaemonHandle::serving(&location).ok()??;
    let line = format!("the volume {name} is open in another mount namespace, such as that of `cryptfs run`");
    Some(Diagnostic::new(line, "end that command; `cryptfs lock --all` takes its key back at once"))
}

/// A known volume that is not in its folder has been unplugged or moved, and must not be created there.
pub fn explain_missing(entry: Option<&ListedVolume>, error: Diagnostic) -> Diagnostic {
    match (entry, &error.cause) {
        (Some(entry), Some(Cause::NoVolume(keys))) if keys.is_empty() => {
            let hint = format!(
                "plug in or mount its disk; if it has moved, open it by its new path; if it is gone, run `cryptfs forget {}`",
                escape(entry.name())
            );
            Diagnostic { hint, ..error }
        }
        _ => error,
    }
}

fn not_open(entry: &ListedVolume) -> Diagnostic {
    if let Some(error) = open_elsewhere(entry) {
        return error;
    }
    let name = escape(entry.name());
    Diagnostic::new(format!("the volume {name} is not open"), format!("`cryptfs open {name}` opens it"))
        .with_cause(Cause::NotMounted)
}

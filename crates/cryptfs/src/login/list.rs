//! The list of a user's volumes. It is read as that user.

use std::ffi::OsString;
use std::fs::{File, TryLockError};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use cryptfs_volume::{KeyName, Location};
use serde::Deserialize;

use super::account::Account;
use super::commands;
use crate::error::{Context, Error, Result, failure};
use crate::output::escape;
use crate::system::{mounts, paths};
use crate::trust;

const MAX_BYTES: u64 = 64 << 10;
/// Each costs a run of the KDF, within the time limit of one step.
const MAX_VOLUMES: usize = 8;
/// How long a login waits for another to mount a volume.
const TURN_TIME: Duration = Duration::from_secs(2);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Document {
    #[serde(default)]
    volume: Vec<Fields>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Fields {
    dir: String,
    view: Option<String>,
    name: Option<String>,
    header: Option<String>,
    options: Option<String>,
    idle: Option<String>,
    expire: Option<String>,
}

/// One volume of the list.
pub struct Entry {
    /// The list.
    source: PathBuf,
    home: PathBuf,
    fields: Fields,
}

/// The list that the administrator keeps for a user.
pub fn administrators(account: &Account) -> PathBuf {
    format!("/etc/cryptfs/login/{}.toml", account.name()).into()
}

/// The list that a user keeps.
pub fn own(account: &Account) -> PathBuf {
    account.home().join(".config/cryptfs/login.toml")
}

/// The list that counts. There is only one, so that a locked home folder cannot hide a part of it.
pub fn place(account: &Account) -> Option<PathBuf> {
    let exists = |path: &PathBuf| match path.symlink_metadata() {
        Ok(_) => true,
        // A system account's home is often closed to it, or is no folder.
        Err(error) if error.kind() == ErrorKind::PermissionDenied => path.starts_with("/etc/cryptfs"),
        Err(error) => !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory),
    };
    [administrators(account), own(account)].into_iter().find(exists)
}

/// [`read`], for a login.
pub fn read_for_login(account: &Account) -> Result<Vec<Entry>> {
    let entries = read(account)?;
    // The user's home may be one of these, and may not be mounted yet.
    trust::serve_login();
    entries.iter().filter_map(|entry| entry.view().ok()).for_each(|view| trust::keep_out_of(&view));
    Ok(entries)
}

/// The user's volumes, in the order of the list.
pub fn read(account: &Account) -> Result<Vec<Entry>> {
    let Some(path) = place(account) else { return Ok(Vec::new()) };
    let text = load(&path, account)?;
    let document: Document = toml::from_str(&text).map_err(|error: toml::de::Error| {
        let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
        unusable(&path, format!("line {}: {}", before.matches('\n').count() + 1, error.message()))
    })?;
    if document.volume.len() > MAX_VOLUMES {
        return Err(unusable(&path, format!("it has more than {MAX_VOLUMES} volumes")));
    }
    let entry = |fields| Entry { source: path.clone(), home: account.home().to_owned(), fields };
    Ok(document.volume.into_iter().map(entry).collect())
}

/// An entry for the home folder, if that is a volume that the administrator's list has left uncovered.
pub fn unlisted_home(account: &Account) -> Option<Entry> {
    let (source, home) = (administrators(account), account.home().to_owned());
    let is_bare = source.exists()
        && paths::resolve(&home).is_ok_and(|home| matches!(mounts::view_at(&home), Ok(None)))
        && cryptfs_volume::is_volume(&home);
    is_bare.then(|| Entry { source, home, fields: Fields { dir: "~".into(), ..Fields::default() } })
}

fn load(path: &Path, account: &Account) -> Result<String> {
    let file = paths::open_at_once(path).context("read", path)?;
    let status = file.metadata().context("read", path)?;
    if !status.is_file() {
        return Err(unusable(path, "it is not a file"));
    }
    if ![0, account.uid()].contains(&status.uid()) || status.mode() & 0o002 != 0 {
        let line = format!("cannot use {}: other users can change it", escape(path));
        return Err(failure(
            line,
            format!("give it to {} or root, and run `chmod o-w` on it", account.name()),
        ));
    }
    let text = io::read_to_string(file.take(MAX_BYTES + 1)).context("read", path)?;
    if text.len() as u64 > MAX_BYTES {
        return Err(unusable(path, format!("it is longer than {MAX_BYTES} bytes")));
    }
    Ok(text)
}

fn unusable(list: &Path, fault: impl AsRef<str>) -> Error {
    failure(
        format!("cannot use {}: {}", escape(list), fault.as_ref()),
        "correct it: each [[volume]] has dir, and may have view, name, header, options, idle and expire",
    )
}

impl Entry {
    /// Where the volume is stored.
    pub fn location(&self) -> Result<Location> {
        let name = self.fields.name.as_deref().map(|name| {
            KeyName::new(name).ok_or_else(|| unusable(&self.source, format!("{name:?} is no name for a key")))
        });
        Ok(Location {
            dir: paths::resolve(&self.path(&self.fields.dir)?)?,
            header: self.fields.header.as_deref().map(|header| self.path(header)).transpose()?,
            name: name.transpose()?,
        })
    }

    /// The resolved path of its view.
    pub fn view(&self) -> Result<PathBuf> {
        paths::resolve(&self.path(self.fields.view.as_ref().unwrap_or(&self.fields.dir))?)
    }

    /// Whether its view would hide the list.
    pub fn hides_list(&self) -> Result<bool> {
        Ok(paths::resolve(&self.source)?.starts_with(self.view()?))
    }

    /// Keeps this user's other logins from mounting at the same moment. Others who can read the list can lock it too, so
    /// the wait is short.
    pub fn take_turn(&self) -> Option<File> {
        let (list, began) = (paths::open_at_once(&self.source).ok()?, Instant::now());
        while matches!(list.try_lock(), Err(TryLockError::WouldBlock)) && began.elapsed() < TURN_TIME {
            std::thread::sleep(Duration::from_millis(10));
        }
        Some(list)
    }

    /// The arguments of `cryptfs` that mount it for a login.
    pub fn mount_arguments(&self, login: i32) -> Result<Vec<OsString>> {
        let (location, Fields { name, options, idle, expire, .. }) = (self.location()?, &self.fields);
        let mut arguments: Vec<OsString> = vec!["mount".into(), format!("--login={login}").into()];
        let options = options.clone().filter(|words| !words.is_empty());
        for (flag, value) in [("--name", name), ("-o", &options), ("--idle", idle), ("--expire", expire)] {
            arguments.extend(value.as_ref().map(|value| format!("{flag}={value}").into()));
        }
        arguments.extend(
            location.header.map(|path| OsString::from_iter(["--header=".as_ref(), path.as_os_str()])),
        );
        arguments.extend([location.dir.into(), self.view()?.into()]);
        commands::parse(&arguments).map_err(|fault| unusable(&self.source, fault))?;
        Ok(arguments)
    }

    fn path(&self, text: &str) -> Result<PathBuf> {
        match Path::new(text).strip_prefix("~") {
            Ok(rest) => Ok(self.home.join(rest)),
            Err(_) if text.starts_with('/') => Ok(text.into()),
            Err(_) => Err(unusable(&self.source, format!("the path {text:?} begins with neither / nor ~/"))),
        }
    }
}

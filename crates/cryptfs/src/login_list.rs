//! The list of the volumes that a user's logins mount. It is read as that user. `docs/login.md` has the format.

use std::fs::{File, TryLockError};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use cryptfs_volume::{KeyName, Location};
use nix::unistd::{User, geteuid};
use serde::Deserialize;

use crate::diagnostic::{Diagnostic, IoResultExt, Result};
use crate::mount_options::{MountOption, OptionList};
use crate::os::{mounts, paths};
use crate::output::escape;
use crate::values;

const MAX_BYTES: u64 = 64 << 10;
/// Each volume costs a run of the KDF, and all must fit into the time that the PAM module waits.
const MAX_VOLUMES: usize = 8;
/// How long a login waits for another to mount a volume.
const LOCK_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ListFile {
    #[serde(default)]
    volume: Vec<VolumeFields>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct VolumeFields {
    dir: String,
    view: Option<String>,
    name: Option<String>,
    header: Option<String>,
    options: Option<String>,
    idle: Option<String>,
    expire: Option<String>,
}

/// One volume of the list.
pub struct ListedVolume {
    /// The path of the list.
    source: PathBuf,
    home: PathBuf,
    fields: VolumeFields,
}

/// The mount options and timeouts of a listed volume.
pub struct ListedSettings {
    pub options: OptionList,
    pub idle: Option<Duration>,
    pub expire: Option<Duration>,
}

/// The list that the administrator keeps for a user.
pub fn system_path(user: &User) -> PathBuf {
    format!("/etc/cryptfs/login/{}.toml", user.name).into()
}

/// The list that a user keeps.
pub fn user_path(user: &User) -> PathBuf {
    user.dir.join(".config/cryptfs/login.toml")
}

/// The path of the list that counts. There is only one, so that a locked home folder cannot hide a part of it.
pub fn find(user: &User) -> Option<PathBuf> {
    let exists = |path: &PathBuf| match path.symlink_metadata() {
        Ok(_) => true,
        // A system account's home is often closed to it, or is no folder.
        Err(error) if error.kind() == ErrorKind::PermissionDenied => path.starts_with("/etc/cryptfs"),
        Err(error) => !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory),
    };
    [system_path(user), user_path(user)].into_iter().find(exists)
}

/// The user's volumes, in the order of the list.
pub fn read(user: &User) -> Result<Vec<ListedVolume>> {
    let Some(path) = find(user) else { return Ok(Vec::new()) };
    let text = load(&path, user)?;
    let document: ListFile = toml::from_str(&text).map_err(|error: toml::de::Error| {
        let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
        unusable(&path, format!("line {}: {}", before.matches('\n').count() + 1, error.message()))
    })?;
    if document.volume.len() > MAX_VOLUMES {
        return Err(unusable(&path, format!("it has more than {MAX_VOLUMES} volumes")));
    }
    let entry = |fields| ListedVolume { source: path.clone(), home: user.dir.clone(), fields };
    Ok(document.volume.into_iter().map(entry).collect())
}

/// An entry for the home folder, if that is a volume that the administrator's list has left uncovered.
pub fn unlisted_home(user: &User) -> Option<ListedVolume> {
    let (source, home) = (system_path(user), user.dir.clone());
    let is_bare = source.exists()
        && paths::resolve(&home).is_ok_and(|home| matches!(mounts::view_at(&home), Ok(None)))
        && cryptfs_volume::is_volume(&home);
    is_bare.then(|| ListedVolume {
        source,
        home,
        fields: VolumeFields { dir: "~".into(), ..VolumeFields::default() },
    })
}

/// The separate view that this process's user has listed for the volume at `location`.
pub fn separate_view(location: &Location) -> Option<PathBuf> {
    let entries = read(&User::from_uid(geteuid()).ok()??).ok()?;
    let is_it = |listed: Location| listed.dir() == location.dir() && listed.name() == location.name();
    let entry = entries.iter().find(|entry| entry.location().is_ok_and(is_it))?;
    entry.view().ok().filter(|view| *view != location.dir())
}

fn load(path: &Path, user: &User) -> Result<String> {
    let file = paths::open_at_once(path).or_cannot("read", path)?;
    let status = file.metadata().or_cannot("read", path)?;
    if !status.is_file() {
        return Err(unusable(path, "it is not a file"));
    }
    if ![0, user.uid.as_raw()].contains(&status.uid()) || status.mode() & 0o002 != 0 {
        let line = format!("cannot use {}: other users can change it", escape(path));
        return Err(Diagnostic::new(
            line,
            format!("give it to {} or root, and run `chmod o-w` on it", user.name),
        ));
    }
    let text = io::read_to_string(file.take(MAX_BYTES + 1)).or_cannot("read", path)?;
    if text.len() as u64 > MAX_BYTES {
        return Err(unusable(path, format!("it is longer than {MAX_BYTES} bytes")));
    }
    Ok(text)
}

fn unusable(list: &Path, fault: impl AsRef<str>) -> Diagnostic {
    Diagnostic::new(
        format!("cannot use {}: {}", escape(list), fault.as_ref()),
        "correct it: each [[volume]] has dir, and may have view, name, header, options, idle and expire",
    )
}

impl ListedVolume {
    pub fn location(&self) -> Result<Location> {
        let name = self.fields.name.as_deref().map(|name| {
            KeyName::new(name).ok_or_else(|| unusable(&self.source, format!("{name:?} is no name for a key")))
        });
        let dir = paths::resolve(&self.path(&self.fields.dir)?)?;
        let header = self.fields.header.as_deref().map(|header| self.path(header)).transpose()?;
        Ok(Location::new(dir, header, name.transpose()?))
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
    pub fn lock_list(&self) -> Option<File> {
        let (list, began) = (paths::open_at_once(&self.source).ok()?, Instant::now());
        while matches!(list.try_lock(), Err(TryLockError::WouldBlock)) && began.elapsed() < LOCK_TIMEOUT {
            std::thread::sleep(Duration::from_millis(10));
        }
        Some(list)
    }

    /// How it is to be mounted. An error names the flag of `cryptfs mount` that the field stands for.
    pub fn settings(&self) -> Result<ListedSettings> {
        let VolumeFields { name, header, options, idle, expire, .. } = &self.fields;
        // A value may have several lines, and a message has one.
        let refuse = |fault: String| unusable(&self.source, fault.lines().next().unwrap_or_default());
        let option = |text: &str| {
            MountOption::parse(text).ok_or_else(|| match text {
                "" => refuse("a value is required for '-o <OPTIONS>' but none was supplied".into()),
                _ => refuse(format!("invalid value '{text}' for '-o <OPTIONS>'")),
            })
        };
        let duration = |flag: &str, text: &str| {
            values::duration(text)
                .map_err(|why| refuse(format!("invalid value '{text}' for '--{flag} <TIME>': {why}")))
        };
        let options = options.iter().filter(|list| !list.is_empty()).flat_map(|list| list.split(','));
        let settings = ListedSettings {
            options: OptionList { given: options.map(option).collect::<Result<_>>()? },
            idle: idle.as_deref().map(|text| duration("idle", text)).transpose()?,
            expire: expire.as_deref().map(|text| duration("expire", text)).transpose()?,
        };
        if name.is_some() && header.is_some() {
            return Err(refuse("the argument '--name <NAME>' cannot be used with '--header <FILE>'".into()));
        }
        Ok(settings)
    }

    fn path(&self, text: &str) -> Result<PathBuf> {
        match Path::new(text).strip_prefix("~") {
            Ok(rest) => Ok(self.home.join(rest)),
            Err(_) if text.starts_with('/') => Ok(text.into()),
            Err(_) => Err(unusable(&self.source, format!("the path {text:?} begins with neither / nor ~/"))),
        }
    }
}

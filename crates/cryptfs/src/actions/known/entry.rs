//! Between the flags of `cryptfs open` and an entry of the list, in both directions.

use std::ffi::OsStr;
use std::path::{Component, Path, PathBuf};

use crate::actions::key::NewPassphrase;
use crate::actions::mount::MountRequest;
use crate::diagnostic::{Diagnostic, IoResultExt, Result, warn};
use crate::mount_options::{MountOption, Scope};
use crate::open::VolumeSpec;
use crate::os::paths;
use crate::output::escape;
use crate::secret::NamedSecrets;
use crate::volume_list::{ListedVolume, Paths};

/// Fills in from `entry` the view and the settings that `request` leaves open. Mount options add up.
pub fn complete(request: &mut MountRequest, entry: &ListedVolume) -> Result<()> {
    let listed = entry.settings()?;
    request.view = Some(request.view.take().map_or_else(|| entry.view(), Ok)?);
    request.options.given.splice(..0, listed.options.given);
    if request.scope == Scope::default() {
        request.scope = listed.scope;
    }
    request.idle = request.idle.or(listed.idle);
    request.expire = request.expire.or(listed.expire);
    request.on_timeout = request.on_timeout.take().or(entry.fields.on_timeout.as_ref().map(Into::into));
    request.ciphertext = request.ciphertext.take().or(listed.ciphertext);
    // What was forced for one folder says nothing of another.
    request.force |= entry.fields.force == Some(true)
        && request.view.as_deref().map(paths::resolve).transpose()? == Some(entry.view()?);
    Ok(())
}

/// Saves a passphrase that has just been set, if the keyring has this volume's, and not that of an identity.
pub fn update_keyring(entry: &ListedVolume, new: &NewPassphrase) {
    let is_its_own = entry.fields.identity.is_none() && entry.is_at(&new.location);
    if let Some(Err(error)) = entry.keyring_item().filter(|_| is_its_own).map(|item| item.save(&new.bytes)) {
        warn(
            format!("the keyring keeps the old passphrase: {error}"),
            "on the desktop, run `cryptfs open` on the volume with --remember",
        );
    }
}

impl ListedVolume {
    /// Takes the volume that `spec` names.
    pub(super) fn take_location(&mut self, spec: &VolumeSpec) -> Result<()> {
        (self.fields.dir, self.fields.header) =
            (self.spell(&spec.dir)?, spec.header.as_deref().map(|it| self.spell(it)).transpose()?);
        self.fields.name = spec.name.as_ref().map(|name| name.as_str().into());
        Ok(())
    }

    /// Takes the view and the settings of a [completed](complete) `request`.
    pub(super) fn take_settings(&mut self, request: &MountRequest) -> Result<()> {
        let MountRequest { view, options, idle, expire, .. } = request;
        let path = |path: &Option<PathBuf>| path.as_deref().map(|it| self.spell(it)).transpose();
        let (view, ciphertext) = (path(view)?, path(&request.ciphertext)?);
        // Of equal options only the last one counts.
        let is_kept = |&(at, option): &(usize, &MountOption)| {
            *option != MountOption::Fsname && !options.given[at + 1..].contains(option)
        };
        let options =
            Vec::from_iter(options.given.iter().enumerate().filter(is_kept).map(|(_, it)| it.name()));
        let fields = &mut self.fields;
        (fields.view, fields.ciphertext) = (view.filter(|view| *view != fields.dir), ciphertext);
        fields.options = Some(options.join(",")).filter(|list| !list.is_empty());
        fields.scope = (request.scope != Scope::default()).then(|| request.scope.to_string());
        [fields.idle, fields.expire] =
            [idle, expire].map(|time| time.map(|it| humantime::format_duration(it).to_string()));
        fields.on_timeout = request.on_timeout.as_deref().map(text).transpose()?;
        fields.force = request.force.then_some(true);
        Ok(())
    }

    /// Takes the ways to unlock that the flags name, in place of the earlier ones. A pipe will not be there next time,
    /// and a recovery key is for this once.
    pub(super) fn take_secrets(&mut self, named: &NamedSecrets) -> Result<()> {
        let NamedSecrets { passphrase_file, passphrase_command, key_file, identity, .. } = named;
        let lasts = |path: &PathBuf| {
            !path.starts_with("/dev/fd")
                && !path.starts_with("/proc")
                && path != "/dev/stdin"
                && path.is_file()
        };
        if !named.names_any()
            || named.recovery_key
            || !passphrase_file.iter().chain(key_file).chain(identity).all(lasts)
        {
            return Ok(());
        }
        let all =
            |paths: &[PathBuf]| paths.iter().map(|it| self.spell(it)).collect::<Result<_>>().map(Paths::of);
        let (passphrase_file, key_file, identity) = (all(passphrase_file)?, all(key_file)?, all(identity)?);
        let fields = &mut self.fields;
        (fields.passphrase_file, fields.key_file, fields.identity) = (passphrase_file, key_file, identity);
        fields.passphrase_command = passphrase_command.as_deref().map(text).transpose()?;
        fields.keyring = None;
        Ok(())
    }

    /// `path` as the list has it: absolute, or from `~`. Links stay, since what they lead to may change.
    fn spell(&self, path: &Path) -> Result<String> {
        let mut path = PathBuf::from_iter(std::path::absolute(path).or_cannot("resolve", path)?.components());
        if path.components().any(|it| it == Component::ParentDir) {
            path = paths::resolve(&path)?;
        }
        match path.strip_prefix(&self.list.home) {
            Ok(rest) if self.list.home != Path::new("/") => {
                text(PathBuf::from_iter(Path::new("~").iter().chain(rest)).as_os_str())
            }
            _ => text(path.as_os_str()),
        }
    }
}

fn text(value: &OsStr) -> Result<String> {
    value.to_str().map(Into::into).ok_or_else(|| {
        Diagnostic::new(
            format!("cannot remember {}: it is not UTF-8", escape(value)),
            "give it by a symbolic link, or use `cryptfs mount`, which remembers nothing",
        )
    })
}

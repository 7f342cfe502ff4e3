//! What one entry of a list means: its name, its paths, its secrets and how it is mounted.

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::ValueEnum;
use cryptfs_volume::{KeyName, Location};

use super::fields::Paths;
use super::{ListFile, VolumeFields};
use crate::diagnostic::{Cause, Result};
use crate::mount_options::{MountOption, OptionList, Scope};
use crate::open;
use crate::os::{mounts, paths};
use crate::secret::keyring::KeyringItem;
use crate::secret::{KeyringUse, NamedSecrets};
use crate::values;

/// One volume of a list. A bad value is refused when it is needed, so that it costs only this volume.
#[derive(Clone)]
pub struct ListedVolume {
    pub list: ListFile,
    pub fields: VolumeFields,
}

/// The mount options and timeouts of a listed volume.
pub struct ListedSettings {
    pub options: OptionList,
    pub scope: Scope,
    pub idle: Option<Duration>,
    pub expire: Option<Duration>,
    pub ciphertext: Option<PathBuf>,
}

impl ListedVolume {
    /// The volumes of `list`, in order.
    pub fn all_in(list: &ListFile) -> Result<Vec<Self>> {
        Ok(list.read()?.into_iter().map(|fields| Self { list: list.clone(), fields }).collect())
    }

    pub fn name(&self) -> String {
        self.fields.alias.clone().unwrap_or_else(|| self.fields.default_name())
    }

    /// Its folder, with links as they are listed.
    pub fn dir(&self) -> Result<PathBuf> {
        self.path(&self.fields.dir)
    }

    pub fn location(&self) -> Result<Location> {
        let name = self.fields.name.as_deref().map(|name| {
            KeyName::new(name).ok_or_else(|| self.list.unusable(format!("{name:?} is no name for a key")))
        });
        let header = self.fields.header.as_deref().map(|header| self.path(header)).transpose()?;
        Ok(Location::new(paths::resolve(&self.dir()?)?, header, name.transpose()?))
    }

    /// Whether it is the volume at `location`, whose folder is resolved.
    pub fn is_at(&self, location: &Location) -> bool {
        let header = |it: &Location| it.outside_header().and_then(|path| paths::resolve(path).ok());
        self.location().is_ok_and(|own| {
            own.dir() == location.dir() && own.name() == location.name() && header(&own) == header(location)
        })
    }

    /// The resolved path of its view.
    pub fn view(&self) -> Result<PathBuf> {
        paths::resolve(&self.path(self.fields.view.as_ref().unwrap_or(&self.fields.dir))?)
    }

    /// The same, unless the view covers the volume's folder.
    pub fn separate_view(&self) -> Option<PathBuf> {
        self.view().ok().filter(|view| self.location().is_ok_and(|it| it.dir() != view))
    }

    /// Whether its view would hide the list.
    pub fn hides_list(&self) -> Result<bool> {
        Ok(paths::resolve(&self.list.path)?.starts_with(self.view()?))
    }

    pub fn opens_at_login(&self) -> bool {
        self.fields.login.unwrap_or(true)
    }

    /// Where its passphrase is kept, if the user has asked for that.
    pub fn keyring_item(&self) -> Option<KeyringItem> {
        self.fields.keyring.as_ref().map(|id| KeyringItem::new(id, &self.name()))
    }

    /// Whether its folder holds no volume now, as when its disk is not plugged in.
    pub fn is_missing(&self) -> bool {
        let uncovered = self.location().ok().filter(|it| mounts::is_covered(it.dir()).is_ok_and(|it| !it));
        let cause = uncovered.and_then(|it| open::peek(&it).err()?.cause);
        matches!(cause, Some(Cause::NoVolume(_) | Cause::HeaderMissing(_)))
    }

    /// The ways to unlock it that were remembered.
    pub fn secrets(&self) -> Result<NamedSecrets> {
        let all = |listed: &Option<Paths>| -> Result<Vec<PathBuf>> {
            listed.iter().flat_map(Paths::as_slice).map(|path| self.path(path)).collect()
        };
        Ok(NamedSecrets {
            passphrase_file: all(&self.fields.passphrase_file)?,
            passphrase_command: self.fields.passphrase_command.as_ref().map(Into::into),
            key_file: all(&self.fields.key_file)?,
            identity: all(&self.fields.identity)?,
            recovery_key: false,
            keyring: self.keyring_item().map(KeyringUse::Read),
            is_remembered: true,
        })
    }

    /// How it is to be mounted. An error names the flag of `cryptfs mount` that the field stands for.
    pub fn settings(&self) -> Result<ListedSettings> {
        let VolumeFields { name, header, options, scope, idle, expire, ciphertext, .. } = &self.fields;
        let refuse = |fault: String| self.list.unusable(fault);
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
        let scope = scope.as_deref().map(|text| {
            Scope::from_str(text, false)
                .map_err(|_| refuse(format!("invalid value '{text}' for '--scope <SCOPE>'")))
        });
        let options = options.iter().filter(|list| !list.is_empty()).flat_map(|list| list.split(','));
        let settings = ListedSettings {
            options: OptionList { given: options.map(option).collect::<Result<_>>()? },
            scope: scope.transpose()?.unwrap_or_default(),
            idle: idle.as_deref().map(|text| duration("idle", text)).transpose()?,
            expire: expire.as_deref().map(|text| duration("expire", text)).transpose()?,
            ciphertext: ciphertext.as_deref().map(|text| self.path(text)).transpose()?,
        };
        if name.is_some() && header.is_some() {
            return Err(refuse("the argument '--name <NAME>' cannot be used with '--header <FILE>'".into()));
        }
        Ok(settings)
    }

    fn path(&self, text: &str) -> Result<PathBuf> {
        match Path::new(text).strip_prefix("~") {
            Ok(rest) => Ok(self.list.home.join(rest)),
            Err(_) if text.starts_with('/') => Ok(text.into()),
            Err(_) => Err(self.list.unusable(format!("the path {text:?} begins with neither / nor ~/"))),
        }
    }
}

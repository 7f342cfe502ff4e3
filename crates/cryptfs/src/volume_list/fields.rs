//! One `[[volume]]` table as it is written. Nearly each key stands for the flag of `cryptfs open` that has its name.

use std::path::Path;

use serde::{Deserialize, Serialize};

const MAX_NAME_LEN: usize = 255;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct VolumeFields {
    #[serde(rename = "as")]
    pub alias: Option<String>,
    pub dir: String,
    pub view: Option<String>,
    pub name: Option<String>,
    pub header: Option<String>,
    pub options: Option<String>,
    pub scope: Option<String>,
    pub idle: Option<String>,
    pub expire: Option<String>,
    pub on_timeout: Option<String>,
    pub ciphertext: Option<String>,
    pub force: Option<bool>,
    pub passphrase_file: Option<Paths>,
    pub passphrase_command: Option<String>,
    pub key_file: Option<Paths>,
    pub identity: Option<Paths>,
    /// The ID of the keyring's item that has the passphrase. It lets the user edit the name and the paths.
    pub keyring: Option<String>,
    /// Whether a login mounts it, which is the default.
    pub login: Option<bool>,
}

/// The values of a flag that may be repeated.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(untagged, expecting = "expected a path, or a list of paths")]
pub enum Paths {
    One(String),
    Several(Vec<String>),
}

impl Paths {
    pub fn of(mut paths: Vec<String>) -> Option<Self> {
        if paths.len() > 1 { Some(Self::Several(paths)) } else { paths.pop().map(Self::One) }
    }

    pub fn as_slice(&self) -> &[String] {
        match self {
            Self::One(path) => std::slice::from_ref(path),
            Self::Several(paths) => paths,
        }
    }
}

impl VolumeFields {
    /// The name of a volume that was given none: its folder's, and then that of a further key.
    pub fn default_name(&self) -> String {
        let folder = match Path::new(&self.dir).file_name() {
            Some(name) if name != "~" => name.to_string_lossy(),
            _ => "home".into(),
        };
        self.name.as_ref().map_or(folder.to_string(), |key| format!("{folder}-{key}"))
    }

    pub fn is_same_volume(&self, other: &Self) -> bool {
        (&self.dir, &self.name, &self.header) == (&other.dir, &other.name, &other.header)
    }
}

/// The value of `--as`. A name must be one word that no command takes for a flag or a longer path.
pub fn check_name(name: &str) -> Result<String, String> {
    let is_plain = !name.starts_with('-') && !name.contains('/') && !name.contains(char::is_control);
    if is_plain && !["", ".", ".."].contains(&name) && name.len() <= MAX_NAME_LEN {
        return Ok(name.into());
    }
    Err(format!(
        "give a name of up to {MAX_NAME_LEN} bytes that has no slash, and does not begin with a hyphen"
    ))
}

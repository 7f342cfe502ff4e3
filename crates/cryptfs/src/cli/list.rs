//! Prints the result of `cryptfs list`, as text or as JSON. Every field of the JSON is a lasting promise.

use std::path::Path;

use serde_json::{Value, json};

use crate::actions::known::VolumeRow;
use crate::diagnostic::{Result, unless_reader_left};
use crate::os::user_dirs;
use crate::output::json::{ascii_json, set_name};
use crate::output::{self, escape};
use crate::volume_list::{KnownVolumes, ListedVolume};

pub(super) fn print(volumes: &[VolumeRow], as_json: bool) -> Result<()> {
    let text = if as_json {
        ascii_json(&json!({ "volumes": Vec::from_iter(volumes.iter().map(json)) }))
    } else if volumes.is_empty() {
        "No volume is known. `cryptfs open DIR VIEW` opens one, and remembers it.\n".into()
    } else {
        table(volumes)
    };
    output::print(&text).or_else(unless_reader_left)
}

/// One name on each line, for the shells' completions. It touches no volume, since one may hang.
pub(super) fn print_names() -> Result<()> {
    let known = KnownVolumes::read().unwrap_or_default();
    output::print(&String::from_iter(known.0.iter().map(|it| escape(it.name()) + "\n")))
        .or_else(unless_reader_left)
}

fn table(volumes: &[VolumeRow]) -> String {
    let home = user_dirs::home().filter(|home| home != Path::new("/"));
    let short = |path: &Path| match home.as_ref().and_then(|home| path.strip_prefix(home).ok()) {
        Some(rest) => escape(Path::new("~").join(rest)),
        None => escape(path),
    };
    let row = |it: &VolumeRow| {
        let name = it.entry.as_ref().map_or("-".into(), |entry| escape(entry.name()));
        [name, it.state.to_string(), short(&it.view), short(&it.dir)]
    };
    let heading = ["NAME", "STATE", "VIEW", "VOLUME"].map(String::from);
    let rows = Vec::from_iter([heading].into_iter().chain(volumes.iter().map(row)));
    let [names, states, views] =
        [0, 1, 2].map(|at| rows.iter().map(|row| row[at].chars().count()).max().unwrap_or(0));
    rows.iter()
        .map(|[name, state, view, dir]| format!("{name:names$}  {state:states$}  {view:views$}  {dir}\n"))
        .collect()
}

fn json(volume: &VolumeRow) -> Value {
    let entry = volume.entry.as_ref();
    let mut item = json!({
        "name": entry.map(ListedVolume::name),
        "state": volume.state.to_string(),
        "keyring": entry.is_some_and(|it| it.fields.keyring.is_some()),
        "login": entry.is_some_and(ListedVolume::opens_at_login),
    });
    set_name(&mut item, "view", &volume.view);
    set_name(&mut item, "lower", &volume.dir);
    item
}

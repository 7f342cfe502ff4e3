//! Drops what this user has recorded of a volume.

use std::path::Path;

use cryptfs_volume::Location;

use super::TrustStore;
use super::observed::record_name;
use super::records::Records;
use super::store::{FILE, load, rewrite};
use super::views::{has_left, id_of};
use crate::diagnostic::{IoResultExt, Result};

impl TrustStore {
    /// Drops the records of the volume at `location` and of its views, so that the next unlock there is a first sight.
    /// The folder need not exist. Other volumes, and copies of this one at other paths, stay as protected as they were.
    pub fn forget(&self, location: &Location) -> Result<()> {
        self.folder_for(location.dir()).map_or(Ok(()), |folder| forget_in(&folder, location))
    }
}

/// Unlike other changes of the records, this one is what the user has asked for, so a failure is an error.
fn forget_in(folder: &Path, location: &Location) -> Result<()> {
    let (path, name, present) = (folder.join(FILE), record_name(location), id_of(location));
    let change = |records: &mut Records| {
        let id = present.or_else(|| records.views.get(&name)?.volume);
        // The volume would inherit a view from a folder that it was moved from.
        records.views.retain(|_, last| id.is_none() || last.volume != id || !has_left(location, last));
        records.forget(&name, present);
    };
    let before = load(&path).or_cannot("read", &path)?;
    let mut after = before.clone();
    change(&mut after);
    if after == before { Ok(()) } else { rewrite(folder, change).or_cannot("write", &path) }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use serde_json::{Value, json};

    use super::*;

    /// The records of volumes that have been mounted from these folders in `top`.
    fn records(top: &Path, volumes: &[(&str, u8)]) -> Value {
        let mut all = json!({ "volumes": {}, "places": {}, "views": {} });
        for &(dir, number) in volumes {
            let (id, key) = (format!("{number:032x}"), format!("{number:032}").replace('0', "f"));
            let (dir, name) = (top.join(dir).into_os_string(), record_name(&Location::of(top.join(dir))));
            all["volumes"][&id] = json!({
                "generation": 2, "key": key, "expected_keys": [], "former_keys": [], "slots": [], "removed_slots": [],
            });
            all["places"][&name] = json!({ "volumes": [id], "excused_key": null });
            all["views"][&name] = json!({ "dir": dir, "volume": id, "view": dir });
        }
        all
    }

    #[test]
    fn a_volume_whose_folder_is_gone_leaves_no_record_and_others_keep_theirs() {
        let top = tempfile::tempdir().unwrap();
        let (top, file) = (top.path(), top.path().join(FILE));
        fs::write(&file, records(top, &[("gone", 1), ("other", 2)]).to_string()).unwrap();
        forget_in(top, &Location::of(top.join("gone"))).unwrap();
        let left: Value = serde_json::from_slice(&fs::read(file).unwrap()).unwrap();
        assert_eq!(left, records(top, &[("other", 2)]));
    }

    #[test]
    fn records_that_are_absent_are_not_made_and_torn_ones_are_an_error() {
        let top = tempfile::tempdir().unwrap();
        let (file, location) = (top.path().join(FILE), Location::of(top.path().join("vault")));
        forget_in(top.path(), &location).unwrap();
        assert!(!file.exists());
        fs::write(&file, "{").unwrap();
        assert!(forget_in(top.path(), &location).unwrap_err().message.contains("cannot read"));
        assert_eq!(fs::read(file).unwrap(), b"{");
    }
}

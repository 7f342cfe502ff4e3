use std::fs;
use std::path::{Path, PathBuf};

use cryptfs_volume::{KeyName, NameMatch, Naming, VolumeLayout};

use crate::{TestVolume, other_key};

fn clear_files(volume: &TestVolume) -> Vec<PathBuf> {
    volume.scan().unencrypted_entries(&VolumeLayout::new(&volume.location, Naming::Native, &[])).unwrap()
}

#[test]
fn only_clear_files_are_listed() {
    let volume = TestVolume::new();
    let key = volume.create().unwrap().key().clone();
    for entry in [volume.store(&key, "short"), volume.store(&key, &"long".repeat(50))] {
        for shape in ["{} (conflicted copy)", ".syncthing.{}.tmp", ".{}.Ab12Cd", "{}.partial", "._{}"] {
            volume.put(&shape.replace("{}", &entry));
        }
    }
    for name in
        ["cryptfs.toml.0123abcd.tmp", "cryptfs.work.toml", "lost+found", "Thumbs.db", ".stignore", ".dropbox"]
    {
        volume.put(name);
    }
    let clear = [".env", ".secret.Ab12Cd", "Cargo.toml", "cryptfs.txt", "my.name", "video.partial"];
    clear.iter().for_each(|name| volume.put(name));

    assert_eq!(clear_files(&volume), clear.map(Path::new));
}

#[test]
fn a_large_root_is_sampled_for_clear_files_and_read_to_its_end_for_keys() {
    let volume = TestVolume::new();
    volume.put("first");
    let dir = volume.location.dir();
    for number in 0..10_010 {
        fs::hard_link(dir.join("first"), dir.join(number.to_string())).unwrap();
    }
    assert_eq!(clear_files(&volume).len(), 10_000);

    // Whatever the order of the listing, some of these come after the sample.
    let names = Vec::from_iter((0..10_010).map(|number| format!("k{number:05}")));
    for name in &names {
        fs::rename(
            dir.join(name[1..].parse::<u32>().unwrap().to_string()),
            dir.join(format!("cryptfs.{name}.toml")),
        )
        .unwrap();
    }
    let key = other_key();
    volume.store(&key, "file");
    let scan = volume.scan();
    assert_eq!(scan.other_keys().unwrap(), Vec::from_iter(names.iter().map(|name| KeyName::new(name))));
    assert_eq!(scan.name_match(&key).unwrap(), NameMatch::OpensSome);
}

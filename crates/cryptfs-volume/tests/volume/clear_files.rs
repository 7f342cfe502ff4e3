use std::fs::{self, File};
use std::os::fd::AsFd;

use cryptfs_volume::{Naming, clear_files};
use rustix::fs::{Mode, OFlags};

use crate::Place;

#[test]
fn only_clear_files_are_listed() {
    let place = Place::new();
    let key = place.create().unwrap().key;
    for entry in [place.store(&key, "short"), place.store(&key, &"long".repeat(50))] {
        for shape in ["{} (conflicted copy)", ".syncthing.{}.tmp", ".{}.Ab12Cd", "{}.partial", "._{}"] {
            place.put(&shape.replace("{}", &entry));
        }
    }
    for name in
        ["cryptfs.toml.0123abcd.tmp", "cryptfs.work.toml", "lost+found", "Thumbs.db", ".stignore", ".dropbox"]
    {
        place.put(name);
    }
    let clear = [".env", ".secret.Ab12Cd", "Cargo.toml", "cryptfs.txt", "my.name", "video.partial"];
    clear.iter().for_each(|name| place.put(name));

    for flags in [OFlags::RDONLY, OFlags::PATH] {
        let dir = rustix::fs::open(&place.location.dir, flags, Mode::empty()).unwrap();
        assert_eq!(clear_files(dir.as_fd(), Naming::Native).unwrap(), clear);
        assert_eq!(
            clear_files(dir.as_fd(), Naming::Native).unwrap(),
            clear,
            "the caller's position has moved"
        );
    }
}

#[test]
fn a_large_folder_is_not_read_to_its_end() {
    let place = Place::new();
    place.put("first");
    let dir = &place.location.dir;
    for number in 0..10_010 {
        fs::hard_link(dir.join("first"), dir.join(number.to_string())).unwrap();
    }
    assert_eq!(clear_files(File::open(dir).unwrap().as_fd(), Naming::Native).unwrap().len(), 10_000);
}

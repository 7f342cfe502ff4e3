//! Layers that are stacked in one process.

#[expect(dead_code, reason = "its `main` runs in the example")]
#[path = "../../../wrapfs/examples/rot13.rs"]
mod rot13;

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::Path;

use cryptfs_format::{Cipher, MasterKey, NameLimit, Passphrase, VolumeKey, gocryptfs};
use cryptfs_layers::{Gocryptfs, Native};
use cryptfs_volume::{Location, Volume};
use test_support::{PASSPHRASE, Run, eventually_eq};
use wrapfs::internal::Driver;
use wrapfs::testkit::ModelTest;
use wrapfs::{Layer, Mount, Stack};

use self::rot13::Rot13;
use crate::common::*;

fn native(byte: u8) -> Native {
    let master = MasterKey::from_bytes(&[byte; 32]);
    Native::new(&VolumeKey { master, cipher: Cipher::Aegis256, name_limit: NameLimit::MAX })
}

fn layer_of(dir: &Path) -> Native {
    let volume = Volume::open(&Location::of(dir)).unwrap();
    Native::new(&volume.unlock(&Passphrase::from_file_bytes(PASSPHRASE.as_bytes()).unwrap()).unwrap())
}

fn mount(layer: impl Layer, lower: &Path, view: &Path) -> Mount {
    wrapfs::mount(layer, File::open(lower).unwrap().into(), view, &Default::default()).unwrap()
}

#[test]
fn rot13_over_the_native_layer_stores_what_two_mounts_would() {
    run(|sandbox| {
        let (volume, lower, view) =
            (sandbox.volume("lower"), sandbox.join("lower"), sandbox.folder("stacked"));
        let (long, rotated_long) = ("a".repeat(255), "n".repeat(255));
        let stacked = || mount(Stack::new(Rot13, layer_of(&lower)), &lower, &view);

        let mounted = stacked();
        fs::create_dir(view.join(&long)).unwrap();
        fs::write(view.join(&long).join("greeting"), "Hello").unwrap();
        symlink("greeting", view.join("link")).unwrap();
        sandbox.fsx(&view.join("fsx.dat"), 300, 1);
        drop(mounted);

        sandbox
            .cryptfs()
            .arg("check")
            .arg(&lower)
            .arg("--passphrase-file")
            .arg(sandbox.passphrase_file())
            .succeeds();
        let middle = volume.mount("");
        assert_holds(middle.join(&rotated_long).join("terrgvat"), "Uryyb");
        assert_eq!(fs::read_link(middle.join("yvax")).unwrap(), Path::new("terrgvat"));

        // To the stack, the other daemon's changes come from outside.
        let _mounted = stacked();
        let path = view.join(&long).join(&long);
        assert!(!path.exists());
        fs::write(middle.join(&rotated_long).join(&rotated_long), "Grkg").unwrap();
        eventually_eq(|| fs::read(&path).ok(), Some(b"Text".to_vec()));
        fs::remove_file(middle.join(&rotated_long).join(&rotated_long)).unwrap();
        eventually_eq(|| path.exists(), false);
    });
}

#[test]
fn rot13_over_the_native_layer_behaves_as_a_plain_folder() {
    ModelTest::default().seeds(0..1).run(|_| Ok(Stack::new(Rot13, native(1))));
}

/// Long names then have side files at both levels, and so do the side files.
#[test]
fn three_layers_behave_as_a_plain_folder() {
    ModelTest::default().seeds(0..1).run(|_| Ok(Stack::new(native(1), Stack::new(native(2), Rot13))));
}

/// Each folder's IV is then a sealed side file, which must go with the folder.
#[test]
fn gocryptfs_over_the_native_layer_behaves_as_a_plain_folder() {
    let key = gocryptfs::Key { master: MasterKey::from_bytes(&[2; 32]), settings: Default::default() };
    ModelTest::default().seeds(0..1).longest_attribute_name(gocryptfs::attribute::MAX_NAME_LEN).run(
        |lower| {
            if fs::read_dir(lower)?.next().is_none() {
                Driver::new(native(1), lower, true)?
                    .create(gocryptfs::name::FOLDER_IV_FILE)?
                    .write(&[1; 16], 0)?;
            }
            Ok(Stack::new(Gocryptfs::new(&key), native(1)))
        },
    );
}

#[test]
fn a_stack_leaves_no_side_file_behind() {
    run(|sandbox| {
        let (lower, view) = (sandbox.folder("lower"), sandbox.folder("view"));
        let _mounted = mount(Stack::new(native(1), native(2)), &lower, &view);
        for len in [100, 128, 129, 255] {
            let (first, second) = (view.join("a".repeat(len)), view.join("b".repeat(len)));
            fs::write(&first, "text").unwrap();
            fs::rename(&first, &second).unwrap();
            fs::remove_file(&second).unwrap();
            assert_eq!(fs::read_dir(&lower).unwrap().count(), 0, "names of {len} bytes");
        }
    });
}

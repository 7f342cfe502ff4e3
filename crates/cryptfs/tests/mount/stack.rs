//! Layers that are stacked in one process, with `wrapfs::Stack`.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::Path;

use cryptfs_format::{Cipher, MasterKey, NameLimit, Passphrase, VolumeKey, gocryptfs};
use cryptfs_layers::{Gocryptfs, Native};
use cryptfs_volume::{Location, RootScan};
use test_support::{unlock_with_passphrase, *};
use wrapfs::internal::Driver;
use wrapfs::testkit::ModelTest;
use wrapfs::{Layer, Mount, Stack};

use crate::Passthrough;

fn native(byte: u8) -> Native {
    let master = MasterKey::from_bytes(&[byte; 32]);
    Native::new(&VolumeKey { master, cipher: Cipher::Aegis256, name_limit: NameLimit::MAX })
}

fn layer_of(dir: &Path) -> Native {
    let passphrase = Passphrase::from_file_bytes(PASSPHRASE.as_bytes()).unwrap();
    let key = unlock_with_passphrase(&RootScan::new(&Location::of(dir)).unwrap(), &passphrase).unwrap();
    Native::new(key.native().unwrap())
}

fn mount(layer: impl Layer, lower: &Path, view: &Path) -> Mount {
    wrapfs::mount(layer, File::open(lower).unwrap().into(), view, &Default::default()).unwrap()
}

#[test]
fn a_stack_stores_what_two_mounts_would() {
    run(|sandbox| {
        let (volume, lower, view) =
            (sandbox.volume("lower"), sandbox.join("lower"), sandbox.folder("stacked"));
        let long = "a".repeat(255);
        let stacked = || mount(Stack::new(native(1), layer_of(&lower)), &lower, &view);

        let mounted = stacked();
        fs::create_dir(view.join(&long)).unwrap();
        fs::write(view.join(&long).join("greeting"), "Hello").unwrap();
        symlink("greeting", view.join("link")).unwrap();
        sandbox.fsx(&view.join("fsx.dat"), 300, 1);
        drop(mounted);

        let mut check = sandbox.cryptfs();
        check.arg("check").arg(&lower).arg("--passphrase-file").arg(sandbox.passphrase_file()).succeeds();
        let (middle, top) = (volume.mount(""), sandbox.folder("top"));
        let _top = mount(native(1), &middle, &top);
        assert!(!middle.join(&long).exists());
        assert_holds(top.join(&long).join("greeting"), "Hello");
        assert_eq!(fs::read_link(top.join("link")).unwrap(), Path::new("greeting"));

        // To the stack, the other daemon's changes come from outside.
        let _mounted = stacked();
        let (path, other_path) = (view.join(&long).join(&long), top.join(&long).join(&long));
        assert!(!path.exists());
        fs::write(&other_path, "Text").unwrap();
        eventually_eq(|| fs::read(&path).ok(), Some(b"Text".to_vec()));
        fs::remove_file(&other_path).unwrap();
        eventually_eq(|| path.exists(), false);
    });
}

#[test]
fn a_layer_over_the_native_layer_behaves_as_a_plain_folder() {
    ModelTest::default().seeds(0..1).run(|_| Ok(Stack::new(Passthrough, native(1))));
}

/// Long names then have side files at both levels, and so do the side files.
#[test]
fn three_layers_behave_as_a_plain_folder() {
    ModelTest::default().seeds(0..1).run(|_| Ok(Stack::new(native(1), Stack::new(native(2), Passthrough))));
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

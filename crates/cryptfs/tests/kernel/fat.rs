//! The kernel's vfat and exFAT, mounted with `umask=000`, so that every file is root's.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rustix::fs::OFlags;
use test_support::*;

#[test]
#[ignore = "needs a guest"]
fn a_user_works_on_vfat() {
    work_on("vfat");
}

#[test]
#[ignore = "needs a guest"]
fn a_user_works_on_exfat() {
    work_on("exfat");
}

fn work_on(kind: &str) {
    run(|sandbox| {
        let _guest = Guest::require();
        let (image, stick) = (sandbox.join("stick.img"), sandbox.folder("stick"));
        File::create_new(&image).unwrap().set_len(16 << 20).unwrap();
        sandbox.command(require_tool(&format!("mkfs.{kind}"))).arg(&image).succeeds();
        sandbox
            .command("mount")
            .args(["-t", kind, "-o", "loop,umask=000"])
            .arg(&image)
            .arg(&stick)
            .succeeds();
        User::nobody().run(|| {
            let mut view = encrypt_a_note(sandbox, &sandbox.folder("stick/lower")).mount("noatime");
            assert_holds(view.join("note"), "text");
            assert_eq!(stat(view.join("note")).modified().unwrap(), long_ago());
            assert_eq!(stat(view.join("note")).uid(), User::current().uid);

            outlives(&view, |path| fs::remove_file(path).unwrap());
            outlives(&view, |path| fs::rename(view.join("note"), path).unwrap());
            a_folder_outlives_a_rename_into_it(&view);
            view.unmount();
        });
    });
}

fn long_ago() -> SystemTime {
    UNIX_EPOCH + Duration::from_secs(1_000_000_000)
}

fn encrypt_a_note(sandbox: &Sandbox, folder: &Path) -> Volume {
    write_old(&folder.join("note"), b"text");
    let mut encrypt = sandbox.cryptfs();
    encrypt.arg("encrypt").arg(folder).args(["--kdf-cost", "low", "--passphrase-file"]);
    let output = encrypt.arg(sandbox.passphrase_file()).output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && said.contains("writes no journal"), "{said}");
    Volume::at(sandbox, folder)
}

fn write_old(path: &Path, bytes: &[u8]) {
    write_synced(path, bytes);
    open_rw(path).set_modified(long_ago()).unwrap();
}

/// These drivers set the mtime of a file that they unlink, and exFAT the birth time of one that it replaces.
fn outlives(view: &Path, remove: impl Fn(&Path)) {
    let (path, mut bytes) = (view.join("open"), noise(1, 3 * PAGE));
    write_old(&path, &bytes);
    let file = open_rw(&path);
    remove(&path);
    file.write_all_at(b"late", 10).unwrap();
    file.sync_all().unwrap();
    bytes[10..14].copy_from_slice(b"late");
    rustix::fs::fadvise(&file, 0, None, rustix::fs::Advice::DontNeed).unwrap();
    assert_same(&fs::read(path_of(&file)).unwrap(), &bytes, "the open file");
}

/// exFAT gives the folder a new birth time.
fn a_folder_outlives_a_rename_into_it(view: &Path) {
    fs::create_dir(view.join("folder")).unwrap();
    let folder = open(view.join("folder"), OFlags::DIRECTORY).unwrap();
    fs::write(view.join("moved"), "text").unwrap();
    fs::rename(view.join("moved"), view.join("folder/moved")).unwrap();
    // Listing its parent has the daemon look at the folder again.
    assert_eq!(list(view), ["folder", "open"]);
    assert_eq!(list(path_of(&folder)), ["moved"]);
}

//! exFAT, as on memory cards: it ignores case, and has no links, attributes, modes or holes.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use test_support::{Run, Sandbox, User, Volume, names_in, require_tool, run, skip};

use crate::workload::{exercise, files_in};
use crate::{assert_has, cryptfs, said};

pub fn exfat(sandbox: &Sandbox) -> PathBuf {
    let (mkfs, _) = (require_tool("mkfs.exfat"), require_tool("mount.exfat-fuse"));
    if !Path::new("/dev/loop-control").exists() {
        skip("this machine has no loop devices");
    }
    let (image, point) = (sandbox.join("exfat.img"), sandbox.folder("exfat"));
    File::create_new(&image).unwrap().set_len(32 << 20).unwrap();
    sandbox.command(mkfs).arg(&image).succeeds();
    sandbox.command("mount").args(["-t", "exfat-fuse", "-o", "loop"]).arg(&image).arg(&point).succeeds();
    point
}

#[test]
fn a_volume_lives_on_exfat_from_init_to_decrypt() {
    run(|sandbox| {
        let lower = exfat(sandbox).join("lower");
        assert_has(&said(&mut cryptfs(sandbox, "init", &lower), 0), "hard links, symbolic links");
        let mut view = Volume::at(sandbox, &lower).mount("");
        exercise(sandbox, &mut view, false, true);

        for name in ["note", "NOTE", "what?"] {
            fs::write(view.join(name), name).unwrap();
        }
        view.unmount();
        cryptfs(sandbox, "rekey", &lower).succeeds();
        assert_has(&said(&mut cryptfs(sandbox, "decrypt", &lower), 1), "does not take the name");
        view.mount();
        fs::remove_file(view.join("what?")).unwrap();
        view.unmount();
        cryptfs(sandbox, "decrypt", &lower).succeeds();
        let mut texts = Vec::from_iter(files_in(&lower).into_values());
        texts.sort();
        assert_eq!(texts, [b"NOTE", b"note"]);
    });
}

/// Its times are coarse, and it has no ctime. As a source it also finds a name in any case.
#[test]
fn a_mirror_on_exfat_or_of_it_follows_changes_and_then_rests() {
    run(|sandbox| {
        let storage = exfat(sandbox);
        let pairs =
            [(storage.join("lower"), sandbox.join("clear")), (sandbox.join("lower"), storage.join("clear"))];
        let mirror = |lower: &Path, clear: &Path, flags| cryptfs(sandbox, flags, lower).arg(clear).succeeds();
        for (lower, clear) in &pairs {
            cryptfs(sandbox, "init", lower).succeeds();
            fs::create_dir_all(clear.join("folder")).unwrap();
            ["same", "folder/edited", "folder/note"]
                .iter()
                .for_each(|name| fs::write(clear.join(name), "old").unwrap());
        }
        for (lower, clear) in &pairs {
            mirror(lower, clear, "import --mirror");
            fs::write(clear.join("folder/edited"), "new").unwrap();
            fs::rename(clear.join("folder/note"), clear.join("folder/NOTE")).unwrap();
        }
        for (lower, clear) in &pairs {
            mirror(lower, clear, "import --mirror");
            assert_eq!(mirror(lower, clear, "import --mirror --dry-run"), "");
            assert_eq!(cryptfs(sandbox, "cat", lower).arg("folder/edited").succeeds(), "new");
            assert_eq!(
                cryptfs(sandbox, "ls -R", lower).succeeds(),
                "folder\nfolder/NOTE\nfolder/edited\nsame\n"
            );
        }
    });
}

/// exfat-fuse gives every file to root, who has mounted it, and lets everyone write.
#[test]
fn a_user_can_run_every_command_where_new_files_belong_to_root() {
    run(|sandbox| {
        let storage = exfat(sandbox);
        User::nobody().run(|| {
            let (lower, clear) = (storage.join("lower"), storage.join("clear"));
            cryptfs(sandbox, "init", &lower).succeeds();
            let mut view = Volume::at(sandbox, &lower).mount("noatime");
            fs::write(view.join("note"), "text").unwrap();
            view.unmount();
            fs::remove_file(lower.join("cryptfs.toml.spare")).unwrap();
            cryptfs(sandbox, "check --repair", &lower).output().unwrap();
            assert_eq!(lower.join("cryptfs.toml.spare").metadata().unwrap().uid(), 0);

            cryptfs(sandbox, "export", &lower).arg(&clear).succeeds();
            cryptfs(sandbox, "import", &lower).arg(&clear).args(["--into", "copy"]).succeeds();
            assert_eq!(cryptfs(sandbox, "cat", &lower).arg("copy/note").succeeds(), "text");
            // Only a file's owner may set its times here, which must not come out halfway through.
            assert_has(
                &said(&mut cryptfs(sandbox, "encrypt", &clear), 1),
                "does not let this user set file times",
            );
            assert_eq!(names_in(&clear), ["note"]);
            for verb in ["encrypt", "rekey", "decrypt"] {
                cryptfs(sandbox, verb, &clear).arg("--allow-metadata-loss").succeeds();
            }
            assert_eq!(files_in(&clear), [("note".into(), "text".into())].into());
        });
    });
}

//! gocryptfs, standing in for a sync tool, changes the volume while Cryptfs has it mounted.

use std::fs;

use rustix::io::Errno;
use test_support::*;

#[test]
fn names_and_contents_that_change_outside_show() {
    run(|sandbox| {
        let volume = sandbox.gocryptfs_volume("lower", "");
        let (ours, theirs) = (volume.for_cryptfs().mount(""), volume.mount_with_gocryptfs());
        let size = |name: &str| fs::metadata(ours.join(name)).ok().map(|it| it.len());
        for name in ["short".into(), "n".repeat(255)] {
            assert_eq!(size(&name), None);
            fs::write(theirs.join(&name), "first").unwrap();
            eventually_eq(|| size(&name), Some(5));
            eventually_eq(|| list(&ours), vec![name.clone().into()]);

            fs::write(theirs.join(&name), "and second").unwrap();
            eventually("the new text shows", || {
                fs::read(ours.join(&name)).is_ok_and(|it| it == b"and second")
            });
            fs::remove_file(theirs.join(&name)).unwrap();
            eventually_eq(|| size(&name), None);
        }
    });
}

#[test]
fn a_long_name_is_known_to_have_gone_although_its_side_file_went_too() {
    run(|sandbox| {
        let volume = sandbox.gocryptfs_volume("lower", "");
        let [looked_up, listed, created] =
            ["a", "b", "c"].map(|letter| format!("{letter}/{}", letter.repeat(200)));
        let (ours, theirs) = (volume.for_cryptfs().mount(""), volume.mount_with_gocryptfs());
        ["a", "b", "c"].iter().for_each(|folder| fs::create_dir(theirs.join(folder)).unwrap());
        [&looked_up, &listed].iter().for_each(|path| fs::write(theirs.join(path), "").unwrap());
        eventually("the first shows", || ours.join(&looked_up).exists());
        assert_eq!(list(ours.join("b")).len(), 1);
        fs::write(ours.join(&created), "").unwrap();

        let paused = ours.daemon().pause();
        [&looked_up, &listed, &created].iter().for_each(|path| fs::remove_file(theirs.join(path)).unwrap());
        drop(paused);
        for path in [looked_up, listed, created] {
            eventually("the name has gone", || !ours.join(&path).exists());
        }
    });
}

#[test]
fn names_follow_an_iv_that_is_replaced() {
    run(|sandbox| {
        let volume = sandbox.gocryptfs_volume("lower", "");
        let view = volume.for_cryptfs().mount("");
        let [one, other] = ["one", "other"].map(|name| {
            let added = added_by(view.lower(), || fs::create_dir(view.join(name)).unwrap());
            fs::write(view.join(name).join(name), name).unwrap();
            view.lower().join(&added[0])
        });
        assert_fails(fs::metadata(view.join("one/other")), Errno::NOENT);

        // Two machines made the same folder, and a sync tool merges them.
        let (ivs, files): (Vec<_>, Vec<_>) =
            list(&other).into_iter().partition(|name| name == "gocryptfs.diriv");
        for name in files.iter().chain(&ivs) {
            fs::copy(other.join(name), one.join(".incoming")).unwrap();
            fs::rename(one.join(".incoming"), one.join(name)).unwrap();
        }
        eventually("the names are those under the new IV", || {
            view.join("one/other").exists() && !view.join("one/one").exists()
        });
        assert_holds(view.join("one/other"), "other");
    });
}

#[test]
fn shared_mode_follows_an_iv_that_is_restored_in_place() {
    run(|sandbox| {
        let mut view = sandbox.gocryptfs_volume("lower", "").for_cryptfs().mount("shared");
        let added = added_by(view.lower(), || fs::create_dir(view.join("folder")).unwrap());
        let stored = view.lower().join(&added[1]);
        fs::write(view.join("folder/file"), "text").unwrap();
        let iv = fs::read(&stored).unwrap();
        view.unmount();
        fs::write(&stored, [1; 16]).unwrap();
        view.mount();
        assert!(!view.join("folder/file").exists());

        fs::write(&stored, iv).unwrap();
        eventually("the names are those under the true IV", || view.join("folder/file").exists());
    });
}

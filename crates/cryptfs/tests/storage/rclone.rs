//! `rclone mount`, whose nodes below a renamed folder keep the old path.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;

use cryptfs_format::size::Stored;
use rustix::fs::{Mode, OFlags};
use test_support::{Run, User, descendants, eventually_eq, is_mounted, names_in, require_tool, run};

use crate::cryptfs;
use crate::workload::files_in;

#[test]
fn what_lies_below_a_renamed_folder_is_found_and_saved_under_the_new_name() {
    run(|sandbox| {
        User::nobody().run(|| {
            let (remote, point) = (sandbox.folder("remote"), sandbox.folder("rclone"));
            let mut rclone = sandbox.command(require_tool("rclone"));
            rclone.args([
                "mount",
                "--config=",
                "--vfs-cache-mode=writes",
                "--vfs-write-back=0",
                "--ignore-checksum",
            ]);
            let mut rclone = rclone.arg(&remote).arg(&point).spawn().unwrap();
            eventually_eq(|| is_mounted(&point), true);

            let long = "n".repeat(200);
            let mut view = sandbox.volume(point.join("lower")).mount("");
            fs::create_dir_all(view.join("old/sub/deep")).unwrap();
            for name in ["top", "sub/first", &format!("sub/{long}")] {
                fs::write(view.join("old").join(name), "one").unwrap();
            }
            // rclone uploads a file after its close has returned, and fails if the folder is renamed meanwhile.
            let is_uploaded = |path: &PathBuf| {
                fs::metadata(path).is_ok_and(|it| it.is_file() && Stored(it.len()) == Stored::size_for(3))
            };
            eventually_eq(|| descendants(&remote).into_iter().filter(is_uploaded).count(), 3);
            let deep = File::open(view.join("old/sub/deep")).unwrap();
            fs::rename(view.join("old"), view.join("new")).unwrap();

            assert_eq!(names_in(&view.join("new/sub")), ["deep", "first", &long]);
            fs::write(view.join("new/sub/second"), "two").unwrap();
            File::options().append(true).open(view.join("new/top")).unwrap().write_all(b" more").unwrap();
            rustix::fs::openat(&deep, "third", OFlags::CREATE | OFlags::WRONLY, Mode::RWXU).unwrap();
            drop(deep);
            view.unmount();
            sandbox.command("fusermount3").arg("-u").arg(&point).succeeds();
            rclone.wait().unwrap();

            cryptfs(sandbox, "export", &remote.join("lower")).arg("clear").succeeds();
            let expected = [
                ("top", "one more"),
                ("sub/first", "one"),
                ("sub/second", "two"),
                ("sub/deep/third", ""),
                (&format!("sub/{long}"), "one"),
            ];
            let expected = expected.map(|(name, text)| (PathBuf::from("new").join(name), Vec::from(text)));
            assert_eq!(files_in(&sandbox.join("clear")), BTreeMap::from(expected));
        });
    });
}

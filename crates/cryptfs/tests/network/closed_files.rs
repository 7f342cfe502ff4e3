//! `syncfs` does not reach a FUSE daemon, so the view must have the server sync each file.

use std::fs;

use test_support::*;

use crate::sftp::Sftp;
use crate::storage::{Server, two_machines};

#[test]
fn sync_and_unmount_have_the_server_sync_files_that_were_closed() {
    run(|sandbox| {
        let server = Sftp::new(sandbox);
        let [mut view, _] = two_machines(sandbox, &server);
        let on_server = server.folder().join("volume");
        fs::create_dir(view.join("folder")).unwrap();
        let times_synced =
            |stored| server.synced().iter().filter(|it| **it == on_server.join(stored)).count();

        let first = added_by(&on_server, || {
            for name in ["top", "folder/new", "deleted"] {
                fs::write(view.join(name), "text").unwrap();
            }
            fs::rename(view.join("folder/new"), view.join("folder/renamed")).unwrap();
            fs::remove_file(view.join("deleted")).unwrap();
            test_support::eventually("the deleted file has been closed", || {
                !walk(&on_server).iter().any(|path| path.to_string_lossy().contains(".fuse_hidden"))
            });
        });
        sandbox.cryptfs().arg("sync").arg(&*view).succeeds();
        assert_eq!(Vec::from_iter(first.iter().map(times_synced)), [1, 1]);

        let second = added_by(&on_server, || fs::write(view.join("folder/last"), "text").unwrap());
        view.unmount();
        assert_eq!(Vec::from_iter(first.iter().map(times_synced)), [1, 1]);
        assert!(times_synced(&second[0]) >= 1);
    });
}

//! No event tells of a rekey that another machine makes on the server.

use std::fs;

use test_support::*;

use crate::sftp::Sftp;
use crate::storage::{Client, Server};

#[test]
fn a_view_locks_when_the_volume_is_rekeyed_on_the_server() {
    run(|sandbox| {
        let server = Sftp::new(sandbox);
        let view = sandbox.volume(Client::new(sandbox, &server, "client").point.join("volume")).mount("");
        let mut rekey = sandbox.cryptfs();
        rekey.arg("rekey").arg(server.folder().join("volume"));
        rekey.arg("--passphrase-file").arg(sandbox.passphrase_file()).succeeds();
        eventually("the view has locked", || {
            fs::read_dir(&view).is_err_and(|it| it.raw_os_error() == Some(libc::ENOKEY))
        });
    });
}

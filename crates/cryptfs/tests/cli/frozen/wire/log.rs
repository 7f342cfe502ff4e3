//! The lines of the daemon's log, which people's filters match.

use std::fs;
use std::os::unix::fs::MetadataExt;

use test_support::{Outcome, Shell, eventually, flip, replace_dev};

use super::{receive, send, with_volume};
use crate::control::{connect, name_of};
use crate::offline::sample::stored;

/// Damages the file that [`provoke_lines`] reads, and returns the number of its stored inode.
fn damage(shell: &Shell) -> u64 {
    let stored = stored(shell, "volume", "sizes/9000");
    flip(&stored, 5000);
    fs::metadata(stored).unwrap().ino()
}

/// Has the daemon log an error, a warning and a note, and then unmounts.
fn provoke_lines(shell: &Shell) {
    fs::read(shell.path("view/sizes/9000")).unwrap_err();
    let socket = connect(&name_of(shell.daemon("view")));
    send(&socket, b"{\"Unlock\":\"Caller\"}\0not the key");
    receive(&socket).unwrap();
    shell.ok("lock view");
    shell.ok("unmount view");
}

fn lines(inode: u64, [error, warning, note]: [String; 3]) -> [String; 3] {
    [
        format!("{error}: page 1 does not authenticate inode={inode}"),
        format!("{warning}: a wrong key was shown uid=0"),
        format!("{note}: locked on request"),
    ]
}

#[test]
fn standard_error_gets_a_label_the_message_and_its_fields() {
    with_volume(|shell| {
        let inode = damage(shell);
        let daemon = shell.command("mount volume view --foreground").spawn().unwrap();
        eventually("it answers", || shell.run("status view").stdout.contains("cipher:"));
        provoke_lines(shell);
        let log = Outcome::from(daemon.wait_with_output().unwrap()).stderr;
        for line in lines(inode, ["error", "warning", "note"].map(|label| format!("cryptfs: {label}"))) {
            assert!(log.lines().any(|logged| logged == line), "no {line:?} in {log}");
        }
    });
}

#[test]
fn syslog_gets_a_priority_and_the_process_id_in_place_of_the_label() {
    with_volume(|shell| {
        let syslog = replace_dev(shell.sandbox);
        let inode = damage(shell);
        shell.ok("mount volume view");
        let pid = shell.daemon("view").pid();
        provoke_lines(shell);
        syslog.set_nonblocking(true).unwrap();
        let (mut log, mut record) = (Vec::new(), [0; 1024]);
        while let Ok(length) = syslog.recv(&mut record) {
            log.push(String::from_utf8_lossy(&record[..length]).into_owned());
        }
        for line in lines(inode, [27, 28, 30].map(|priority| format!("<{priority}>cryptfs[{pid}]"))) {
            assert!(log.contains(&line), "no {line:?} in {log:#?}");
        }
    });
}

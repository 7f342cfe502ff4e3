//! Passphrases, which are the bytes that gocryptfs would take.

use std::fs;
use std::io::Write;
use std::process::Stdio;

use test_support::{Outcome, Run, Shell, as_root, eventually, gocryptfs_program};

use super::gocryptfs;
use crate::prompts::PtyCommand;

const INIT: &str = "-q -init -scryptn 10 lower";

fn vacate(shell: &Shell) {
    let _ = fs::remove_dir_all(shell.path("lower"));
    fs::create_dir(shell.path("lower")).unwrap();
}

#[test]
fn a_file_or_pipe_gives_all_bytes_before_the_first_line_feed() {
    as_root(|shell| {
        let longest = [b'x'; 2048];
        let cases: [(&[u8], &[u8]); 7] = [
            (b"word\r\n", b"word\n"),
            (b"wo\rrd", b"wo"),
            (b"\xef\xbb\xbfword", b"word"),
            (b"\xff\xfew\0\x08\n\0", "w".as_bytes()),
            ("cafe\u{301}\nsecond line".as_bytes(), "caf\u{e9}".as_bytes()),
            (b" word ", b"word"),
            (&longest, &longest[1..]),
        ];
        for (right, wrong) in cases {
            vacate(shell);
            shell.write("secret", right);
            gocryptfs(shell, INIT).args(["-passfile", "secret"]).succeeds();
            shell.ok("check lower --passphrase-file secret");
            shell.run_with("check lower", right).quiet_success();
            shell.unchanged_by(|| shell.run_with("mount lower view", wrong)).fails(12, &["wrong passphrase"]);
        }
        shell.run_with("check lower", [b'x'; 2049]).fails(1, &["longer than 2048"]);
        shell.run_with("check lower", "\nword").fails(1, &["empty"]);
    });
}

#[test]
fn a_pipe_may_pause_after_a_carriage_return_and_stay_open() {
    as_root(|shell| {
        vacate(shell);
        shell.write("secret", "wo\rrd");
        gocryptfs(shell, INIT).args(["-passfile", "secret"]).succeeds();
        let mut check = shell.command("check lower").stdin(Stdio::piped()).spawn().unwrap();
        let mut pipe = check.stdin.take().unwrap();
        pipe.write_all(b"wo\r").unwrap();
        eventually("the piece has been read", || rustix::io::ioctl_fionread(&pipe) == Ok(0));
        pipe.write_all(b"rd\n").unwrap();
        Outcome::from(check.wait_with_output().unwrap()).quiet_success();
    });
}

#[test]
fn the_same_keystrokes_give_the_same_passphrase() {
    as_root(|shell| {
        // A backspace that the terminal does not act on, a quoted CR, an arrow key, and more than a file may hold.
        let typed = format!("cafe\u{301}x\x08\x16\r\x1b[D{}", "y".repeat(2100));
        vacate(shell);
        let mut init = shell.program("sh -c");
        init.arg(format!(r#""$0" {INIT} 2>&0"#)).arg(gocryptfs_program()).stdout(Stdio::piped());
        PtyCommand::of(init).answer("Password", &typed).answer("Repeat", &typed).finish().quiet_success();
        PtyCommand::start(shell, "check lower").answer("Passphrase for", &typed).finish().quiet_success();
    });
}

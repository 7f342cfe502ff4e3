//! What passes between the program that loads the module and the daemon, and what does not.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;

use test_support::{Daemon, require_tool};

use crate::machine::{Machine, OTHER, PASSWORD, TEAM, USER, VAULT, run};
use crate::outcome::PamOutcome;
use crate::terminal::SuSession;

fn daemon(machine: &Machine) -> Daemon {
    Daemon::new(machine.status("Clear")["pid"].as_i64().unwrap() as i32)
}

fn field(process: &Path, key: &str) -> Option<String> {
    let status = fs::read_to_string(process.join("status")).ok()?;
    let value = status.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(':'))?;
    Some(Vec::from_iter(value.split_whitespace()).join(" "))
}

/// Whether a process has `text` in memory that it can write.
fn remembers(process: &Path, text: &str) -> bool {
    let memory = File::open(process.join("mem")).unwrap();
    let maps = fs::read_to_string(process.join("maps")).unwrap();
    maps.lines().filter(|line| line.contains(" rw")).any(|line| {
        let mut ends = line.split(['-', ' ']).map(|number| u64::from_str_radix(number, 16).unwrap());
        let (start, end) = (ends.next().unwrap(), ends.next().unwrap());
        let mut bytes = vec![0; (end - start) as usize];
        memory.read_exact_at(&mut bytes, start).unwrap();
        String::from_utf8_lossy(&bytes).contains(text)
    })
}

#[test]
fn a_host_may_ignore_signals_and_close_its_descriptors() {
    run(|machine| {
        machine.with_vault(VAULT);
        let host = |steps: &str, closed: &str| {
            let signals = "env --ignore-signal=CHLD,PIPE,TERM,INT --block-signal=ALRM,USR2";
            let line = format!("exec {signals} pamtester login {USER} {steps} {closed}");
            PamOutcome::of(machine.sandbox.command("sh").args(["-c", &line]), &[PASSWORD]).passes();
        };
        host("authenticate open_session", ">&- 2>&-");
        machine.assert_open("Clear");
        let mask = |key| u64::from_str_radix(&field(&daemon(machine).proc(""), key).unwrap(), 16).unwrap();
        for signal in [libc::SIGCHLD, libc::SIGUSR2] {
            assert_eq!((mask("SigIgn") | mask("SigBlk")) & 1 << (signal - 1), 0, "signal {signal}");
        }
        host("close_session", "<&- >&- 2>&-");
        machine.assert_locked("Clear");
    });
}

#[test]
fn the_daemon_has_nothing_of_a_setuid_host_and_the_host_nothing_of_ours() {
    run(|machine| {
        machine.with_vault(VAULT);
        let mut terminal = SuSession::open(machine, &["-", USER]);
        let (su, daemon) = (Path::new("/proc").join(terminal.pid().to_string()), daemon(machine));
        let (uid, gid) = (machine.user.uid, machine.user.gid);
        for (key, value) in [
            ("Uid", format!("{uid} {uid} {uid} {uid}")),
            ("Gid", format!("{gid} {gid} {gid} {gid}")),
            ("Groups", format!("{gid} {TEAM}")),
            ("CapPrm", "0".repeat(16)),
            ("NSsid", daemon.pid().to_string()),
        ] {
            assert_eq!(field(&daemon.proc(""), key), Some(value), "{key}");
        }
        assert_eq!(fs::read(daemon.proc("environ")).unwrap(), b"PATH=/usr/local/bin:/usr/bin:/bin\0");
        assert!(!daemon.descriptors().contains(&fs::read_link(su.join("fd/0")).unwrap()));

        // `login` would take the end of another child for the shell's.
        let processes = fs::read_dir("/proc").unwrap().flatten();
        let children = processes.filter(|it| field(&it.path(), "PPid") == Some(terminal.pid().to_string()));
        assert_eq!(Vec::from_iter(children.map(|it| it.file_name())), [&*terminal.run("echo $$")]);
        assert_eq!(field(&su, "Threads").unwrap(), "1");
        // The allocator writes over the start of a freed block.
        assert!(remembers(&su, "pam_cryptfs") && !remembers(&su, &PASSWORD[16..]));
    });
}

#[test]
fn the_password_is_in_no_argument_environment_file_or_log() {
    run(|machine| {
        machine.with_vault(&format!("{VAULT}[[volume]]\ndir = '~/Gone'\n"));
        let (trace, new) = (machine.sandbox.join("trace"), "a newer password, also for tests");
        let mut strace = machine.sandbox.command(require_tool("strace"));
        strace.args([
            "-D",
            "-f",
            "-v",
            "-y",
            "-s",
            "4096",
            "-e",
            "trace=execve,write,writev,pwrite64,sendto,sendmsg",
            "-o",
        ]);
        strace.arg(&trace).args(["pamtester", "login", USER, "authenticate", "open_session", "chauthtok"]);
        // The tracer stays for as long as the daemon, and would keep a pipe open.
        let answers = machine.sandbox.join("answers");
        fs::write(&answers, format!("{PASSWORD}\n{new}\n{new}\n")).unwrap();
        let output = File::create(machine.sandbox.join("output")).unwrap();
        assert!(strace.stdin(File::open(answers).unwrap()).stderr(output).status().unwrap().success());
        machine.assert_open("Clear");

        let trace = String::from_utf8_lossy(&fs::read(trace).unwrap()).into_owned();
        let carriers =
            Vec::from_iter(trace.lines().filter(|line| line.contains(PASSWORD) || line.contains(new)));
        assert!(carriers.len() >= 3 && trace.contains(r#""--worker""#), "{trace}");
        for line in carriers {
            assert!(line.contains("<socket:[") && !line.contains("execve("), "{line}");
        }
        let log = machine.logged("Gone");
        assert!(!log.contains(PASSWORD) && !log.contains(new), "{log}");
    });
}

#[test]
fn a_password_goes_only_to_the_volumes_of_the_user_who_typed_it() {
    run(|machine| {
        machine.with_vault(VAULT);
        // As `sudo` does, `pam_ftp` puts another user in the place of the one who was authenticated.
        let (module, swap) = (machine.module(), format!("pam_ftp.so users={USER},{OTHER} ignore"));
        let stack = format!("auth requisite pam_unix.so\nauth required {module}\nauth required {swap}\n");
        let show_user = "session required pam_exec.so stdout /usr/bin/printenv PAM_USER";
        machine.service("swap", &format!("{stack}session required {module}\n{show_user}\n"));
        machine
            .pamtester(&format!("swap {OTHER} authenticate open_session"), &[PASSWORD, "mail"])
            .tells(&[USER]);
        machine.assert_locked("Clear");
        machine.pamtester(&format!("swap {USER} authenticate open_session"), &[PASSWORD, "mail"]).is_quiet();
        machine.assert_open("Clear");
    });
}

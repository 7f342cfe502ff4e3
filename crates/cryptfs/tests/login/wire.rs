//! What the module and `cryptfs login` say to each other, as literal values. A login program keeps the module that it
//! has loaded through an upgrade, so a release may add to these, and may change none.

use std::fs::{self};
use std::process::Stdio;

use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};
use test_support::chmod;

use crate::machine::{Machine, PASSWORD, USER, VAULT, run};

/// Runs one step as the module would, and returns the packets that follow the greeting.
fn step(machine: &Machine, words: &str, passwords: &str) -> Vec<String> {
    let (ours, theirs) =
        net::socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None).unwrap();
    let line = format!("login {words} --user={USER} --login={} --seconds=60", std::process::id());
    let mut command = machine.sandbox.cryptfs();
    command.args(line.split(' ')).env_clear().env("PATH", "/usr/local/bin:/usr/bin:/bin");
    assert!(command.stdin(theirs).stdout(Stdio::null()).stderr(Stdio::null()).status().unwrap().success());
    drop(command);
    let receive = || {
        let mut packet = [0; 512];
        let (length, _) = net::recv(&ours, &mut packet, RecvFlags::empty()).unwrap();
        String::from_utf8(packet[..length].to_vec()).unwrap()
    };
    assert_eq!(receive(), "G");
    net::send(&ours, passwords.as_bytes(), SendFlags::NOSIGNAL).unwrap();
    std::iter::repeat_with(receive).take_while(|packet| !packet.is_empty()).collect()
}

#[test]
fn the_program_takes_each_step() {
    run(|machine| {
        machine.with_vault(VAULT);
        let refused = step(machine, "open", "wrong\0");
        let starts = ["Lthe login password does not", "Tcryptfs: error: the login", "Tcryptfs: hint: ", "D"];
        assert!(refused.len() == 4 && refused.iter().zip(starts).all(|(it, start)| it.starts_with(start)));
        machine.assert_locked("Clear");

        let new = "another long password";
        assert_eq!(step(machine, "change", &format!("{new}\0{PASSWORD}")).last().unwrap(), "D");
        assert_eq!(step(machine, "unlock", &format!("{new}\0")), ["D"]);
        machine.assert_open("Clear");
        assert_eq!(step(machine, "close", "\0"), ["D"]);
        test_support::eventually_eq(|| machine.status("Clear")["state"].clone(), "locked".into());
        assert_eq!(step(machine, "enter --private", "\0"), ["D"]);
        assert!(fs::exists(format!("/run/pam_cryptfs/{}", machine.user.uid)).unwrap());
    });
}

#[test]
fn the_module_passes_each_step() {
    run(|machine| {
        let (program, calls) = (machine.sandbox.join("lib/program"), machine.sandbox.join("calls"));
        // It notes its arguments and the packet of passwords, and has `+` for the NUL and PID for its host's ID.
        let script = format!(
            "#!/bin/sh\nprintf G >&0\n\
             echo \"$* $(dd bs=512 count=1 | tr '\\0' +)\" | sed \"s/=$PPID /=PID /\" >>{}\nprintf D >&0\n",
            calls.display()
        );
        fs::write(&program, script).unwrap();
        chmod(&program, 0o755);
        machine.configure(&format!("program={}", program.display()));
        let line = format!("login {USER} authenticate chauthtok open_session close_session");
        machine.pamtester(&line, &[PASSWORD, "new", "new"]).is_quiet();
        machine.configure(&format!("program={} private timeout=30", program.display()));
        machine.pamtester(&format!("systemd-user {USER} open_session"), &[]).is_quiet();
        let expected = format!(
            "login unlock --user=www-data --login=PID --seconds=20 {PASSWORD}+\n\
             login change --user=www-data --login=PID --seconds=20 new+{PASSWORD}\n\
             login open --user=www-data --login=PID --seconds=20 new+\n\
             login close --user=www-data --login=PID --seconds=20 +\n\
             login enter --user=www-data --login=PID --seconds=30 --private +\n"
        );
        assert_eq!(fs::read_to_string(calls).unwrap(), expected);
    });
}

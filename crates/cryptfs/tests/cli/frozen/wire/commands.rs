//! The commands' side of the control socket, against a stand-in for the daemon of an earlier release.

use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Mutex};
use std::{fs, mem, thread};

use rustix::net;
use serde_json::{Value, json};
use test_support::{MOUNT_NEW, Outcome, Shell};

use super::{KEY, bearings, os_string, receive, send, unhex, with_volume};
use crate::control::{name_of, socket_for};

struct Script {
    status: Value,
    volume: Value,
    /// The reply to every request but `Status` and `Describe`.
    reply: Value,
    /// Those other requests, each with its key.
    received: Vec<(Value, Vec<u8>)>,
}

/// Claims to serve `volume` at `view`. Its replies have only the fields that every release has sent.
struct StandIn<'a> {
    shell: &'a Shell<'a>,
    script: Arc<Mutex<Script>>,
}

impl<'a> StandIn<'a> {
    /// Mounts another volume at `view`, and listens at an address that looks newer than its daemon's.
    fn start(shell: &'a Shell) -> Self {
        shell.ok(MOUNT_NEW);
        let (listener, address) = socket_for(&(name_of(shell.daemon("view")) + "0"));
        net::bind(&listener, &address).and_then(|()| net::listen(&listener, 8)).unwrap();
        let (dir, view) = (shell.path("volume"), shell.path("view"));
        let lower = fs::metadata(&dir).unwrap();
        let status = json!({
            "lower": os_string(&dir), "name": "work", "format": "cryptfs", "cipher": "a cipher", "scope": "session",
            "shared": false, "why_unwatched": null, "strict": true, "lower_deleted": false, "lost": null,
            "locked": true, "logins": 3, "key_may_swap": false, "has_gate": true, "access": [],
            "idle_seconds": null, "seconds_left": null, "ciphertext": null, "requests": [],
        });
        let volume = json!({
            "dir": os_string(&dir), "identity": [lower.dev(), lower.ino()], "header": null, "name": null,
            "view": os_string(&view), "device": fs::metadata(&view).unwrap().dev(), "private": false,
            "session_scope": false, "safeguards": [], "locked": true,
        });
        let script =
            Arc::new(Mutex::new(Script { status, volume, reply: json!("Accepted"), received: vec![] }));
        let shared = script.clone();
        thread::spawn(move || {
            while let Ok(client) = net::accept_with(&listener, net::SocketFlags::CLOEXEC) {
                let script = shared.clone();
                // A command may keep one connection silent while it uses another.
                thread::spawn(move || {
                    let Some((request, key)) = receive(&client) else { return };
                    let mut script = script.lock().unwrap();
                    let reply = match request.as_str() {
                        Some("Status") => json!({ "Status": script.status }),
                        Some("Describe") => json!({ "Volume": script.volume }),
                        _ => {
                            script.received.push((request, key));
                            script.reply.clone()
                        }
                    };
                    send(&client, reply.to_string().as_bytes());
                });
            }
        });
        Self { shell, script }
    }

    fn take_received(&self) -> Vec<(Value, Vec<u8>)> {
        mem::take(&mut self.script.lock().unwrap().received)
    }

    #[track_caller]
    fn requests_of(&self, line: &str) -> Vec<(Value, Vec<u8>)> {
        let outcome = self.shell.run(line);
        assert_eq!(outcome.code, Some(0), "{line}: {outcome:#?}");
        self.take_received()
    }
}

#[test]
fn each_command_sends_its_request() {
    with_volume(|shell| {
        let daemon = StandIn::start(shell);
        let grant = |to, read_only, seconds: Option<u32>| json!({ "Grant": { "to": to, "read_only": read_only, "seconds": seconds } });
        for (line, request) in [
            ("lock view", json!({ "Lock": { "force": false } })),
            ("lock view --force", json!({ "Lock": { "force": true } })),
            ("sync view", json!("Sync")),
            ("grant view --user 4", grant(json!({ "User": 4 }), false, None)),
            ("grant view --group 5 --read-only --for 1h", grant(json!({ "Group": 5 }), true, Some(3600))),
            ("grant view --session 1", grant(json!({ "Session": 1 }), false, None)),
            ("revoke view --user 4", json!({ "Revoke": { "User": 4 } })),
            ("revoke view --all", json!({ "Revoke": null })),
        ] {
            assert_eq!(daemon.requests_of(line), [(request, vec![])], "{line}");
        }
        assert_eq!(daemon.requests_of("unlock view"), [(json!({ "Unlock": "Caller" }), unhex(KEY))]);

        let run = shell.command("run volume -- true").spawn().unwrap();
        let unlock = json!({ "Unlock": { "Run": run.id() } });
        Outcome::from(run.wait_with_output().unwrap()).warns(&["mounted already"]);
        assert_eq!(daemon.take_received(), [(unlock, unhex(KEY)), (json!("Leave"), vec![])]);

        daemon.script.lock().unwrap().volume["keyless"] = true.into();
        let first_unlock = json!({ "FirstUnlock": ["Caller", bearings()] });
        assert_eq!(daemon.requests_of("unlock view"), [(first_unlock, unhex(KEY))]);

        shell.run("unmount view").fails(1, &["without confirming"]);
        assert_eq!(daemon.take_received(), [(json!("Watch"), vec![])]);
    });
}

#[test]
fn the_status_of_the_first_release_is_understood() {
    with_volume(|shell| {
        let _daemon = StandIn::start(shell);
        let status = shell.status("view");
        let shown = ["state", "name", "cipher", "scope"].map(|field| status[field].clone());
        assert_eq!(json!(shown), json!(["locked", "work", "a cipher", "session"]), "{status:#}");
    });
}

#[test]
fn each_refusal_is_understood() {
    with_volume(|shell| {
        let daemon = StandIn::start(shell);
        for (refusal, words) in [
            (json!("Stranger"), "another user's view"),
            (json!("NotHolder"), "has not shown the key"),
            (json!("WrongKey"), "not the key"),
            (json!("Keyless"), "was mounted locked"),
            (json!("Spent"), "cannot be unlocked"),
            (json!("Claimed"), "in use by another"),
            (json!("TooManyGuesses"), "too many wrong keys"),
            (json!("Locked"), "is locked"),
            (json!("Writers"), "open for writing"),
            (json!("ShutToOthers"), "keeps other users out"),
            (json!("NoGate"), "open to them already"),
            (json!("NoSuchSession"), "no such process"),
            (json!("FleetingSession"), "a session of its own"),
            (json!("NotListed"), "have not been let into"),
            (json!("Full"), "logins or grants already"),
            (json!("Busy"), "too many requests"),
            (json!({ "NotStored": "the reason" }), "could be stored: the reason"),
            (json!("OfALaterRelease"), "no answer that this program understands"),
        ] {
            daemon.script.lock().unwrap().reply = json!({ "Refused": refusal });
            let outcome = shell.run("sync view");
            assert!(outcome.code != Some(0) && outcome.stderr.contains(words), "{refusal}: {outcome:#?}");
        }
    });
}

//! The daemon's side of the control socket: its address, the requests that it takes and the replies that it gives.

use std::fs::{self, File};
use std::io::IoSliceMut;
use std::mem::MaybeUninit;
use std::os::unix::fs::MetadataExt;

use rustix::net::{self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags};
use serde_json::{Value, json};
use test_support::Shell;

use super::{KEY, bearings, landmarks, os_string, receive, send, unhex, with_volume};
use crate::control::{connect, name_of};

fn ask(address: &str, request: &str) -> Value {
    ask_with_key(address, request, &[])
}

fn ask_with_key(address: &str, request: &str, key: &[u8]) -> Value {
    let socket = connect(address);
    send(&socket, &[request.as_bytes(), if key.is_empty() { b"" } else { b"\0" }, key].concat());
    receive(&socket).unwrap_or_else(|| panic!("no reply to {request}")).0
}

/// Returns the address of the daemon.
fn mount(shell: &Shell, flags: &str) -> String {
    shell.ok(&format!("mount volume view {flags}"));
    name_of(shell.daemon("view"))
}

/// Replaces a number that differs from run to run with 0.
#[track_caller]
fn zero(number: &mut Value) {
    assert!(number.is_u64(), "{number}");
    *number = 0.into();
}

#[test]
fn its_address_has_the_device_the_time_and_a_random_part() {
    with_volume(|shell| {
        let uptime = || fs::read_to_string("/proc/uptime").unwrap().split('.').next().unwrap().parse::<u64>();
        let (before, address) = (uptime().unwrap(), mount(shell, ""));
        let device = fs::metadata(shell.path("view")).unwrap().dev();
        let (time, random) =
            address.strip_prefix(&format!("cryptfs/{device}/")).and_then(|it| it.split_once('/')).unwrap();
        assert!(time.len() == 21 && time.bytes().all(|byte| byte.is_ascii_digit()), "{address}");
        assert!(random.len() == 16 && random.bytes().all(|byte| byte.is_ascii_hexdigit()), "{address}");
        // The newest address sorts last, also among those of several releases: the time is that since boot, in ns.
        assert!((before..=uptime().unwrap()).contains(&time[..12].parse().unwrap()), "{address}");
    });
}

#[test]
fn it_describes_its_volume_and_hands_over_the_folder() {
    with_volume(|shell| {
        let address = mount(shell, "-o ro,noexec");
        let lower = fs::metadata(shell.path("volume")).unwrap();
        let volume = json!({
            "dir": os_string(shell.path("volume")), "identity": [lower.dev(), lower.ino()],
            "header": null, "name": null,
            "view": os_string(shell.path("view")), "device": fs::metadata(shell.path("view")).unwrap().dev(),
            "private": false, "session_scope": false, "safeguards": ["ro", "noexec"], "locked": false,
            "landmarks": landmarks(), "deserted": false, "logins": [], "keyless": false, "spent": false,
        });
        assert_eq!(ask(&address, r#""Describe""#), json!({ "Volume": volume }));

        let socket = connect(&address);
        send(&socket, br#""Describe""#);
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(3))];
        let mut ancillary = RecvAncillaryBuffer::new(&mut space);
        let packet = &mut [0; 8192];
        net::recvmsg(&socket, &mut [IoSliceMut::new(packet)], &mut ancillary, RecvFlags::CMSG_CLOEXEC)
            .unwrap();
        let Some(RecvAncillaryMessage::ScmRights(sent)) = ancillary.drain().next() else {
            panic!("none came")
        };
        assert_eq!(Vec::from_iter(sent.map(|it| File::from(it).metadata().unwrap().ino())), [lower.ino()]);
    });
}

#[test]
fn it_takes_grants_and_gives_its_status() {
    with_volume(|shell| {
        let address = mount(shell, "-o allow_granted --idle 15m --expire 8h --ciphertext sealed");
        shell.read("view/twin");
        for grant in [
            r#"{"Grant":{"to":{"User":4},"read_only":false,"seconds":null}}"#,
            r#"{"Grant":{"to":{"Group":5},"read_only":true,"seconds":3600}}"#,
        ] {
            assert_eq!(ask(&address, grant), "Accepted");
        }

        let mut reply = ask(&address, r#""Status""#);
        let status = &mut reply["Status"];
        status["requests"].as_array_mut().unwrap().retain(|it| it["kind"] == "lookup");
        for field in ["count", "total_ns", "median_ns", "p99_ns", "max_ns"] {
            zero(&mut status["requests"][0][field]);
        }
        zero(&mut status["seconds_left"]);
        zero(&mut status["access"][2]["seconds_left"]);
        let expected = json!({
            "lower": os_string(shell.path("volume")), "name": null, "format": "cryptfs", "cipher": "aegis-256",
            "scope": "user", "shared": false, "why_unwatched": null, "unwatched_folders": 0, "strict": false,
            "lower_deleted": false, "lower_replaced": false, "lower_moved_to": null, "superseded": false,
            "header_replaced": false, "lost": null, "locked": false, "logins": 0, "key_may_swap": false,
            "has_gate": true,
            "access": [
                { "party": { "User": 0 }, "uid": null, "granted": false, "read_only": false, "seconds_left": null },
                { "party": { "User": 4 }, "uid": null, "granted": true, "read_only": false, "seconds_left": null },
                { "party": { "Group": 5 }, "uid": null, "granted": true, "read_only": true, "seconds_left": 0 },
            ],
            "idle_seconds": 900, "seconds_left": 0, "ciphertext": os_string(shell.path("sealed")),
            "requests": [{ "kind": "lookup", "count": 0, "total_ns": 0, "median_ns": 0, "p99_ns": 0, "max_ns": 0 }],
        });
        assert_eq!(reply, json!({ "Status": expected }));

        for (request, reply) in [
            (r#"{"Revoke":{"User":4}}"#, json!("Accepted")),
            (r#"{"Revoke":{"User":4}}"#, json!({ "Refused": "NotListed" })),
            (r#"{"Revoke":null}"#, json!("Accepted")),
            (r#"{"Revoke":{"Group":5}}"#, json!({ "Refused": "NotListed" })),
            (
                r#"{"Grant":{"to":{"Session":99999},"read_only":false,"seconds":null}}"#,
                json!({ "Refused": "NoSuchSession" }),
            ),
        ] {
            assert_eq!(ask(&address, request), reply, "{request}");
        }
    });
}

#[test]
fn it_locks_and_is_unlocked_for_each_purpose() {
    with_volume(|shell| {
        let (address, key, pid) = (mount(shell, ""), unhex(KEY), std::process::id());
        let is_locked = || ask(&address, r#""Status""#)["Status"]["locked"] == true;
        assert_eq!(ask(&address, r#""Sync""#), "Accepted");
        let writer = File::create(shell.path("view/new")).unwrap();
        assert_eq!(ask(&address, r#"{"Lock":{"force":false}}"#), json!({ "Refused": "Writers" }));
        drop(writer);

        let mut unlocks =
            vec![json!({ "Unlock": "Caller" }), json!({ "FirstUnlock": ["Caller", bearings()] })];
        for naming in ["Gocryptfs", "Plain"] {
            let landmarks = json!({ "naming": naming, "header_entries": [], "retired_roots": [] });
            unlocks.push(json!({ "FirstUnlock": ["Caller", { "lineage": null, "landmarks": landmarks }] }));
        }
        unlocks.extend([json!({ "Unlock": { "Login": pid } }), json!({ "Unlock": { "Run": pid } })]);
        for unlock in unlocks {
            assert_eq!(ask(&address, r#"{"Lock":{"force":true}}"#), "Accepted");
            assert!(is_locked());
            assert_eq!(ask_with_key(&address, &unlock.to_string(), &key), "Accepted", "{unlock}");
            assert!(!is_locked(), "{unlock}");
        }
        assert_eq!(ask(&address, r#""Status""#)["Status"]["access"][0]["party"], json!({ "Session": pid }));
        assert_eq!(ask(&address, r#""Leave""#), "Accepted");
        assert!(is_locked());
    });
}

#[test]
fn it_counts_logins() {
    with_volume(|shell| {
        let address = mount(shell, "");
        let logins = [shell.sleeper_in(""), shell.sleeper_in("")];
        let [first, second] = logins.each_ref().map(|login| login.0.id());
        for request in [json!({ "Login": first }), json!({ "Login": second }), json!({ "Logout": first })] {
            assert_eq!(ask(&address, &request.to_string()), "Accepted");
        }
        assert_eq!(ask(&address, r#""Describe""#)["Volume"]["logins"], json!([second]));
        assert_eq!(ask(&address, r#""Status""#)["Status"]["logins"], 1);
    });
}

#[test]
fn it_tells_a_watcher_of_its_end() {
    with_volume(|shell| {
        let socket = connect(&mount(shell, ""));
        send(&socket, br#""Watch""#);
        assert_eq!(receive(&socket).unwrap().0, "Accepted");
        shell.plain_unmount("view");
        assert_eq!(receive(&socket).unwrap().0, json!({ "Finished": { "error": null } }));
    });
}

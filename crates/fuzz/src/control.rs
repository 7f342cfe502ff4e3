//! Messages on the control socket, in both directions.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use cryptfs::parsers::{
    AccessInfo, DaemonStatus, Message, Party, Reply, Request, RequestError, RequestStats, UnlockPurpose,
    receive, send_with,
};
use rustix::net::{self, SendFlags};

use crate::input::Input;
use crate::text::socket_pair;
use crate::{Outcome, Target};

pub const TARGET: Target = Target {
    name: "control",
    max_len: 2048,
    seeds,
    quick_runs: 500,
    outcomes: &["request", "reply", "refused", "too long"],
    check,
};

fn status(lower: &[u8], text: &str) -> Reply {
    Reply::Status(DaemonStatus {
        lower: OsString::from_vec(lower.into()),
        name: None,
        format: Some(text.into()),
        cipher: Some(text.into()),
        scope: "user".into(),
        shared: false,
        why_unwatched: Some("a reason".into()),
        unwatched_folders: 1,
        strict: false,
        lower_deleted: false,
        lower_replaced: false,
        lower_moved_to: None,
        superseded: false,
        header_replaced: false,
        lost: None,
        locked: false,
        logins: 1,
        key_may_swap: false,
        checks_callers: true,
        access: vec![AccessInfo {
            party: Party::Session(7),
            uid: Some(0),
            granted: true,
            read_only: true,
            seconds_left: None,
        }],
        idle_seconds: Some(1),
        seconds_left: None,
        ciphertext: None,
        requests: vec![RequestStats {
            kind: text.into(),
            count: 2,
            total_ns: 3,
            median_ns: 1,
            p99_ns: 2,
            max_ns: 2,
        }],
    })
}

fn json(message: &impl serde::Serialize) -> Vec<u8> {
    serde_json::to_vec(message).unwrap()
}

fn seeds() -> Vec<Vec<u8>> {
    let finished = |error: Option<&str>| Reply::Finished { error: error.map(Into::into) };
    let replies = [
        status(b"/a\xff", "é\n\u{1b}"),
        Reply::Refused(RequestError::Locked),
        finished(None),
        finished(Some("full")),
    ];
    let grant = Request::Grant { to: Party::Group(5), read_only: true, seconds: Some(9) };
    let unlock = [&json(&Request::Unlock(UnlockPurpose::Login(7)))[..], b"\0a key\0"].concat();
    let requests = [json(&Request::Status), json(&grant), unlock];
    let nested = [r#"{"Finished":{"more":"#, &"[".repeat(900)].concat().into_bytes();
    let packets = requests.into_iter().chain(replies.iter().map(json)).chain([nested]);
    packets.flat_map(|packet| [0, 0, 1, 2, 3].map(|padding| [&[padding], &packet[..]].concat())).collect()
}

fn check(mut input: Input<'_>) -> Outcome {
    let padded_len = input.choose(&[0, Request::LIMIT, Request::LIMIT + 1, Reply::LIMIT + 1]);
    let bytes = input.rest();
    let text = String::from_utf8_lossy(bytes);
    assert_arrives(&status(bytes, &text), bytes);

    let mut packet = bytes.to_vec();
    packet.resize(padded_len.max(bytes.len()), b' ');
    match (understands::<Request>(&packet), understands::<Reply>(&packet)) {
        (false, false) if packet.len() > Reply::LIMIT => "too long",
        (false, false) => "refused",
        (true, false) => "request",
        (false, true) => "reply",
        (true, true) => panic!("one packet is both a request and a reply"),
    }
}

fn understands<T: Message>(packet: &[u8]) -> bool {
    let (writer, reader) = socket_pair();
    net::send(&writer, packet, SendFlags::DONTWAIT).unwrap();
    let received = receive::<T>(&reader).ok();
    let (text, key) = packet.split_at(packet.iter().position(|&byte| byte == 0).unwrap_or(packet.len()));
    let sent = (packet.len() <= T::LIMIT).then(|| serde_json::from_slice::<T>(text).ok()).flatten();
    assert_eq!(received.as_ref().map(|it| json(&it.message)), sent.as_ref().map(json));
    let Some(received) = received else { return false };
    assert_eq!(*received.key, key.get(1..).unwrap_or_default());
    assert_arrives(&received.message, &[]);
    true
}

fn assert_arrives<T: Message>(message: &T, key: &[u8]) {
    let (writer, reader) = socket_pair();
    send_with(&writer, message, key, &[]).unwrap();
    let received = receive::<T>(&reader).unwrap();
    assert_eq!((json(&received.message), &received.key[..]), (json(message), key));
    assert!(received.descriptors.is_empty());
}

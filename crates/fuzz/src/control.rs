//! Messages on the control socket, in both directions.

#[path = "../../cryptfs/src/control/message.rs"]
mod message;

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use message::{Reply, Request, Status, receive, send};
use rustix::net::{self, SendFlags};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::input::Input;
use crate::text::socket_pair;
use crate::{Outcome, Target};

pub const TARGET: Target = Target {
    name: "control",
    max_len: 2048,
    seeds,
    quick_runs: 1500,
    outcomes: &["request", "reply", "refused", "too long"],
    check,
};

const LIMIT: usize = 32 * 1024;

/// Has the fields of the program's own type, which cannot be compiled apart from the program.
#[derive(Clone, Serialize, Deserialize)]
pub struct ClearFiles {
    count: usize,
    first: Vec<String>,
}

fn status(lower: &[u8], text: &str) -> Reply {
    Reply::Status(Status {
        lower: OsString::from_vec(lower.into()),
        format: text.into(),
        cipher: text.into(),
        scope: "user".into(),
        shared: false,
        clear_files: ClearFiles { count: 7, first: vec!["letter".into()] },
        strict: false,
        lower_deleted: false,
    })
}

fn json(message: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(message).unwrap()
}

fn seeds() -> Vec<Vec<u8>> {
    let finished = |error: Option<&str>| Reply::Finished { error: error.map(Into::into) };
    let replies = [status(b"/a\xff", "é\n\u{1b}"), Reply::Accepted, finished(None), finished(Some("full"))];
    let requests = [json(&Request::Status), json(&Request::Watch)];
    let nested = [r#"{"Finished":{"more":"#, &"[".repeat(900)].concat().into_bytes();
    let packets = requests.into_iter().chain(replies.iter().map(json)).chain([nested]);
    packets.flat_map(|packet| [0, 0, 1, 2].map(|padding| [&[padding], &packet[..]].concat())).collect()
}

fn check(mut input: Input<'_>) -> Outcome {
    let padded_len = input.choose(&[0, LIMIT, LIMIT + 1]);
    let bytes = input.rest();
    let text = String::from_utf8_lossy(bytes);
    assert_arrives(&status(bytes, &text));

    let mut packet = bytes.to_vec();
    packet.resize(padded_len.max(bytes.len()), b' ');
    match (understands::<Request>(&packet), understands::<Reply>(&packet)) {
        (false, false) if packet.len() > LIMIT => "too long",
        (false, false) => "refused",
        (true, false) => "request",
        (false, true) => "reply",
        (true, true) => panic!("one packet is both a request and a reply"),
    }
}

fn understands<T: Serialize + DeserializeOwned>(packet: &[u8]) -> bool {
    let (writer, reader) = socket_pair();
    net::send(&writer, packet, SendFlags::DONTWAIT).unwrap();
    let received = receive::<T>(&reader).ok();
    let sent = (packet.len() <= LIMIT).then(|| serde_json::from_slice::<T>(packet).ok()).flatten();
    assert_eq!(received.as_ref().map(json), sent.as_ref().map(json));
    received.inspect(assert_arrives).is_some()
}

fn assert_arrives<T: Serialize + DeserializeOwned>(message: &T) {
    let (writer, reader) = socket_pair();
    send(&writer, message).unwrap();
    assert_eq!(json(&receive::<T>(&reader).unwrap()), json(message));
}

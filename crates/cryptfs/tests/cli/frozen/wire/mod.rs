//! What the processes of two releases exchange or leave for each other, as literal values. A daemon, and a PAM module
//! that a login has loaded, outlive an upgrade. So a release may add to these, and may change none.
//!
//! | Not here | Pinned by |
//! |---|---|
//! | The marker of a move, and the names of its temporary copies | `../moves.rs` |
//! | The arguments and packets of `cryptfs login` | `tests/login/wire.rs` |
//! | The byte that a machine locks while it writes in shared mode | `tests/network/hazards.rs` |
//! | The name of the folder that probes the storage | `tests/storage/init.rs` |
//!
//! The hidden commands `daemon`, `guard`, `prompt` and `unlock-for-run` are free to change. They are started through
//! `/proc/self/exe`, so both sides are always of one release.

mod commands;
mod daemon;
mod files;
mod locks;
mod log;

use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::net::{self, RecvFlags, SendFlags};
use serde_json::{Value, json};
use test_support::{Shell, as_root};

use super::{AEGIS, unpack_volume};

/// The key of the frozen volume as it is sent: the format, the master key, the cipher and the name limit.
const KEY: &str = "0002ef98ee85790e290b889dde7949f013ae2736fcc24fa9783badb2c0165d71a300cc";
const VOLUME_ID: &str = "6095760502f91e5692ea1c1fb0ab5a4d";

/// Runs `test` beside the frozen `volume`, once its file under a retired key has been imported.
fn with_volume(test: impl FnOnce(&Shell)) {
    as_root(|shell| {
        unpack_volume(shell, AEGIS);
        shell.ok("import volume --retired");
        test(shell);
    });
}

fn unhex(text: &str) -> Vec<u8> {
    (0..text.len()).step_by(2).map(|at| u8::from_str_radix(&text[at..at + 2], 16).unwrap()).collect()
}

/// A path or a file name, as messages and records spell it.
fn os_string(path: impl AsRef<Path>) -> Value {
    json!({ "Unix": path.as_ref().as_os_str().as_bytes() })
}

fn landmarks() -> Value {
    json!({
        "naming": "Native",
        "header_entries": [os_string("cryptfs.toml"), os_string("cryptfs.toml.spare")],
        "retired_roots": [[34, 208, 117, 86, 161, 204, 130, 43, 199]],
    })
}

fn bearings() -> Value {
    json!({ "lineage": { "volume_id": unhex(VOLUME_ID), "generation": 2 }, "landmarks": landmarks() })
}

fn send(socket: &OwnedFd, packet: &[u8]) {
    net::send(socket, packet, SendFlags::NOSIGNAL).unwrap();
}

/// The JSON of the next packet, and the key that follows it after a NUL. `None` if the peer has closed the socket.
fn receive(socket: &OwnedFd) -> Option<(Value, Vec<u8>)> {
    let mut packet = vec![0; 128 << 10];
    let (length, _) = net::recv(socket, &mut packet[..], RecvFlags::empty()).ok().filter(|it| it.0 > 0)?;
    let mut parts = packet[..length].splitn(2, |&byte| byte == 0);
    Some((serde_json::from_slice(parts.next()?).unwrap(), parts.next().unwrap_or_default().to_vec()))
}

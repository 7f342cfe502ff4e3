//! What goes over the control socket: one packet of JSON for each message.
//!
//! `crates/fuzz` compiles this file too, so it names nothing by `crate::`.

use std::ffi::OsString;
use std::io;
use std::os::fd::AsFd;

use rustix::net::{RecvFlags, SendFlags};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::ClearFiles;

/// The longest message, which has room for the longest path.
const MESSAGE_LIMIT: usize = 32 * 1024;

/// What a command asks of a daemon.
#[derive(Serialize, Deserialize)]
pub enum Request {
    /// Answered by [`Reply::Status`].
    Status,
    /// Answered by [`Reply::Accepted`], then by [`Reply::Finished`] just before the daemon exits.
    Watch,
}

/// What a daemon answers.
#[derive(Serialize, Deserialize)]
pub enum Reply {
    Status(Status),
    Accepted,
    Finished { error: Option<String> },
}

/// What only the daemon knows about its mount.
#[derive(Clone, Serialize, Deserialize)]
pub struct Status {
    pub lower: OsString,
    pub format: String,
    pub cipher: String,
    pub scope: String,
    pub shared: bool,
    pub strict: bool,
    pub clear_files: ClearFiles,
    pub lower_deleted: bool,
}

/// Sends one packet.
pub fn send(socket: impl AsFd, message: &impl Serialize) -> io::Result<()> {
    rustix::net::send(socket, &serde_json::to_vec(message)?, SendFlags::NOSIGNAL)?;
    Ok(())
}

/// Receives one packet.
pub fn receive<T: DeserializeOwned>(socket: impl AsFd) -> io::Result<T> {
    let mut packet = vec![0; MESSAGE_LIMIT];
    match rustix::net::recv(socket, &mut packet[..], RecvFlags::TRUNC)? {
        (0, _) => Err(io::ErrorKind::UnexpectedEof.into()),
        (kept, sent) if kept < sent => Err(io::ErrorKind::InvalidData.into()),
        (kept, _) => Ok(serde_json::from_slice(&packet[..kept])?),
    }
}

//! How text is saved, and how a pipe brings it.

#[path = "../../cryptfs/src/secret/stream.rs"]
mod stream;

use std::os::fd::OwnedFd;

use rustix::net::{self, AddressFamily, SendFlags, SocketFlags, SocketType};
pub use stream::Secret;

/// `text` in UTF-8, UTF-16LE and UTF-16BE.
pub fn encodings(text: &str) -> [Vec<u8>; 3] {
    let utf16 = |to_bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(to_bytes).collect();
    [text.into(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)]
}

/// The same after a byte order mark.
pub fn marked_encodings(text: &str) -> [Vec<u8>; 3] {
    encodings(&format!("\u{feff}{text}"))
}

/// Two connected sockets, on which each read gets one write.
pub fn socket_pair() -> (OwnedFd, OwnedFd) {
    net::socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None).unwrap()
}

/// What the program takes of `bytes` if they arrive in pieces of these lengths, and then the rest.
pub fn piped(secret: Secret, mut bytes: &[u8], lengths: &[u8]) -> Vec<u8> {
    // More would not fit the socket's buffer.
    const MAX_PIECES: usize = 64;
    let (writer, reader) = socket_pair();
    for len in lengths.iter().take(MAX_PIECES).map(|&len| len.into()).chain([usize::MAX]) {
        let piece;
        (piece, bytes) = bytes.split_at(len.min(bytes.len()));
        if !piece.is_empty() {
            net::send(&writer, piece, SendFlags::DONTWAIT).unwrap();
        }
    }
    drop(writer);
    secret.read(reader).unwrap().to_vec()
}

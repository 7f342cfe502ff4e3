//! How text is saved, and how a pipe brings it.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;

pub use cryptfs::parsers::SecretKind;
use cryptfs::parsers::StreamReader;
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::net::{self, AddressFamily, SocketFlags, SocketType};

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

/// The forms that are read: UTF-8, and each encoding after a byte order mark.
pub fn readable_encodings(text: &str) -> Vec<Vec<u8>> {
    [text.into()].into_iter().chain(marked_encodings(text)).collect()
}

/// What the program takes of `bytes` for each secret in turn. It reads them one by one, as the slowest pipe
/// would bring them.
pub fn piped<const N: usize>(secrets: [SecretKind; N], bytes: &[u8]) -> [Vec<u8>; N] {
    let file = File::from(memfd_create("input", MemfdFlags::CLOEXEC).unwrap());
    file.write_all_at(bytes, 0).unwrap();
    let mut input = StreamReader::default();
    secrets.map(|secret| input.read(secret, &file, |_, _| Ok(0)).unwrap().to_vec())
}

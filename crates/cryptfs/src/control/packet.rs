//! Sends and receives each message as one packet of JSON. A key follows after a NUL, so that no parser copies it.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::net::{
    AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketFlags, SocketType,
};
use serde::Serialize;
use serde::de::DeserializeOwned;
use zeroize::Zeroizing;

/// The most descriptors in one packet.
const MAX_DESCRIPTORS: usize = 3;

/// What can be sent.
pub trait Message: Serialize + DeserializeOwned {
    /// The longest packet that is read.
    const LIMIT: usize;
}

/// A message, with the key and the descriptors that came with it.
pub struct Packet<T> {
    pub message: T,
    pub key: Zeroizing<Vec<u8>>,
    pub descriptors: Vec<OwnedFd>,
}

/// Two connected sockets for such packets.
pub fn socket_pair() -> io::Result<(OwnedFd, OwnedFd)> {
    Ok(rustix::net::socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?)
}

/// Sends a message alone.
pub fn send(socket: impl AsFd, message: &impl Message) -> io::Result<()> {
    send_with(socket, message, &[], &[])
}

/// Either `key` or `descriptors` may be empty.
pub fn send_with(
    socket: impl AsFd,
    message: &impl Message,
    key: &[u8],
    descriptors: &[BorrowedFd<'_>],
) -> io::Result<()> {
    let json = serde_json::to_vec(message)?;
    send_raw(
        socket,
        &[&json[..], if key.is_empty() { &[] } else { &[0][..] }, key].map(IoSlice::new),
        descriptors,
    )
}

/// Sends `parts` as one packet.
pub fn send_raw(socket: impl AsFd, parts: &[IoSlice<'_>], descriptors: &[BorrowedFd<'_>]) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    assert!(descriptors.is_empty() || control.push(SendAncillaryMessage::ScmRights(descriptors)));
    rustix::net::sendmsg(socket, parts, &mut control, SendFlags::NOSIGNAL)?;
    Ok(())
}

/// Receives one packet.
pub fn receive<T: Message>(socket: impl AsFd) -> io::Result<Packet<T>> {
    let mut bytes = Zeroizing::new(vec![0; T::LIMIT]);
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let received = rustix::net::recvmsg(
        socket,
        &mut [IoSliceMut::new(&mut bytes)],
        &mut control,
        RecvFlags::CMSG_CLOEXEC,
    )?;
    let mut descriptors = Vec::new();
    for extra in control.drain() {
        if let RecvAncillaryMessage::ScmRights(sent) = extra {
            descriptors.extend(sent);
        }
    }
    if received.flags.contains(ReturnFlags::TRUNC) {
        return Err(io::ErrorKind::InvalidData.into());
    }
    let mut parts = bytes[..received.bytes].splitn(2, |&byte| byte == 0);
    let json = parts.next().filter(|_| received.bytes > 0).ok_or(io::ErrorKind::UnexpectedEof)?;
    let key = Zeroizing::new(parts.next().unwrap_or_default().to_vec());
    Ok(Packet { message: serde_json::from_slice(json)?, key, descriptors })
}

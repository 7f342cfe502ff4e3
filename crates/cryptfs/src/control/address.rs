//! The address of a daemon's control socket: `cryptfs/DEVICE/TIME/RANDOM` in the abstract socket namespace.
//!
//! An abstract name needs no runtime folder, lies in no view, and goes when its daemon does. Anyone
//! can take one, so the random part keeps others from taking it first, and clients find it in the
//! kernel's list. A daemon in its last sync may share DEVICE with a newer mount: TIME tells which.

use std::collections::BTreeSet;
use std::{fs, io};

use rustix::net::SocketAddrUnix;
use rustix::rand::GetRandomFlags;
use rustix::time::ClockId;

fn prefix(device: Option<u64>) -> String {
    device.map_or("cryptfs/".into(), |device| format!("cryptfs/{device}/"))
}

/// A new address for the daemon of the view with this device number.
pub fn generate(device: u64) -> io::Result<SocketAddrUnix> {
    let now = rustix::time::clock_gettime(ClockId::Boottime);
    let mut random = [0; 8];
    rustix::rand::getrandom(&mut random, GetRandomFlags::empty())?;
    let random = u64::from_ne_bytes(random);
    let name = format!("{}{:012}{:09}/{random:016x}", prefix(Some(device)), now.tv_sec, now.tv_nsec);
    Ok(SocketAddrUnix::new_abstract_name(name.as_bytes())?)
}

/// The addresses that claim to serve this device, newest first. Without a device, any.
pub fn candidates(device: Option<u64>) -> Vec<SocketAddrUnix> {
    // The list comes a page at a time, and can skip a line when other sockets close meanwhile.
    let list = || fs::read("/proc/net/unix").unwrap_or_default();
    listed(&[list(), list()].concat(), device)
}

/// The device that an address claims to serve.
pub fn device(address: &SocketAddrUnix) -> Option<u64> {
    std::str::from_utf8(address.abstract_name()?).ok()?.split('/').nth(1)?.parse().ok()
}

/// Picks the addresses from the text of `/proc/net/unix`. The kernel lists names unescaped, so another program's name
/// can add lines, but cannot take any away. The parser of `procfs` would refuse the whole list for such a line.
pub fn listed(list: &[u8], device: Option<u64>) -> Vec<SocketAddrUnix> {
    let (list, prefix) = (String::from_utf8_lossy(list), prefix(device));
    let names = list.lines().filter_map(|line| Some(line.split_once(" @")?.1));
    let names: BTreeSet<_> = names.filter(|name| name.starts_with(&prefix)).collect();
    names.iter().rev().filter_map(|name| SocketAddrUnix::new_abstract_name(name.as_bytes()).ok()).collect()
}

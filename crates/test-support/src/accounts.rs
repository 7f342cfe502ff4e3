//! An `/etc` with its own accounts, and a `/dev` with its own syslog socket, in one test's mount namespace.

use std::os::unix::fs::{MetadataExt, chown, symlink};
use std::os::unix::net::UnixDatagram;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::{fs, thread};

use rustix::fs::{CWD, FileType, Mode, makedev, mknodat};
use rustix::mount::{MountFlags, mount, mount_bind, mount_bind_recursive};

use crate::{Sandbox, chmod};

/// Makes an `/etc` with root and `users`, who have empty homes in the sandbox's `home`, no password and no PAM
/// service. Each has a group of their own, and `groups` has the lines for any others.
pub fn replace_etc(sandbox: &Sandbox, users: &[(&str, u32)], shell: &str, groups: &str) {
    let etc = sandbox.tmpfs("etc", 8);
    let homes = sandbox.folder("home");
    let (mut passwd, mut shadow, mut group) = (String::new(), String::new(), groups.to_owned());
    for &(name, id) in [("root", 0)].iter().chain(users) {
        let home = sandbox.folder(homes.join(name));
        chown(&home, Some(id), Some(id)).unwrap();
        passwd += &format!("{name}:x:{id}:{id}::{}:{shell}\n", home.display());
        shadow += &format!("{name}:*:20000:0:99999:7:::\n");
        group += &format!("{name}:x:{id}:\n");
    }
    // `unix_chkpwd` is setgid, and checks the password for a screen locker.
    let shadow_group = fs::metadata("/etc/shadow").unwrap().gid();
    let lookups = "passwd: files\ngroup: files\nshadow: files\n".into();
    let files = [("passwd", passwd), ("shadow", shadow), ("group", group), ("nsswitch.conf", lookups)];
    for (name, text) in files.into_iter().chain(["login.defs", "fuse.conf"].map(|name| (name, String::new())))
    {
        fs::write(etc.join(name), text).unwrap();
    }
    chown(etc.join("shadow"), None, Some(shadow_group)).unwrap();
    symlink("/proc/self/mounts", etc.join("mtab")).unwrap();
    fs::create_dir(etc.join("pam.d")).unwrap();
    fs::write(etc.join("pam.d/other"), "").unwrap();
    mount_bind(etc, "/etc").unwrap();
}

/// Makes a `/dev` with few nodes, and returns the socket that is bound at `/dev/log`.
pub fn replace_dev(sandbox: &Sandbox) -> UnixDatagram {
    let dev = sandbox.tmpfs("dev", 1);
    for node in ["null", "fuse", "urandom", "tty"] {
        fs::write(dev.join(node), "").unwrap();
        mount_bind(Path::new("/dev").join(node), dev.join(node)).unwrap();
    }
    fs::create_dir(dev.join("pts")).unwrap();
    mount("devpts", dev.join("pts"), "devpts", MountFlags::empty(), c"ptmxmode=666").unwrap();
    symlink("pts/ptmx", dev.join("ptmx")).unwrap();
    let socket = UnixDatagram::bind(dev.join("log")).unwrap();
    chmod(dev.join("log"), 0o666);
    // The kernel adds a node to the real `/dev` for each new loop device, so these are made beforehand.
    let loops = (0..256).map(|number| (format!("loop{number}"), FileType::BlockDevice, makedev(7, number)));
    for (name, kind, number) in
        loops.chain([("loop-control".into(), FileType::CharacterDevice, makedev(10, 237))])
    {
        mknodat(CWD, dev.join(name), kind, Mode::RUSR | Mode::WUSR, number).unwrap();
    }
    mount_bind_recursive(dev, "/dev").unwrap();
    socket
}

/// Gathers the records that arrive at `socket`, one to a line, for as long as the test runs.
pub fn collect_syslog(socket: UnixDatagram) -> Arc<Mutex<String>> {
    let log = Arc::new(Mutex::new(String::new()));
    let written = log.clone();
    thread::spawn(move || {
        let mut record = [0; 4096];
        while let Ok(length) = socket.recv(&mut record) {
            *written.lock().unwrap() += &format!("{}\n", String::from_utf8_lossy(&record[..length]));
        }
    });
    log
}

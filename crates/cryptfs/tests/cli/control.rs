//! The control socket, against clients that misbehave and listeners that are not the daemon.

use std::fs;
use std::os::fd::OwnedFd;
use std::path::PathBuf;

use rustix::io::Errno;
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketAddrUnix, SocketType};
use test_support::{Daemon, MOUNT_NEW, Run, User, as_root};

const STATUS: &[u8] = br#""Status""#;
/// About the most that the kernel takes as one packet.
const HUGE: usize = 2 << 20;

/// The abstract name of this very daemon's socket.
pub fn name_of(daemon: Daemon) -> String {
    let descriptors = daemon.descriptors();
    let find = || {
        let list = fs::read("/proc/net/unix").unwrap();
        String::from_utf8_lossy(&list).lines().find_map(|line| {
            let (front, name) = line.split_once(" @")?;
            let socket = PathBuf::from(format!("socket:[{}]", front.rsplit(' ').next()?));
            descriptors.contains(&socket).then(|| name.to_owned())
        })
    };
    find().or_else(find).expect("the daemon listens")
}

pub fn socket_for(name: &str) -> (OwnedFd, SocketAddrUnix) {
    let socket =
        net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, net::SocketFlags::CLOEXEC, None);
    (socket.unwrap(), SocketAddrUnix::new_abstract_name(name.as_bytes()).unwrap())
}

pub fn connect(name: &str) -> OwnedFd {
    let (socket, address) = socket_for(name);
    net::connect(&socket, &address).unwrap();
    socket
}

fn is_answered(name: &str, request: &[u8]) -> bool {
    !answer(&connect(name), request).is_empty()
}

/// Sends a request, and returns the first 64 bytes of the reply.
fn answer(socket: &OwnedFd, request: &[u8]) -> String {
    // Only root may enlarge the send buffer, and only root's requests are that large.
    let _ = net::sockopt::set_socket_send_buffer_size_force(socket, 2 * HUGE);
    let sent = net::send(socket, request, SendFlags::NOSIGNAL);
    assert!(matches!(sent, Ok(_) | Err(Errno::PIPE | Errno::CONNRESET)), "{sent:?}");
    let mut reply = [0; 64];
    let length = net::recv(socket, &mut reply, RecvFlags::empty()).map_or(0, |(length, _)| length);
    String::from_utf8_lossy(&reply[..length]).into()
}

#[test]
fn only_the_owner_and_root_are_answered() {
    as_root(|root| {
        root.as_user(|shell| shell.ok(MOUNT_NEW));
        let name = name_of(root.daemon("../user/view"));
        assert!(is_answered(&name, STATUS));
        assert!(User::nobody().run(|| is_answered(&name, STATUS)));
        assert!(!User::www_data().run(|| is_answered(&name, STATUS)));
    });
}

#[test]
fn silence_nonsense_and_long_messages_stall_nobody() {
    as_root(|shell| {
        shell.ok(MOUNT_NEW);
        let daemon = shell.daemon("view");
        let (name, descriptors) = (name_of(daemon), daemon.descriptors().len());
        let _silent: Vec<_> = (0..200).map(|_| connect(&name)).collect();
        for request in [b"\xff{".to_vec(), br#""Unknown""#.to_vec(), [STATUS, &[b' '; 40_000]].concat()] {
            assert!(!is_answered(&name, &request));
        }
        assert!(daemon.descriptors().len() <= descriptors + 17);
        assert_eq!(shell.status("view")["state"], "mounted");
        shell.ok("unmount view");
    });
}

#[test]
fn a_strangers_connections_displace_none_of_the_owners() {
    as_root(|shell| {
        shell.ok(&format!("{MOUNT_NEW} -o allow_granted"));
        let name = name_of(shell.daemon("view"));
        let waiting = connect(&name);
        let _silent = User::nobody().run(|| {
            let silent = Vec::from_iter((0..200).map(|_| connect(&name)));
            assert!(answer(&connect(&name), STATUS).contains("Stranger"));
            silent
        });
        assert!(answer(&waiting, STATUS).starts_with(r#"{"Status""#));
    });
}

#[test]
fn wrong_keys_shut_out_only_the_user_who_shows_them() {
    as_root(|shell| {
        shell.ok(&format!("{MOUNT_NEW} -o allow_granted"));
        shell.ok("lock view");
        let name = name_of(shell.daemon("view"));
        let guess = || answer(&connect(&name), b"{\"Unlock\":\"Caller\"}\0not the key");
        User::nobody().run(|| {
            (0..5).for_each(|_| assert!(guess().contains("WrongKey")));
            assert!(guess().contains("TooManyGuesses"));
        });
        assert_eq!(shell.status("view")["state"], "locked");
        shell.ok("unlock view");

        (0..5).for_each(|_| assert!(guess().contains("WrongKey")));
        shell.run("unlock view").fails(1, &["too many wrong keys", "wait for a minute"]);
    });
}

#[test]
fn huge_and_deep_messages_take_no_memory() {
    as_root(|shell| {
        shell.ok(MOUNT_NEW);
        let daemon = shell.daemon("view");
        // The answer shows that the daemon's threads have started, and have their memory.
        let name = name_of(daemon);
        assert!(is_answered(&name, STATUS));
        let status = fs::read_to_string(daemon.proc("status")).unwrap();
        let mut words = status.split_whitespace().skip_while(|&word| word != "VmData:");
        let limit = (words.nth(1).unwrap().parse::<usize>().unwrap() << 10) + HUGE / 2;
        shell.program(&format!("prlimit --pid {} --data={limit}", daemon.pid())).succeeds();

        for request in
            [[STATUS, &vec![b' '; HUGE]].concat(), br#"{"Status":"#.repeat(3000), vec![b'['; 30_000]]
        {
            assert!(!is_answered(&name, &request));
        }
        assert_eq!(shell.status("view")["state"], "mounted");
        shell.ok("unmount view");
    });
}

#[test]
fn another_users_listener_is_not_taken_for_the_daemon() {
    as_root(|shell| {
        shell.ok(MOUNT_NEW);
        let daemon = shell.daemon("view");
        let newer = name_of(daemon) + "0";
        let _listener = User::nobody().run(|| {
            let (socket, address) = socket_for(&newer);
            net::bind(&socket, &address).unwrap();
            net::listen(&socket, 8).unwrap();
            socket
        });
        assert_eq!(shell.status("view")["pid"], daemon.pid());
        daemon.kill();
        assert_eq!(shell.status("view")["state"], "dead");
    });
}

#[test]
fn a_listener_that_drops_the_request_and_lives_on_is_not_taken_for_locked() {
    as_root(|shell| {
        let (socket, address) = socket_for("cryptfs/999/0");
        net::bind(&socket, &address).unwrap();
        net::listen(&socket, 8).unwrap();
        std::thread::spawn(move || {
            while let Ok(client) = net::accept(&socket) {
                let _ = net::recv(&client, &mut [0; 64], RecvFlags::empty());
            }
        });
        let outcome = shell.run("lock --all --force");
        assert!(outcome.code == Some(1) && outcome.stderr.contains("no answer"), "{outcome:#?}");
    });
}

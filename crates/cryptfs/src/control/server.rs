//! The daemon's end of the control socket: one thread that never waits for any one client.

use std::collections::VecDeque;
use std::io;
use std::os::fd::OwnedFd;
use std::time::Duration;

use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;
use rustix::net::SocketFlags;

use super::packet::{receive, send};
use super::{Reply, Request, new_socket};
use crate::os::process::Process;
use crate::os::{self, Peer, address, peer, pidfd};

/// How many connections may be silent, and how many may watch. One more displaces the oldest. Other
/// users have a share of their own, so they cannot displace the owner's or root's.
const CONNECTION_LIMIT: usize = 16;

/// The daemon, as requests reach it.
pub trait Handler {
    /// Whether users other than the owner and root are heard at all.
    fn hears_others(&self) -> bool;

    /// Answers the client, or passes it on. It must not wait.
    fn answer(&mut self, client: Client, request: Request, key: &[u8]);
}

/// A connection, and the kernel's word on who made it.
pub struct Client {
    pub socket: OwnedFd,
    peer: Peer,
}

impl Client {
    /// The effective user.
    pub fn uid(&self) -> u32 {
        self.peer.uid
    }

    /// Whether that is the view's owner or root, who could both end the daemon.
    pub fn is_master(&self) -> bool {
        [0, os::own_user()].contains(&self.uid())
    }

    /// `None` if it has ended, as another may then have its ID. Before Linux 6.5 that goes unnoticed.
    pub fn process(&self) -> Option<Process> {
        let process = Process::asking(self.peer.pid, self.peer.uid, self.peer.gid);
        pidfd::may_peer_be_alive(&self.socket).then_some(process)
    }

    /// A client that does not listen only loses its answer.
    pub fn reply(self, reply: &Reply) {
        let _ = send(&self.socket, reply);
    }
}

/// A listening control socket.
pub struct Server {
    listener: OwnedFd,
    watchers: Mutex<VecDeque<Client>>,
}

impl Server {
    /// Listens on behalf of the view with this device number.
    pub fn bind(device: u64) -> io::Result<Self> {
        let listener = new_socket()?;
        rustix::net::bind(&listener, &address::generate(device)?)?;
        rustix::net::listen(&listener, 1024)?;
        Ok(Self { listener, watchers: Mutex::default() })
    }

    /// Answers requests for as long as the process lives.
    pub fn run(&self, mut handler: impl Handler) -> ! {
        let mut silent = VecDeque::new();
        loop {
            match self.step(&mut silent, &mut handler) {
                Ok(()) | Err(Errno::AGAIN | Errno::INTR | Errno::CONNABORTED) => {}
                // Out of descriptors or memory. The listener stays ready, so going on would spin.
                Err(_) => std::thread::sleep(Duration::from_millis(100)),
            }
        }
    }

    /// Has `client` told of the daemon's end.
    pub fn add_watcher(&self, client: Client) {
        admit(&mut self.watchers.lock(), client);
    }

    /// Tells the watchers how the last sync went.
    pub fn finish(&self, error: Option<String>) {
        let reply = Reply::Finished { error };
        for watcher in self.watchers.lock().iter() {
            let _ = send(&watcher.socket, &reply);
        }
    }

    fn step(&self, silent: &mut VecDeque<Client>, handler: &mut impl Handler) -> Result<(), Errno> {
        let sockets = silent.iter().map(|client| &client.socket).chain([&self.listener]);
        let mut polled: Vec<PollFd> = sockets.map(|socket| PollFd::new(socket, PollFlags::IN)).collect();
        rustix::event::poll(&mut polled, None)?;
        let spoken: Vec<bool> = polled.iter().map(|socket| !socket.revents().is_empty()).collect();
        for (client, has_spoken) in std::mem::take(silent).into_iter().zip(spoken) {
            if has_spoken {
                // A client that talks nonsense or does not listen only loses its connection.
                let _ = wrapfs::internal::without_residue(|| self.answer(client, handler));
            } else {
                silent.push_back(client);
            }
        }

        let socket = rustix::net::accept_with(&self.listener, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK)?;
        let client = peer(&socket).ok().map(|peer| Client { socket, peer });
        if let Some(client) = client.filter(|client| client.is_master() || handler.hears_others()) {
            admit(silent, client);
        }
        Ok(())
    }

    fn answer(&self, client: Client, handler: &mut impl Handler) -> io::Result<()> {
        let packet = receive(&client.socket)?;
        match packet.message {
            Request::Watch if client.is_master() => {
                // Locked first, so that `finish` cannot miss a client that was told it is watching.
                let mut watchers = self.watchers.lock();
                send(&client.socket, &Reply::Accepted)?;
                admit(&mut watchers, client);
            }
            request => handler.answer(client, request, &packet.key),
        }
        Ok(())
    }
}

fn admit(clients: &mut VecDeque<Client>, client: Client) {
    let is_alike = |other: &Client| other.is_master() == client.is_master();
    if clients.iter().filter(|other| is_alike(other)).count() == CONNECTION_LIMIT {
        clients.iter().position(is_alike).map(|oldest| clients.remove(oldest));
    }
    clients.push_back(client);
}

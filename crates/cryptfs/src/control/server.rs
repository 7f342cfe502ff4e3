//! The daemon's end of the control socket: one thread that never waits for any one client.

use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use nix::sys::socket::UnixCredentials;
use parking_lot::Mutex;
use rustix::io::Errno;
use rustix::net::SocketFlags;

use super::packet::{receive, send};
use super::{Reply, Request, address, new_socket, peer};
use crate::os::process::Process;
use crate::os::{self, pidfd};

/// How many connections may be silent, and how many may watch. One more displaces the oldest. Other
/// users have a share of their own, so they cannot displace the owner's or root's.
const CONNECTION_LIMIT: usize = 16;

/// An accepted connection, with the credentials of the process that made it.
pub struct ControlClient {
    socket: OwnedFd,
    peer: UnixCredentials,
}

impl ControlClient {
    /// The effective user.
    pub fn uid(&self) -> u32 {
        self.peer.uid()
    }

    /// Whether that is the view's owner or root, who could both kill the daemon.
    pub fn is_privileged(&self) -> bool {
        [0, os::own_user()].contains(&self.uid())
    }

    /// `None` if the process has exited, as another may then have its ID. Before Linux 6.5 that goes unnoticed.
    pub fn process(&self) -> Option<Process> {
        let process = Process::of_caller(self.peer.pid(), self.peer.uid(), self.peer.gid());
        pidfd::may_peer_be_alive(&self.socket).then_some(process)
    }

    /// A client that does not listen only loses its answer.
    pub fn reply(self, reply: &Reply) {
        let _ = send(&self.socket, reply);
    }
}

impl AsFd for ControlClient {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

/// A listening control socket.
pub struct ControlServer {
    listener: OwnedFd,
    watchers: Mutex<Watchers>,
}

/// The clients that wait for the daemon's end.
#[derive(Default)]
struct Watchers {
    clients: VecDeque<ControlClient>,
    are_answered: bool,
}

impl ControlServer {
    /// Listens on behalf of the view with this device number.
    pub fn bind(device: u64) -> io::Result<Self> {
        let listener = new_socket(SocketFlags::NONBLOCK)?;
        rustix::net::bind(&listener, &address::generate(device)?)?;
        rustix::net::listen(&listener, 1024)?;
        Ok(Self { listener, watchers: Mutex::default() })
    }

    /// Passes each request, with its key, to `handle`, which must not wait. Unless it `allows_others`, it closes the
    /// connections of all users but the owner and root.
    pub fn run(&self, allows_others: bool, mut handle: impl FnMut(ControlClient, Request, &[u8])) -> ! {
        let mut silent = VecDeque::new();
        loop {
            match self.step(&mut silent, allows_others, &mut handle) {
                Ok(()) | Err(Errno::AGAIN | Errno::INTR | Errno::CONNABORTED) => {}
                // The process is out of descriptors or memory. The listener stays ready, so going on would spin.
                Err(_) => std::thread::sleep(Duration::from_millis(100)),
            }
        }
    }

    /// Keeps `client` until [`finish`](Self::finish) answers it.
    pub fn add_watcher(&self, client: ControlClient) {
        push_bounded(&mut self.watchers.lock().clients, client);
    }

    /// Tells the watchers how the last sync went.
    pub fn finish(&self, error: Option<String>) {
        let reply = Reply::Finished { error };
        let mut watchers = self.watchers.lock();
        watchers.are_answered = true;
        for watcher in &watchers.clients {
            let _ = send(&watcher.socket, &reply);
        }
    }

    /// Serves the `silent` connections that have sent their request, and accepts one more.
    fn step(
        &self,
        silent: &mut VecDeque<ControlClient>,
        allows_others: bool,
        handle: &mut impl FnMut(ControlClient, Request, &[u8]),
    ) -> Result<(), Errno> {
        let spoken = os::await_any(silent.iter().map(AsFd::as_fd).chain([self.listener.as_fd()]))?;
        for (client, has_spoken) in std::mem::take(silent).into_iter().zip(spoken) {
            if has_spoken {
                // A client that talks nonsense or does not listen only loses its connection.
                let _ = wrapfs::internal::without_residue(|| self.answer(client, handle));
            } else {
                silent.push_back(client);
            }
        }

        let socket = rustix::net::accept_with(&self.listener, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK)?;
        let client = peer(&socket).ok().map(|peer| ControlClient { socket, peer });
        if let Some(client) = client.filter(|client| client.is_privileged() || allows_others) {
            push_bounded(silent, client);
        }
        Ok(())
    }

    fn answer(
        &self,
        client: ControlClient,
        handle: &mut impl FnMut(ControlClient, Request, &[u8]),
    ) -> io::Result<()> {
        let packet = receive(&client.socket)?;
        match packet.message {
            Request::Watch if client.is_privileged() => {
                // The mutex is taken first, so that `finish` cannot miss a client that was told it is watching.
                let mut watchers = self.watchers.lock();
                // A client that comes too late is left to see the connection close when the daemon exits.
                if !watchers.are_answered {
                    send(&client.socket, &Reply::Accepted)?;
                }
                push_bounded(&mut watchers.clients, client);
            }
            request => handle(client, request, &packet.key),
        }
        Ok(())
    }
}

fn push_bounded(clients: &mut VecDeque<ControlClient>, client: ControlClient) {
    let is_alike = |other: &ControlClient| other.is_privileged() == client.is_privileged();
    if clients.iter().filter(|other| is_alike(other)).count() == CONNECTION_LIMIT {
        clients.iter().position(is_alike).map(|oldest| clients.remove(oldest));
    }
    clients.push_back(client);
}

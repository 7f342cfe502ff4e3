//! GlusterFS with one brick. The test says how its parts are stacked, so that no `glusterd` is needed.

use std::fs;
use std::net::{Ipv4Addr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use test_support::{Sandbox, eventually, require_tool};

use crate::storage::Server;

/// The test has the network to itself.
const PORT: u16 = 24_010;

/// The caches in its clients.
#[derive(Clone, Copy, PartialEq)]
pub enum Caches {
    /// GlusterFS's default caches. Two of them serve data that is up to a second old, whatever a program does.
    Default,
    /// Without those two, as the manual advises.
    Coherent,
    /// Without the cache for writes either.
    Off,
}

pub struct Gluster {
    sandbox: Sandbox,
    brick: PathBuf,
    caches: Caches,
    process: Option<Child>,
}

impl Gluster {
    pub fn new(sandbox: &Sandbox, caches: Caches) -> Self {
        sandbox.start_loopback();
        let mut server =
            Self { sandbox: sandbox.clone(), brick: sandbox.folder("brick"), caches, process: None };
        server.start();
        server
    }

    /// `parts` are kinds with their options, from the bottom up.
    fn command(&self, program: &str, name: &str, parts: &[(&str, &str)]) -> Command {
        let describe = |(n, (kind, options)): (usize, &(&str, &str))| {
            let options: String = options.lines().map(|option| format!("option {option}\n")).collect();
            let below = n.checked_sub(1).map_or(String::new(), |below| format!("subvolumes part{below}\n"));
            format!("volume part{n}\ntype {kind}\n{options}{below}end-volume\n")
        };
        let stack = self.sandbox.join(format!("{name}.vol"));
        fs::write(&stack, parts.iter().enumerate().map(describe).collect::<String>()).unwrap();
        let mut command = self.sandbox.command(require_tool(program));
        command
            .arg("--no-daemon")
            .arg("--volfile")
            .arg(&stack)
            .arg("--log-file")
            .arg(stack.with_extension("log"));
        command.stdin(Stdio::null());
        command
    }
}

impl Server for Gluster {
    fn folder(&self) -> &Path {
        &self.brick
    }

    fn port(&self) -> u16 {
        PORT
    }

    #[expect(clippy::zombie_processes, reason = "a client lives as long as the sandbox")]
    fn connect(&self, point: &Path, port: u16) {
        let server =
            format!("transport-type tcp\nremote-host 127.0.0.1\nremote-port {port}\nremote-subvolume part2");
        let mut parts =
            vec![("protocol/client", server.as_str()), ("cluster/distribute", ""), ("features/utime", "")];
        if self.caches != Caches::Off {
            parts.extend([("performance/write-behind", ""), ("performance/open-behind", "")]);
        }
        if self.caches == Caches::Default {
            parts.extend([("performance/quick-read", ""), ("performance/md-cache", "")]);
        }
        parts.push(("performance/io-threads", ""));
        self.command("glusterfs", &format!("client-{port}"), &parts).arg(point).spawn().unwrap();
    }

    fn stop(&mut self) {
        let mut process = self.process.take().unwrap();
        process.kill().unwrap();
        process.wait().unwrap();
    }

    fn start(&mut self) {
        let brick = format!("directory {}\nreserve 0", self.brick.display());
        let address = format!(
            "transport-type tcp\ntransport.socket.bind-address 127.0.0.1\ntransport.socket.listen-port {PORT}\n\
             auth.addr.part2.allow 127.0.0.1\nrpc-auth-allow-insecure on"
        );
        let parts = [
            ("storage/posix", brick.as_str()),
            ("features/locks", ""),
            ("performance/io-threads", ""),
            ("protocol/server", address.as_str()),
        ];
        self.process = Some(self.command("glusterfsd", "server", &parts).spawn().unwrap());
        eventually("the server listens", || TcpStream::connect((Ipv4Addr::LOCALHOST, PORT)).is_ok());
    }
}

//! sshfs, and OpenSSH's SFTP server without the SSH around it.

use std::fs::{self, File};
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::process::Child;
use std::sync::{Arc, Mutex};
use std::thread;

use test_support::{Run, Sandbox, require_tool, skip};

use crate::storage::Server;

const PLACES: [&str; 3] = ["/usr/lib/openssh", "/usr/libexec/openssh", "/usr/lib/ssh"];

pub struct Sftp {
    sandbox: Sandbox,
    folder: PathBuf,
    port: u16,
    /// One for each connection. `None` while the server is down.
    processes: Arc<Mutex<Option<Vec<Child>>>>,
}

impl Sftp {
    pub fn new(sandbox: &Sandbox) -> Self {
        let program = PLACES.iter().map(|place| Path::new(place).join("sftp-server")).find(|it| it.exists());
        let program =
            program.unwrap_or_else(|| skip("sftp-server is not installed; scripts/test installs it"));
        sandbox.start_loopback();
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let port = listener.local_addr().unwrap().port();
        let processes = Arc::new(Mutex::new(Some(Vec::new())));
        let (running, place) = (Arc::clone(&processes), sandbox.clone());
        thread::spawn(move || {
            for connection in listener.incoming().flatten() {
                connection.set_nodelay(true).unwrap();
                let [input, output] = [connection.try_clone().unwrap(), connection].map(OwnedFd::from);
                if let Some(running) = &mut *running.lock().unwrap() {
                    let mut server = place.command(&program);
                    let log = File::options().create(true).append(true).open(place.join("sftp.log")).unwrap();
                    server.args(["-e", "-l", "VERBOSE"]).stderr(log);
                    running.push(server.stdin(input).stdout(output).spawn().unwrap());
                }
            }
        });
        Self { sandbox: sandbox.clone(), folder: sandbox.folder("sftp"), port, processes }
    }

    /// The files that clients have had it sync, by its log.
    pub fn synced(&self) -> Vec<PathBuf> {
        let log = fs::read_to_string(self.sandbox.join("sftp.log")).unwrap();
        log.lines()
            .filter_map(|line| Some(line.strip_prefix("fsync ")?.trim().trim_matches('"').into()))
            .collect()
    }
}

impl Server for Sftp {
    fn folder(&self) -> &Path {
        &self.folder
    }

    fn port(&self) -> u16 {
        self.port
    }

    fn connect(&self, point: &Path, port: u16) {
        let mut sshfs = self.sandbox.command(require_tool("sshfs"));
        sshfs.arg(format!("127.0.0.1:{}", self.folder.display())).arg(point);
        sshfs.args(["-o", &format!("directport={port},reconnect")]).succeeds();
    }

    fn stop(&mut self) {
        for mut process in self.processes.lock().unwrap().take().unwrap() {
            process.kill().unwrap();
            process.wait().unwrap();
        }
    }

    fn start(&mut self) {
        *self.processes.lock().unwrap() = Some(Vec::new());
    }
}

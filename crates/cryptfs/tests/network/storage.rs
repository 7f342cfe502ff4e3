//! What the kinds of server have in common.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use test_support::{Run, Sandbox, View, Volume, eventually, is_mounted};

use crate::relay::Relay;

pub trait Server {
    /// The folder in which it keeps what it stores.
    fn folder(&self) -> &Path;

    /// Where it listens, on loopback.
    fn port(&self) -> u16;

    /// Starts a client that reaches it through `port`.
    fn connect(&self, point: &Path, port: u16);

    /// Kills it, with all its connections.
    fn stop(&mut self);

    fn start(&mut self);
}

/// One machine's mount of the storage.
pub struct Client {
    pub point: PathBuf,
    pub network: Arc<Relay>,
}

impl Client {
    pub fn new(sandbox: &Sandbox, server: &dyn Server, name: &str) -> Self {
        let (point, network) = (sandbox.folder(name), Arc::<Relay>::default());
        server.connect(&point, network.start(server.port()));
        eventually("the client has mounted", || is_mounted(&point) && fs::read_dir(&point).is_ok());
        Self { point, network }
    }
}

/// A new volume, seen from two machines. No option tells Cryptfs about the network.
pub fn two_machines(sandbox: &Sandbox, server: &dyn Server) -> [View; 2] {
    let [first, second] =
        ["first", "second"].map(|name| Client::new(sandbox, server, name).point.join("volume"));
    [sandbox.volume(first).mount(""), Volume::at(sandbox, second).mount("")]
}

/// Makes a test of each function on sshfs, and another on GlusterFS.
macro_rules! test_on_each_storage {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            use crate::gluster::{Caches, Gluster};

            #[test]
            fn sshfs() {
                test_support::run(|sandbox| super::$test(sandbox, &mut crate::sftp::Sftp::new(sandbox)));
            }

            #[test]
            fn gluster() {
                test_support::run(|sandbox| super::$test(sandbox, &mut Gluster::new(sandbox, Caches::Coherent)));
            }
        }
    )*};
}
pub(crate) use test_on_each_storage;

#[track_caller]
pub fn assert_check_is_clean(sandbox: &Sandbox, server: &dyn Server) {
    let mut check = sandbox.cryptfs();
    check.args(["check", "--json"]).arg(server.folder().join("volume"));
    let report = check.arg("--passphrase-file").arg(sandbox.passphrase_file()).succeeds();
    let report: serde_json::Value = serde_json::from_str(&report).unwrap();
    assert_eq!(report["findings"], serde_json::json!([]));
}

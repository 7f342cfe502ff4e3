//! What a release has promised for good: that its volumes open, and its command line stays.
//! `tests/frozen/README.md` says what the archives hold.

mod container;
mod marked;
mod moves;
mod reader;
mod transcripts;
mod volumes;
mod wire;

use std::fs;
use std::path::Path;

use sha2::{Digest, Sha256};
use test_support::{Run, Shell, as_root};

const AEGIS: &str = "1-aegis-256";
const XCHACHA: &str = "1-xchacha20-poly1305";
const CONTAINER: &str = "1-container";
const MARKED: &str = "1-marked";
const MOVES: &str = "1-moves";

const DIGESTS: [(&str, &str); 5] = [
    (CONTAINER, "dc324e0058290e707930a5d87364e9e6f0085873f1722db60ee5fde457983717"),
    (AEGIS, "0deede7886190115b4af6566fcb27dd251a9f35cf23270a5bf9e961c5ac942eb"),
    (XCHACHA, "7aa9eab1d8b01c79f611ab38bfcf8c4cff781cc207fabd56c74dd4c856ae4811"),
    (MARKED, "b03eb2e5c5d60cd7c26b4f10ee58d7f6a4fdaf79bad6712e9a6e9fa5129d63c3"),
    (MOVES, "fc6c9065bea3192c83e7a974b71585e962cb8dbd67da3011fcdeedb5a70560ff"),
];

fn unpack(shell: &Shell, name: &str) {
    let archive = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/frozen/{name}.tar.gz"));
    let digest = Sha256::digest(fs::read(&archive).unwrap());
    let digest = String::from_iter(digest.iter().map(|byte| format!("{byte:02x}")));
    assert!(DIGESTS.contains(&(name, &digest)), "{name} has changed, and released volumes never do");
    shell.program("tar -xzp --numeric-owner --xattrs --xattrs-include=* -f").arg(archive).succeeds();
}

/// Unpacks a cipher's archive, and takes on the records of its user.
fn unpack_volume(shell: &Shell, name: &str) {
    unpack(shell, name);
    shell.program("cp -r state").arg(shell.sandbox.folder(shell.sandbox.home().join(".local"))).succeeds();
}

/// Runs `test` on each cipher's archive.
fn with_each_volume(test: impl Fn(&Shell)) {
    as_root(|shell| {
        for name in [AEGIS, XCHACHA] {
            println!("{name}");
            shell.program("find -mindepth 1 -delete").succeeds();
            unpack_volume(shell, name);
            test(shell);
        }
    });
}

//! Everyday work that waits for many round trips.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use test_support::{Run, Sandbox, noise, require_tool};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Work {
    /// `tar` as an ordinary user runs it, setting only times.
    Unpack,
    /// `tar` as root runs it, setting owners and modes too.
    UnpackWithOwners,
    List,
    GitStatus,
}

/// A tree like a project's sources, as an archive and as a git repository.
pub struct Sources {
    sandbox: Sandbox,
    archive: PathBuf,
    repository: PathBuf,
}

impl Sources {
    /// Has ten files to a folder on average, of 1 to 64 KiB and mostly small.
    pub fn new(sandbox: &Sandbox, files: usize) -> Self {
        let (tree, mut random) = (sandbox.folder("sources"), fastrand::Rng::with_seed(1));
        let mut folders = vec![tree.clone()];
        for n in 1..files / 10 {
            folders.push(folders[random.usize(..n)].join(format!("module_{n}")));
            fs::create_dir(&folders[n]).unwrap();
        }
        for n in 0..files {
            let len = (1024.0 * 64f64.powf(random.f64().powi(2))) as usize;
            let folder = &folders[random.usize(..folders.len())];
            fs::write(folder.join(format!("source_file_{n}.c")), noise(n as u64, len)).unwrap();
        }
        let sources =
            Self { sandbox: sandbox.clone(), archive: sandbox.join("sources.tar"), repository: tree };
        sandbox.command("tar").arg("-cf").arg(&sources.archive).args(["-C", "sources", "."]).succeeds();
        for arguments in ["init -q", "add .", "commit -q -m all", "gc -q"] {
            sources.git(&sources.repository).args(arguments.split(' ')).succeeds();
        }
        sources
    }

    fn git(&self, folder: &Path) -> Command {
        let mut git = self.sandbox.command(require_tool("git"));
        // sshfs gives files new inode numbers at each mount, and git would read them all again.
        for setting in ["user.name=test", "user.email=test@example.invalid", "core.checkStat=minimal"] {
            git.args(["-c", setting]);
        }
        git.arg("-C").arg(folder);
        git
    }

    /// Makes what the kinds of work need in `folder`.
    pub fn prepare(&self, folder: &Path) {
        let mut copy = self.sandbox.command("cp");
        copy.args(["-r", "--preserve=timestamps"])
            .arg(&self.repository)
            .arg(folder.join("repository"))
            .succeeds();
        self.git(&folder.join("repository")).args(["update-index", "--refresh"]).succeeds();
    }

    /// `name` is one that `folder` does not have yet.
    pub fn run(&self, work: Work, folder: &Path, name: &str) {
        let repository = folder.join("repository");
        match work {
            Work::Unpack | Work::UnpackWithOwners => {
                fs::create_dir(folder.join(name)).unwrap();
                let mut tar = self.sandbox.command("tar");
                tar.arg("-xf").arg(&self.archive).arg("-C").arg(folder.join(name));
                if work == Work::Unpack {
                    tar.args(["--no-same-owner", "--no-same-permissions"]);
                }
                tar.succeeds();
            }
            Work::List => assert!(
                self.sandbox.command("ls").arg("-lR").arg(repository).succeeds().contains("source_file_0")
            ),
            Work::GitStatus => {
                assert_eq!(self.git(&repository).args(["status", "--porcelain"]).succeeds(), "")
            }
        }
    }
}

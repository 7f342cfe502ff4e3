//! Other people's file system test suites.

use std::path::{Path, PathBuf};
use std::{env, fs};

use crate::{Run, Sandbox, require_tool};

/// How many of pjdfstest's cases apply with our settings. On ext4 there is one more, which needs
/// the most links that a file can have: the C library knows no such limit for FUSE.
const PJDFSTEST_CASES: u32 = 382;

/// A program that `scripts/test` installs under `suites` in the target folder, which holds the test programs too.
pub fn suite(path: &str) -> PathBuf {
    let program = env::current_exe().unwrap();
    let installed = program.ancestors().map(|folder| folder.join("suites").join(path)).find(|it| it.exists());
    installed.unwrap_or_else(|| require_tool(path.strip_prefix("bin/").unwrap_or(path)))
}

impl Sandbox {
    /// Asserts that pjdfstest passes in `view`, which is mounted with `allow_other,suid,dev`.
    pub fn pjdfstest(&self, view: &Path) {
        let mut pjdfstest = self.command(suite("bin/pjdfstest"));
        fs::write(self.join("pjdfstest.toml"), include_str!("pjdfstest.toml")).unwrap();
        rustix::fs::chmod(view, 0o755.into()).unwrap();
        let output = pjdfstest.args(["-c", "pjdfstest.toml", "-p"]).arg(view).output().unwrap();
        let report = String::from_utf8_lossy(&output.stdout);
        report.lines().filter(|line| !line.ends_with(" ok")).for_each(|line| println!("{line}"));
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let count = |outcome: &str| -> u32 {
            let (before, _) = report.rsplit_once(outcome).expect("a summary line");
            before.split_whitespace().last().unwrap().parse().unwrap()
        };
        assert_eq!(count(" failed,"), 0);
        assert!(count(" passed,") >= PJDFSTEST_CASES);
    }

    /// Asserts that fsx passes on `file`. It syncs thousands of times, so store that in memory.
    ///
    /// fsx 0.3.2 never unmaps what it has read, so a run's time grows with the square of its length.
    /// The operations are therefore split into runs, with seeds from `seed` on.
    pub fn fsx(&self, file: &Path, operations: u32, seed: u32) {
        const LONGEST_RUN: u32 = 2500;
        fs::write(self.join("fsx.toml"), include_str!("fsx.toml")).unwrap();
        for (done, seed) in (0..operations).step_by(LONGEST_RUN as usize).zip(seed..) {
            let (mut fsx, count) = (self.command(suite("bin/fsx")), LONGEST_RUN.min(operations - done));
            fsx.args(["-N", &count.to_string(), "-S", &seed.to_string(), "-f", "fsx.toml", "-P", "."]);
            let report = fsx.arg(file).succeeds();
            assert!(report.contains("All operations completed A-OK"), "seed {seed}: {report}");
        }
    }
}

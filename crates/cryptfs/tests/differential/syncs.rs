//! The power fails after `sync` or `sync -f`, while a program still has its files open and mapped.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use test_support::{Guest, Run, Sandbox, User, Volume};

use crate::case::{Case, CheckResult, make_source};
use crate::disk::Disk;
use crate::{Format, run};

/// Leaves one file closed, one open and one mapped.
const WRITER: &str = r#"
import mmap, os, sys
new = open(sys.argv[1], "rb").read()
with open("closed", "wb") as file:
    file.write(new)
held = open("open", "wb", buffering=0)
held.write(new)
mapped = open("mapped", "w+b")
mapped.truncate(len(new))
mapping = mmap.mmap(mapped.fileno(), 0)
mapping[:] = new
print("written", flush=True)
sys.stdin.read()
"#;

/// It keeps its files until its input ends.
fn start_writer(sandbox: &Sandbox, folder: &Path) -> Child {
    let mut python = sandbox.command("python3");
    python.args(["-ISc", WRITER]).arg(sandbox.join("source/new")).current_dir(folder);
    let mut writer = python.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    assert_eq!(BufReader::new(writer.stdout.take().unwrap()).lines().next().unwrap().unwrap(), "written");
    writer
}

fn has_all(sandbox: &Sandbox, top: &Path) -> CheckResult {
    let case = Case::new(sandbox, top, "", "work");
    ["closed", "open", "mapped"].iter().try_for_each(|name| case.is_copy(name, "new"))
}

/// Cuts the power after `sync` with `options`, again and again until all is there or `time_limit` is over.
fn sync_and_cut(sandbox: &Sandbox, user: &User, format: Format, options: &[&str], time_limit: Duration) {
    let disk = Disk::new(sandbox);
    let view = user.run(|| {
        make_source(sandbox);
        format.create(sandbox, &disk.root.join("lower")).mount("")
    });
    // A sync of the plain folder would store the view's data too, so it comes first.
    let writers = [&*sandbox.folder(&disk.root), &*view].map(|top| {
        user.run(|| {
            fs::create_dir(top.join("work")).unwrap();
            let writer = start_writer(sandbox, &top.join("work"));
            sandbox.command("sync").args(options).args(options.first().map(|_| top)).succeeds();
            writer
        })
    });
    let synced = Instant::now();
    loop {
        let is_last = synced.elapsed() >= time_limit;
        let cut = disk.after_power_cut();
        has_all(sandbox, &cut.root).expect("the plain folder");
        match user.run(|| has_all(sandbox, &Volume::at(sandbox, cut.root.join("lower")).mount(""))) {
            Ok(()) => break,
            Err(why) => assert!(!is_last, "{time_limit:?} after the sync, {why}"),
        }
        std::thread::sleep(Duration::from_secs(2));
    }
    for writer in writers {
        assert!(writer.wait_with_output().unwrap().status.success());
    }
}

/// Where the kernel does not pass a sync on, the daemon's own comes within five seconds. Nothing else commits this
/// disk's journal, so the limit can be generous.
const PATIENCE: Duration = Duration::from_secs(20);

#[test]
fn sync_f_as_a_user() {
    run(|sandbox| sync_and_cut(sandbox, &User::nobody(), Format::Native, &["-f"], PATIENCE));
}

#[test]
fn sync_f_as_root_on_gocryptfs() {
    run(|sandbox| {
        let release = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
        let version = Vec::from_iter(release.split(['.', '-']).map_while(|part| part.parse::<u32>().ok()));
        // Linux 7.3 speaks protocol 7.46. From 7.47 on, root's daemon gets FUSE_SYNCFS.
        let time_limit = if version[..] >= [7, 4][..] { Duration::ZERO } else { PATIENCE };
        sync_and_cut(sandbox, &User::current(), Format::Gocryptfs, &["-f"], time_limit);
    });
}

/// On the host it would wait for every file system, those of other tests' stopped daemons included.
#[test]
#[ignore = "needs a guest"]
fn sync_of_everything() {
    run(|sandbox| {
        Guest::require();
        sync_and_cut(sandbox, &User::nobody(), Format::Native, &[], PATIENCE);
    });
}

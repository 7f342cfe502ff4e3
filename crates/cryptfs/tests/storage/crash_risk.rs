//! What `init` tells an ordinary user of storage that may lose synced data in a power cut.

use std::fs::File;
use std::path::{Path, PathBuf};

use test_support::{Run, Sandbox, User, chmod, require_tool, run};

use crate::exfat::exfat;
use crate::{assert_has, cryptfs, said};

/// Mounts a new image that `mke2fs` has made with `arguments`.
fn ext(sandbox: &Sandbox, arguments: &str, options: &str) -> PathBuf {
    let point = sandbox.folder(format!("{arguments} {options}"));
    let image = point.with_extension("img");
    File::create_new(&image).unwrap().set_len(16 << 20).unwrap();
    sandbox.command(require_tool("mke2fs")).arg("-q").args(arguments.split(' ')).arg(&image).succeeds();
    sandbox.command("mount").args(["-o", options]).arg(&image).arg(&point).succeeds();
    point
}

fn warnings(sandbox: &Sandbox, verb: &str, storage: &Path) -> String {
    chmod(storage, 0o777);
    User::nobody().run(|| said(cryptfs(sandbox, verb, &sandbox.folder(storage.join(verb))).arg("-q"), 0))
}

#[test]
fn init_names_what_keeps_the_storage_from_surviving_a_power_cut() {
    run(|sandbox| {
        let cases = [
            (ext(sandbox, "-t ext4 -b 1024", "loop"), "has blocks of only 1024 bytes"),
            (ext(sandbox, "-t ext4 -b 4096 -O ^has_journal", "loop"), "writes no journal"),
            (ext(sandbox, "-t ext2 -b 4096", "loop"), "writes no journal"),
            (ext(sandbox, "-t ext4 -b 4096", "loop,nobarrier"), "is mounted with nobarrier"),
            (exfat(sandbox), "writes no journal"),
            (sandbox.tmpfs("memory", 8), "is in memory"),
        ];
        for (storage, cause) in &cases {
            assert_has(&warnings(sandbox, "init", storage), &format!("{cause}, so a power cut can destroy"));
        }
        assert_has(&warnings(sandbox, "encrypt", &cases[0].0), cases[0].1);
        assert_eq!(warnings(sandbox, "init", &ext(sandbox, "-t ext4 -b 4096", "loop")), "");
    });
}

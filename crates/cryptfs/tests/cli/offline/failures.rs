//! A tool that cannot read all of its source, or store all of its copy, must not report success.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt, chown};
use std::time::Duration;

use rustix::fs::{XattrFlags, setxattr};
use test_support::{Outcome, Run, Shell, as_root, as_root_within, chmod, noise, short_or_full};

use super::copying::imported;
use super::moves::traced;
use super::sample::*;
use super::strays::volume;

const READS: &str = "getdents64,openat,statx,?newfstatat,read,pread64,readlinkat,\
    listxattr,flistxattr,getxattr,fgetxattr";

/// Has each call with which `line` reads `disk/dir`, a copy of `start`, fail in turn. Whenever the command
/// reports success all the same, `found` must give the whole tree. A move must also get there when it is repeated.
fn with_each_read_failing(line: &str, prepare: fn(&Shell), found: fn(&Shell) -> Snapshot) {
    as_root_within(Duration::from_secs(900), |shell| {
        shell.sandbox.tmpfs(shell.path("disk"), 64);
        shell.sandbox.tmpfs(shell.sandbox.home(), 8);
        small(shell, "clear");
        for name in ["clear", "clear/twin"] {
            setxattr(shell.path(name), "user.colour", b"red", XattrFlags::empty()).unwrap();
        }
        prepare(shell);
        let is_move = !line.contains("port ");
        let comparable = |tree| if is_move { tree } else { without_root(tree) };
        let expected = comparable(snapshot(shell.path("clear")));
        let reset = || {
            shell.program("find disk -mindepth 1 -delete").succeeds();
            shell.program("find -mindepth 1 -delete").current_dir(shell.sandbox.home()).succeeds();
            shell.program("cp -aT start disk").succeeds();
        };
        reset();
        traced(shell, &format!("-y -o trace -e trace={READS}"), line).succeeds();
        let (trace, mut counts, mut failures) = (shell.read("trace"), BTreeMap::new(), 0);
        let mut candidates = [0_usize; 2];
        for (call, arguments) in trace.lines().filter_map(|line| line.split_once('(')) {
            let when: usize = *counts.entry(call).and_modify(|count| *count += 1).or_insert(1);
            if !(arguments.contains("disk/dir") || arguments.contains("/proc/self/fd/")) {
                continue;
            }
            // Counted apart from the process's other calls, so that those do not change the sample.
            let is_listing = call == "getdents64";
            let seen = &mut candidates[usize::from(is_listing)];
            *seen += 1;
            if !seen.is_multiple_of(short_or_full(if is_listing { 3 } else { 13 }, 1)) {
                continue;
            }
            println!("{call} {when}: {arguments}");
            reset();
            let options = format!("-o /dev/null -e trace={call} -e inject={call}:error=EIO:when={when}");
            let outcome = Outcome::of(&mut traced(shell, &options, line));
            assert!(matches!(outcome.code, Some(0 | 1 | 26)), "{outcome:#?}");
            failures += u32::from(outcome.code != Some(0));
            let is_done = line.starts_with("decrypt")
                && !shell.path("disk/dir/cryptfs.toml").exists()
                && !shell.path("disk/dir/cryptfs.moving").exists();
            if outcome.code == Some(1) && is_move && !is_done {
                let again = shell.run(line);
                assert_eq!(again.code, Some(0), "{outcome:#?} {again:#?}");
            }
            // To a sealed file, EIO is damage. That gives 26, and the original is kept.
            if outcome.code == Some(0) || (outcome.code == Some(1) && is_move) {
                let mut found = comparable(found(shell));
                let root = found.remove(std::path::Path::new(""));
                assert!(
                    root.is_none_or(|root| root.attributes == expected[std::path::Path::new("")].attributes)
                );
                assert_same(&found, &without_root(snapshot(shell.path("clear"))));
            }
        }
        assert!(failures > 3);
    });
}

fn clear_start(shell: &Shell) {
    fs::create_dir(shell.path("start")).unwrap();
    shell.program("cp -a clear start/dir").succeeds();
}

fn sealed_start(shell: &Shell) {
    clear_start(shell);
    shell.ok(&format!("encrypt start/dir {NEW}"));
}

fn exported(shell: &Shell) -> Snapshot {
    assert_sealed(&shell.path("disk/dir"));
    assert!(!attributes(&shell.path("disk/dir")).contains_key(&b"user.colour"[..]));
    shell.ok("export disk/dir disk/out");
    snapshot(shell.path("disk/out"))
}

#[test]
fn encrypt_leaves_no_clear_file_whichever_read_fails() {
    with_each_read_failing("encrypt disk/dir --kdf-cost low", clear_start, exported);
}

#[test]
fn decrypt_leaves_no_sealed_file_whichever_read_fails() {
    with_each_read_failing("decrypt disk/dir", sealed_start, |shell| snapshot(shell.path("disk/dir")));
}

#[test]
fn rekey_leaves_nothing_under_the_old_key_whichever_read_fails() {
    with_each_read_failing("rekey disk/dir", sealed_start, exported);
}

#[test]
fn export_gives_all_or_fails_whichever_read_fails() {
    with_each_read_failing("export disk/dir disk/out", sealed_start, |shell| {
        snapshot(shell.path("disk/out"))
    });
}

#[test]
fn import_takes_all_or_fails_whichever_read_fails() {
    let prepare = |shell: &Shell| {
        clear_start(shell);
        shell.ok(&format!("init {NEW} start/lower"));
    };
    with_each_read_failing("import disk/lower disk/dir", prepare, |shell| {
        shell.ok("export disk/lower disk/out");
        snapshot(shell.path("disk/out"))
    });
}

#[test]
fn a_folder_that_cannot_be_listed_keeps_a_move_from_beginning() {
    as_root(|root| {
        let closed = root.as_user(|shell| {
            shell.write("dir/closed/secret", SECRET);
            shell.write("dir/open", "text");
            shell.path("dir/closed")
        });
        chown(&closed, Some(0), Some(0)).unwrap();
        chmod(&closed, 0o700);
        root.as_user(|shell| {
            let outcome =
                shell.unchanged_by(|| shell.run(&format!("encrypt dir {NEW} --allow-metadata-loss")));
            assert!(
                outcome.code == Some(1) && outcome.stderr.contains("closed: Permission denied"),
                "{outcome:#?}"
            );
        });
    });
}

#[test]
fn tools_that_only_read_change_no_mode_even_for_a_moment() {
    as_root(|root| {
        root.as_user(|shell| {
            shell.write("clear/unlisted/inner", "text");
            shell.write("clear/unsearched/inner", "text");
            imported(shell, small);
            let modes = [("twin", 0o200), ("unlisted", 0o300), ("unsearched", 0o600)];
            let closed = Vec::from_iter(modes.iter().flat_map(|&(name, mode)| {
                [stored(shell, "lower", name), shell.path("clear").join(name)].map(|path| (path, mode))
            }));
            closed.iter().for_each(|(path, mode)| chmod(path, *mode));
            let changed = || {
                Vec::from_iter(
                    closed
                        .iter()
                        .map(|(it, _)| it.metadata().unwrap())
                        .map(|it| (it.ctime(), it.ctime_nsec())),
                )
            };
            let before = changed();
            shell.ok(&format!("init {NEW} other"));
            for line in [
                "cat lower twin",
                "export lower out",
                "ls -R lower",
                "locate lower unsearched/inner",
                "check lower",
                "import other clear",
            ] {
                let outcome = shell.run(line);
                let said = outcome.stderr.clone() + &outcome.stdout;
                assert!(
                    outcome.code != Some(0) && said.contains("Permission denied"),
                    "{line}: {outcome:#?}"
                );
                assert_eq!(changed(), before, "{line}");
            }
            assert!(shell.path("out").join(long_name()).exists());
        });
    });
}

#[test]
fn a_disk_without_room_for_the_contents_or_an_attribute_fails_the_copy() {
    as_root(|shell| {
        shell.write("clear/empty", "");
        setxattr(shell.path("clear/empty"), "user.note", &[1; 1000], XattrFlags::empty()).unwrap();
        imported(shell, small);
        let disk = shell.sandbox.ext4("disk", 16);
        fs::create_dir(disk.join("out")).unwrap();
        let output = File::create(disk.join("printed")).unwrap();
        // Each `sync` gives back some room that was only reserved.
        for number in 0..3 {
            let fill = format!("dd if=/dev/zero of={}/filler{number} bs=1k conv=fsync", disk.display());
            assert!(!shell.program(&fill).output().unwrap().status.success());
            shell.program("sync -f").arg(&disk).succeeds();
        }
        Outcome::of(shell.command("cat lower twin").stdout(output)).fails(1, &["No space"]);
        let export = format!("export lower {}/out empty", disk.display());
        shell.run(&export).fails(1, &["No space"]);
        fs::remove_file(disk.join("filler0")).unwrap();
        shell.ok(&export);
        assert_eq!(rustix::fs::getxattr(disk.join("out/empty"), "user.note", &mut [0; 4000]), Ok(1000));
    });
}

#[test]
fn cat_gives_zeros_for_what_the_storage_has_lost_of_a_file_that_is_still_clear() {
    as_root(|shell| {
        shell.write("dir/file", "text");
        let kill = "-o /dev/null -e trace=syncfs -e inject=syncfs:signal=KILL";
        assert_ne!(Outcome::of(&mut traced(shell, kill, &format!("encrypt dir {NEW}"))).code, Some(0));
        let file = shell.path("dir/file");
        let fault =
            format!("-o /dev/null -P {} -e trace=pread64 -e inject=pread64:error=EIO", file.display());
        let outcome = Outcome::of(&mut traced(shell, &fault, "cat dir file"));
        assert!(outcome.code == Some(26) && outcome.stdout == "\0\0\0\0", "{outcome:#?}");
    });
}

#[test]
fn a_hidden_entry_whose_side_file_cannot_be_read_does_not_keep_a_move_from_beginning() {
    as_root(|root| {
        let side = root.as_user(|shell| {
            volume(shell, true);
            shell.write(format!("more/a/{}", long_name()), "text");
            shell.ok("import lower more");
            let entry = stored(shell, "lower", &format!("a/{}", long_name()));
            // Neither its name nor its contents show any more whose it is.
            let name = entry.file_name().unwrap().to_str().unwrap();
            let hidden = entry.with_file_name(format!("AAAAAAAA{}", &name[8..]));
            fs::write(&hidden, noise(1, 8192)).unwrap();
            fs::rename(entry.with_extension("name"), hidden.with_extension("name")).unwrap();
            fs::remove_file(entry).unwrap();
            hidden.with_extension("name")
        });
        chown(&side, Some(0), Some(0)).unwrap();
        chmod(&side, 0o600);
        root.as_user(|shell| {
            let outcome = shell.run("decrypt lower");
            assert!(outcome.code == Some(26) && outcome.stderr.contains("so it is left out"), "{outcome:#?}");
            assert_eq!(shell.read("lower/a/b/kept"), "kept");
        });
    });
}

#[test]
fn a_listing_reads_only_a_few_pages_of_a_file_that_is_not_the_volumes() {
    as_root(|shell| {
        volume(shell, true);
        shell.write("lower/stray/large", noise(1, 1 << 20));
        assert_eq!(Outcome::of(&mut traced(shell, "-y -o trace -e trace=pread64", "ls lower")).code, Some(0));
        let reads = shell.read("trace").matches("stray/large").count();
        assert!((1..20).contains(&reads), "{reads}");
    });
}

#[test]
fn the_old_header_is_kept_for_a_file_in_the_trash_whose_first_block_is_damaged() {
    as_root(|shell| {
        volume(shell, false);
        shell.write("more/large", noise(1, 20_000));
        shell.ok("import lower more");
        fs::create_dir(shell.path("lower/.stversions")).unwrap();
        let trashed = shell.path("lower/.stversions/old");
        fs::rename(stored(shell, "lower", "large"), &trashed).unwrap();
        File::options().write(true).open(trashed).unwrap().write_all_at(b"damage", 100).unwrap();
        let outcome = shell.run("decrypt lower");
        assert!(outcome.code == Some(0) && outcome.stderr.contains("only the old key opens"), "{outcome:#?}");
    });
}

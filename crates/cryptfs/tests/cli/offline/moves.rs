//! `encrypt` and `decrypt`.

use std::fs::{self, File};
use std::io::Write;
use std::process::Child;

use test_support::{Outcome, Run, Shell, as_both, as_root, eventually, flip, noise};

use super::sample::*;

/// `cryptfs` under strace with these options, on one processor and so in one thread.
pub fn traced(shell: &Shell, options: &str, line: &str) -> std::process::Command {
    let processors = rustix::thread::sched_getaffinity(None).unwrap();
    let allowed = Vec::from_iter((0..rustix::thread::CpuSet::MAX_CPU).filter(|&it| processors.is_set(it)));
    let mut command =
        shell.program(&format!("taskset -c {} strace -qq {options}", fastrand::choice(allowed).unwrap()));
    command.arg(shell.sandbox.binary()).args(line.split_whitespace());
    command.stdin(File::open(shell.sandbox.passphrase_file()).unwrap());
    command
}

/// Starts a command that stops after its `nth` `syncfs`, and gives it with the way to let it go on.
pub fn paused(shell: &Shell, nth: usize, line: &str) -> (Child, impl FnOnce() + use<>) {
    paused_after(shell, "syncfs", nth, line)
}

pub fn paused_after(shell: &Shell, call: &str, nth: usize, line: &str) -> (Child, impl FnOnce() + use<>) {
    let options = format!("-o trace -e trace={call} -e inject={call}:signal=STOP:when={nth}");
    let mut command = traced(shell, &options, line);
    let child =
        command.stdout(std::process::Stdio::piped()).stderr(std::process::Stdio::piped()).spawn().unwrap();
    eventually("it stops", || {
        fs::read_to_string(shell.path("trace")).is_ok_and(|it| it.contains("stopped by"))
    });
    let children = fs::read_to_string(format!("/proc/{0}/task/{0}/children", child.id())).unwrap();
    let pid = rustix::process::Pid::from_raw(children.trim().parse().unwrap()).unwrap();
    fs::remove_file(shell.path("trace")).unwrap();
    (child, move || rustix::process::kill_process(pid, rustix::process::Signal::CONT).unwrap())
}

#[test]
fn a_folder_becomes_a_volume_and_the_same_folder_again() {
    as_both(|shell| {
        rich(shell, "dir");
        let expected = snapshot(shell.path("dir"));
        let outcome = shell.run(&format!("encrypt dir {NEW}"));
        let recovery_key = outcome.recovery_key().to_owned();
        assert!(outcome.quiet_success().contains("may linger"));
        assert_sealed(&shell.path("dir"));
        assert_same(&through_mount(shell, "dir"), &expected);
        shell.run_with("check --recovery-key dir", recovery_key).quiet_success();
        assert!(shell.unchanged_by(|| shell.ok(&format!("encrypt dir {NEW}"))).contains("already"));

        assert_eq!(shell.ok("decrypt dir"), "");
        assert_same(&snapshot(shell.path("dir")), &expected);
    });
}

#[test]
fn an_outside_header_short_names_and_another_key_in_the_folder_all_work() {
    as_root(|shell| {
        small(shell, "dir");
        let expected = snapshot(shell.path("dir"));
        shell.ok(&format!("encrypt dir {NEW} --header header --name-limit 55"));
        assert!(!shell.path("dir/cryptfs.toml").exists());
        assert_same(&through_mount(shell, "dir --header header"), &expected);
        shell.ok("decrypt dir --header header");
        assert_same(&snapshot(shell.path("dir")), &expected);
        assert!(shell.path("header").exists());

        shell.ok(&format!("encrypt dir {NEW}"));
        shell.ok(&format!("init dir --name other {NEW}"));
        shell.ok("import dir --name other header");
        shell.ok("rekey dir");
        shell.ok("decrypt dir");
        assert_eq!(shell.read("dir/twin"), SECRET);
        assert_eq!(shell.ok("cat dir --name other header"), shell.read("header"));
        assert!(!shell.path("dir/cryptfs.damaged").exists());
    });
}

#[test]
fn what_stays_readable_is_named() {
    as_root(|shell| {
        small(shell, "dir");
        shell.write("dir/.stignore", "a name");
        shell.write("dir/.stversions/old", "an old version");
        fs::hard_link(shell.path("dir/twin"), shell.path("outside")).unwrap();
        let outcome = shell.run(&format!("encrypt dir {NEW}"));
        assert_eq!(outcome.code, Some(0));
        assert!(
            [": .stignore, .stversions\n", "1 file has a further name"]
                .iter()
                .all(|it| outcome.stderr.contains(it)),
            "{outcome:#?}"
        );
        assert_eq!([shell.read("dir/.stversions/old"), shell.read("outside")], ["an old version", SECRET]);
    });
}

#[test]
fn an_original_that_changes_is_never_deleted_in_its_old_version() {
    as_root(|shell| {
        // After the first sync the copies are verified, and after the second the originals go.
        for nth in [1, 2] {
            let dir = format!("dir{nth}");
            let at = |name: &str| shell.path(&dir).join(name);
            for name in ["written", "replaced", "renamed"] {
                shell.write(at(name), "old");
            }
            let (child, resume) = paused(shell, nth, &format!("encrypt {dir} {NEW}"));
            shell.refuses(&format!("encrypt {dir} {NEW}"), &["another cryptfs"]);
            shell.refuses(&format!("mount {dir} view"), &["unfinished", "cryptfs encrypt"]);
            shell.write(at("written"), "new");
            shell.write(at("next"), "new");
            fs::rename(at("next"), at("replaced")).unwrap();
            shell.write(at("late/file"), "new");
            fs::rename(at("renamed"), at("late/renamed")).unwrap();
            resume();
            Outcome::from(child.wait_with_output().unwrap()).quiet_success();
            assert_eq!(
                shell.ok(&format!("cat {dir} written replaced late/file late/renamed")),
                "newnewnewold"
            );
            assert!(!shell.ok(&format!("ls {dir}")).contains("conflict"));
        }
    });
}

#[test]
fn a_change_at_the_last_moment_is_kept_too() {
    as_root(|shell| {
        // Two renames make the header, one the trust store and one the copy. The fifth takes the original's name away.
        shell.write("dir/file", "old");
        let (child, resume) = paused_after(shell, "renameat2", 5, &format!("encrypt dir {NEW}"));
        let aside =
            everything_in(&shell.path("dir")).into_iter().find(|it| it.to_str().unwrap().contains("copy-"));
        // As by a program that had found the file just before.
        File::options().append(true).open(aside.unwrap()).unwrap().write_all(b", longer").unwrap();
        shell.write("dir/file", "new");
        resume();
        Outcome::from(child.wait_with_output().unwrap()).quiet_success();
        assert_eq!(shell.ok(&format!("cat dir {}", shell.ok("ls dir"))), "newold, longer");
    });
}

#[test]
fn a_folder_that_is_taken_out_meanwhile_keeps_its_files() {
    as_root(|shell| {
        shell.write("dir/project/inner/file", "text");
        let (child, resume) = paused(shell, 1, &format!("encrypt dir {NEW}"));
        fs::rename(shell.path("dir/project"), shell.path("out")).unwrap();
        resume();
        Outcome::from(child.wait_with_output().unwrap()).quiet_success();
        assert_eq!(shell.read("out/inner/file"), "text");
    });
}

#[test]
fn a_file_that_is_open_for_writing_stays_until_it_is_closed() {
    as_root(|shell| {
        small(shell, "dir");
        let mut open = File::options().append(true).open(shell.path("dir/twin")).unwrap();
        shell.refuses(&format!("encrypt dir {NEW}"), &["in use"]);
        let outcome = shell.run(&format!("encrypt dir {NEW} --force"));
        assert!(outcome.code == Some(1) && outcome.stderr.contains("open for writing"), "{outcome:#?}");
        open.write_all(b", and more").unwrap();
        drop(open);
        shell.ok(&format!("encrypt dir {NEW}"));
        assert_eq!(shell.ok("cat dir folder/secret"), format!("{SECRET}, and more"));
    });
}

#[test]
fn a_copy_that_reads_back_wrong_costs_no_original() {
    as_root(|shell| {
        shell.write("dir/file", noise(1, 20_000));
        let (child, resume) = paused(shell, 1, &format!("encrypt dir {NEW}"));
        let draft =
            everything_in(&shell.path("dir")).into_iter().find(|it| it.to_str().unwrap().contains("copy-"));
        flip(&draft.unwrap(), 9000);
        resume();
        let outcome = Outcome::from(child.wait_with_output().unwrap());
        assert!(outcome.code == Some(1) && outcome.stderr.contains("read back wrong"), "{outcome:#?}");
        assert!(fs::read(shell.path("dir/file")).unwrap() == noise(1, 20_000));
        shell.ok(&format!("encrypt dir {NEW}"));
    });
}

#[test]
fn an_attribute_that_does_not_fit_stops_the_move_until_its_loss_is_allowed() {
    as_root(|shell| {
        let file = shell.sandbox.ext4("disk", 32).join("dir/file");
        shell.write(&file, "text");
        rustix::fs::setxattr(&file, "user.large", &[1; 4020], rustix::fs::XattrFlags::empty()).unwrap();
        shell.run(&format!("encrypt ../disk/dir {NEW}")).fails(1, &["dir/file", "--allow-metadata-loss"]);
        assert_eq!(everything_in(file.parent().unwrap())[1..], [file]);
        let outcome = shell.run(&format!("encrypt ../disk/dir {NEW} --allow-metadata-loss"));
        assert!(
            outcome.code == Some(0) && outcome.stderr.contains("attributes could not be kept"),
            "{outcome:#?}"
        );
        assert_eq!(shell.ok("cat ../disk/dir file"), "text");
    });
}

#[test]
fn decrypt_keeps_both_of_two_files_with_one_name_and_sets_damaged_originals_aside() {
    as_root(|shell| {
        small(shell, "dir");
        shell.write("dir/in/text", "x".repeat(5000));
        shell.ok(&format!("encrypt dir {NEW}"));
        let damaged = stored(shell, "dir", "in/text");
        flip(&damaged, 50);
        shell.write("dir/twin", "written past the view");

        let outcome = shell.run("decrypt dir");
        assert!(
            outcome.code == Some(26) && outcome.stderr.contains("cryptfs.damaged/old-key-1"),
            "{outcome:#?}"
        );
        assert!(shell.read("dir/in/text") == "\0".repeat(4048) + &"x".repeat(952));
        assert_eq!(shell.read("dir/twin"), "written past the view");
        let other =
            outcome.stderr.split_whitespace().find(|word| word.starts_with("twin.conflict-")).unwrap();
        assert_eq!(shell.read(&format!("dir/{other}")), SECRET);
        assert!(!shell.path("dir/cryptfs.toml").exists());

        let kept = shell.path("dir/cryptfs.damaged/old-key-1");
        flip(&kept.join(damaged.strip_prefix(shell.path("dir")).unwrap()), 50);
        assert_eq!(shell.ok("cat dir/cryptfs.damaged/old-key-1 in/text"), "x".repeat(5000));
    });
}

#[test]
fn a_nearly_full_disk_does_for_files_that_together_would_not_fit_twice() {
    as_root(|shell| {
        shell.sandbox.tmpfs(shell.path("disk"), 26);
        for number in 0..10 {
            shell.write(format!("disk/dir/{number}"), noise(number, 2 << 20));
        }
        shell.write("disk/ballast", noise(0, 5 << 20));
        let expected = snapshot(shell.path("disk/dir"));
        shell.unchanged_by(|| shell.run(&format!("encrypt disk/dir {NEW}"))).fails(1, &["free, and needs"]);
        shell.run(&format!("encrypt disk/dir {NEW} --force")).fails(1, &["No space left", "nothing is lost"]);
        shell.program("rm disk/ballast").succeeds();
        shell.ok(&format!("encrypt disk/dir {NEW}"));
        shell.ok("rekey disk/dir");
        shell.ok("decrypt disk/dir");
        let [found, expected] = [snapshot(shell.path("disk/dir")), expected].map(without_root);
        assert_same(&found, &expected);
    });
}

#[test]
fn storage_that_syncfs_does_not_reach_works_too() {
    as_root(|shell| {
        shell.ok(test_support::MOUNT_NEW);
        small(shell, "view/dir");
        let expected = snapshot(shell.path("view/dir"));
        traced(shell, "-o trace -e trace=fsync,syncfs", &format!("encrypt view/dir {NEW}")).succeeds();
        assert!(!shell.read("trace").contains("syncfs"));
        shell.ok("decrypt view/dir");
        assert_same(&snapshot(shell.path("view/dir")), &expected);
    });
}

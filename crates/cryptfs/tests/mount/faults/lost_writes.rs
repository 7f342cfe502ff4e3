//! Writes to a mapping that find the disk full, which nobody can be told of in time.

use std::fs::{self, File};
use std::os::fd::IntoRawFd;
use std::os::unix::fs::MetadataExt;

use rustix::io::Errno;
use test_support::*;

#[expect(unsafe_code, reason = "no safe call reports the result of close")]
fn close(file: File) -> Result<(), Errno> {
    // SAFETY: the descriptor was the file's alone.
    unsafe { rustix::io::try_close(file.into_raw_fd()) }
}

fn with_small_disk(body: impl FnOnce(&Sandbox) + Send) {
    run(|sandbox| {
        chmod(sandbox.tmpfs("disk", 1), 0o777);
        User::nobody().run(|| body(sandbox));
    });
}

#[test]
fn a_loss_fails_the_writers_close_whoever_closes_first_and_shows_until_the_end() {
    with_small_disk(|sandbox| {
        let mut view = sandbox.volume("disk/lower").mount("");
        let (writer, other) = (open_rw(view.join("file")), open_rw(view.join("file")));
        writer.set_len(2 * MIB as u64).unwrap();
        map_shared(&writer).fill(1);
        assert_fails(close(other), Errno::NOSPC);
        assert_fails(close(writer.try_clone().unwrap()), Errno::NOSPC);
        assert_fails(close(writer), Errno::NOSPC);
        close(open_rw(view.join("file"))).unwrap();

        let lost = format!("in the file with inode number {}: No space left", stat(view.join("file")).ino());
        fs::remove_file(view.join("file")).unwrap();
        let sync = || sandbox.cryptfs().arg("sync").arg(&*view).output().unwrap().status.code();
        assert_eq!([sync(), sync()], [Some(1), Some(0)]);
        assert!(sandbox.cryptfs().arg("status").succeeds().contains(&lost));
        write_synced(view.join("later"), "text");
        assert!(view.unmount_after_a_loss().contains(&lost));
        assert_eq!(intent_logs(view.lower()).len(), 0);
    });
}

#[test]
fn a_writer_that_has_heard_of_a_loss_and_written_again_closes_as_usual() {
    with_small_disk(|sandbox| {
        let mut view = sandbox.volume("disk/lower").mount("");
        let file = open_rw(view.join("file"));
        file.set_len(MIB as u64 / 2).unwrap();
        assert_fails(fs::write(sandbox.join("disk/filler"), vec![1; MIB]), Errno::NOSPC);
        let mut mapping = map_shared(&file);
        mapping.fill(1);
        assert_fails(mapping.flush(), Errno::NOSPC);
        fs::remove_file(sandbox.join("disk/filler")).unwrap();
        mapping.fill(2);
        mapping.flush().unwrap();
        drop(mapping);
        close(file).unwrap();
        view.unmount_after_a_loss();
        view.mount();
        assert_holds(view.join("file"), vec![2; MIB / 2]);
    });
}

#[test]
fn a_loss_fails_run_with_a_daemon_of_its_own_and_with_one_that_it_has_joined() {
    const LOSE: &str = "import mmap, os\n\
        fd = os.open('disk/lower/file', os.O_RDWR | os.O_CREAT); os.ftruncate(fd, 2 << 20)\n\
        mmap.mmap(fd, 0).write(b'x' * (2 << 20))";
    run(|sandbox| {
        sandbox.tmpfs("disk", 1);
        let volume = sandbox.volume("disk/lower");
        for mut view in [false, true].into_iter().map(|joins| joins.then(|| volume.mount(""))) {
            let mut run = sandbox.cryptfs();
            run.args(["run", "disk/lower", "--passphrase-file"]).arg(sandbox.passphrase_file());
            let output = run.args(["--", "python3", "-c", LOSE]).output().unwrap();
            let message = String::from_utf8_lossy(&output.stderr);
            assert!(!output.status.success() && message.contains("writes were lost"), "{output:?}");
            view.iter_mut().for_each(|view| drop(view.unmount_after_a_loss()));
        }
    });
}

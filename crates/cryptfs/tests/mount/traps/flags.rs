//! Open flags that must not reach the stored file, and writes that reach it late.

use std::fs;
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::thread;
use std::time::{Duration, SystemTime};

use rustix::fs::OFlags;
use test_support::*;

/// The mount options of the default mode and of shared mode.
const MODES: [&str; 2] = ["", "shared"];

#[test]
fn o_append_adds_to_the_clear_end() {
    run(|sandbox| {
        for options in MODES {
            let mut view = sandbox.volume(format!("lower-{options}")).mount(options);
            let path = view.join("log");
            fs::write(&path, [b'-'; 100]).unwrap();
            view.remount();
            thread::scope(|scope| {
                for letter in *b"abcd" {
                    let mut log = open(&path, OFlags::WRONLY | OFlags::APPEND).unwrap();
                    scope.spawn(move || {
                        for record in 0..200 {
                            log.write_all(&[letter; 100]).unwrap();
                            if record % 20 == 0 {
                                log.sync_data().unwrap();
                            }
                        }
                    });
                }
            });
            now_and_after_remount(&mut view, |_| {
                let log = fs::read(&path).unwrap();
                let count = |letter| log.chunks(100).filter(|record| *record == [letter; 100]).count();
                assert_eq!(
                    (log.len(), b"-abcd".map(count)),
                    (80_100, [1, 200, 200, 200, 200]),
                    "{options:?}"
                );
            });
        }
    });
}

#[test]
fn o_append_on_one_descriptor_does_not_move_other_writes() {
    with_view(|view| {
        fs::write(view.join("file"), "0123456789").unwrap();
        let appender = open(view.join("file"), OFlags::RDWR | OFlags::APPEND).unwrap();
        open_rw(view.join("file")).write_all_at(b"ab", 2).unwrap();
        map_shared(&appender)[5] = b'm';
        (&appender).write_all(b"end").unwrap();
        drop(appender);
        now_and_after_remount(view, |view| assert_holds(view.join("file"), "01ab4m6789end"));
    });
}

#[test]
fn o_direct_reads_and_writes_aligned_blocks() {
    run(|sandbox| {
        for options in MODES {
            let mut view = sandbox.volume(format!("lower-{options}")).mount(options);
            let (path, mut expected) = (view.join("file"), noise(1, 3 * 4096 + 10));
            let mut memory = vec![0_u8; 2 * MIB + 4096];
            let start = memory.as_ptr().align_offset(4096);
            let buffer = &mut memory[start..][..2 * MIB];

            let cached = open_rw(&path);
            cached.write_all_at(&expected, 0).unwrap();
            let direct = open(&path, OFlags::RDWR | OFlags::DIRECT).unwrap();
            let len = direct.read_at(buffer, 0).unwrap();
            assert_same(&buffer[..len], &expected, "a direct read of cached writes");

            for (offset, len) in [(4096, 4096), (8 * 4096, 2 * MIB), (0, 4096)] {
                buffer[..len].copy_from_slice(&noise(offset as u64, len));
                direct.write_all_at(&buffer[..len], offset as u64).unwrap();
                expected.resize(expected.len().max(offset + len), 0);
                expected[offset..][..len].copy_from_slice(&buffer[..len]);
            }
            drop((cached, direct));
            now_and_after_remount(&mut view, |_| assert_holds(&path, &expected));
        }
    });
}

fn closing_keeps_the_time_that_was_set(sandbox: &Sandbox) {
    let mut view = sandbox.volume("lower").mount("");
    let (time, bytes) = (SystemTime::UNIX_EPOCH + Duration::new(1_000_000_000, 123), noise(1, MIB + 5));
    for path in [sandbox.join("source"), view.join("by-descriptor")] {
        let mut file = open_rw(path);
        file.write_all(&bytes).unwrap();
        file.set_modified(time).unwrap();
    }
    sandbox.command("cp").args(["-p", "source"]).arg(view.join("by-cp")).succeeds();
    now_and_after_remount(&mut view, |view| {
        for name in ["by-descriptor", "by-cp"] {
            assert_holds(view.join(name), &bytes);
            assert_eq!(stat(view.join(name)).modified().unwrap(), time, "{name}");
        }
    });
}

/// The file system below drops the bit when a daemon that is not root writes.
fn closing_keeps_the_setuid_bit_that_was_set(sandbox: &Sandbox) {
    let mut view = sandbox.volume("lower").mount("");
    let mut file = open_rw(view.join("file"));
    file.write_all(&noise(1, 3 * PAGE)).unwrap();
    chmod(path_of(&file), 0o6755);
    drop(file);
    now_and_after_remount(&mut view, |view| assert_eq!(mode(view.join("file")), "6755"));
}

test_as_root_and_user!(
    closing_keeps_the_time_that_was_set,
    closing_keeps_the_setuid_bit_that_was_set,
    a_new_file_is_stored_with_the_time_that_it_showed,
);

fn a_new_file_is_stored_with_the_time_that_it_showed(sandbox: &Sandbox) {
    let mut view = sandbox.volume("lower").mount("");
    let (bytes, pause) = (noise(1, 200 << 10), || thread::sleep(Duration::from_millis(12)));
    let ways: [&dyn Fn(&fs::File); 6] = [
        &|file| file.write_all_at(&bytes, 0).unwrap(),
        &|file| [0, 1 << 20].into_iter().for_each(|at| file.write_all_at(b"text", at).unwrap()),
        &|file| (0..2).for_each(|at| file.write_all_at(b"x", at).and_then(|()| file.sync_all()).unwrap()),
        &|file| (0..2).map(|_| pause()).for_each(|()| file.write_all_at(b"text", 0).unwrap()),
        &|file| file.write_all_at(b"text", 0).and_then(|()| file.set_len(2)).unwrap(),
        &|file| file.write_all_at(b"text", 0).map(|()| chmod(path_of(file), 0o400)).unwrap(),
    ];
    let files = Vec::from_iter(ways.iter().cycle().take(48).enumerate().map(|(number, way)| {
        let path = view.join(format!("way {} of {number}", number % ways.len()));
        let file = open_rw(&path);
        way(&file);
        (path, file.metadata().unwrap().modified().unwrap(), file)
    }));
    pause();
    let shown = Vec::from_iter(files.into_iter().map(|(path, time, _)| (path, time)));
    now_and_after_remount(&mut view, |_| {
        shown.iter().for_each(|(path, time)| assert_eq!(stat(path).modified().unwrap(), *time, "{path:?}"));
    });
}

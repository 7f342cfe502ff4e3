//! Damage costs what it hit, and is never taken for data or for the end of a file.

use std::fs;
use std::os::unix::fs::FileExt;
use std::path::Path;

use rustix::io::Errno;
use test_support::*;

use crate::BLOCK;

const HEADER: u64 = 18;
const STORED: u64 = 4128;
const LEN: usize = 4 * BLOCK + 100;

type Harm = fn(&fs::File);

fn flip(file: &fs::File, at: u64) {
    let mut byte = [0];
    file.read_exact_at(&mut byte, at).unwrap();
    file.write_all_at(&[!byte[0]], at).unwrap();
}

/// The blocks that give `EIO`. All others must hold what was written.
fn bad_blocks(path: &Path) -> Vec<usize> {
    let (file, written) = (fs::File::open(path).unwrap(), noise(1, LEN));
    let is_bad = |&index: &usize| {
        let mut block = [0; BLOCK];
        let read = file.read_at(&mut block, (index * BLOCK) as u64);
        let Ok(len) = read else {
            assert_fails(read, Errno::IO);
            return true;
        };
        assert_same(&block[..len], written.chunks(BLOCK).nth(index).unwrap(), (path, index));
        false
    };
    (0..(stat(path).len() as usize).div_ceil(BLOCK)).filter(is_bad).collect()
}

#[test]
fn only_the_damaged_blocks_fail() {
    let cases: [(&str, Harm, &[usize]); 9] = [
        ("a flipped bit", |file| flip(file, HEADER + STORED + 99), &[1]),
        ("a zeroed page", |file| file.write_all_at(&[0; 4096], 8192).unwrap(), &[1, 2]),
        ("a zeroed last block", |file| file.write_all_at(&[0; 132], HEADER + 4 * STORED).unwrap(), &[4]),
        ("a cut in a block", |file| file.set_len(HEADER + 2 * STORED + 500).unwrap(), &[2]),
        ("a cut in a nonce", |file| file.set_len(HEADER + 2 * STORED + 5).unwrap(), &[2]),
        ("a cut in the header", |file| file.set_len(HEADER - 1).unwrap(), &[0]),
        ("bytes added", |file| file.set_len(HEADER + 4 * STORED + 140).unwrap(), &[4]),
        ("another version", |file| flip(file, 1), &[0, 1, 2, 3, 4]),
        ("another ID", |file| flip(file, 9), &[0, 1, 2, 3, 4]),
    ];
    run(|sandbox| {
        let volume = sandbox.gocryptfs_volume("lower", "-plaintextnames");
        let mut view = volume.for_cryptfs().mount("");
        cases.iter().for_each(|(name, ..)| fs::write(view.join(name), noise(1, LEN)).unwrap());
        view.unmount();
        cases.iter().for_each(|(name, harm, _)| harm(&open_rw(volume.lower().join(name))));
        view.mount();
        for (name, _, bad) in cases {
            assert_eq!(bad_blocks(&view.join(name)), bad, "{name}");
            assert_fails(fs::read(view.join(name)), Errno::IO);
        }

        // Replacing a block whole mends it, and so does cutting it off or starting over.
        let file = open_rw(view.join("a flipped bit"));
        file.write_all_at(&noise(1, LEN)[BLOCK..2 * BLOCK], BLOCK as u64).unwrap();
        drop(file);
        open_rw(view.join("a cut in a nonce")).set_len(2 * BLOCK as u64).unwrap();
        for (name, ..) in
            cases.iter().filter(|(name, ..)| !["a flipped bit", "a cut in a nonce"].contains(name))
        {
            fs::write(view.join(name), noise(1, LEN)).unwrap();
        }
        view.remount();
        cases.iter().for_each(|(name, ..)| assert_eq!(bad_blocks(&view.join(name)), [0; 0], "{name}"));
        view.unmount();
        volume.assert_fsck_is_clean();
    });
}

#[test]
fn a_folder_without_its_iv_fails_until_the_iv_arrives() {
    run(|sandbox| {
        let volume = sandbox.gocryptfs_volume("lower", "");
        let mut view = volume.for_cryptfs().mount("");
        let iv_of_new = |name| {
            let added = added_by(view.lower(), || fs::create_dir(view.join(name)).unwrap());
            view.lower().join(&added[1])
        };
        let [late, lost, zeroed, short] = ["late", "lost", "zeroed", "short"].map(iv_of_new);
        fs::write(view.join("late/file"), "text").unwrap();
        view.unmount();
        let iv = fs::read(&late).unwrap();
        [&late, &lost].into_iter().for_each(|iv| fs::remove_file(iv).unwrap());
        fs::write(zeroed, [0; 16]).unwrap();
        fs::write(short, "").unwrap();
        view.mount();

        let before = walk(volume.lower());
        for folder in ["late", "lost", "zeroed", "short"] {
            assert_fails(fs::metadata(view.join(folder).join("file")), Errno::IO);
            assert_fails(fs::write(view.join(folder).join("new"), ""), Errno::IO);
        }
        assert_fails(fs::remove_dir_all(view.join("late")), Errno::IO);
        assert_fails(fs::remove_dir(view.join("late")), Errno::NOTEMPTY);
        assert_eq!(walk(volume.lower()), before);

        ["lost", "zeroed", "short"].iter().for_each(|folder| fs::remove_dir_all(view.join(folder)).unwrap());
        fs::write(late, iv).unwrap();
        assert_holds(view.join("late/file"), "text");
        assert_eq!(list(view.join("late")), ["file"]);
        view.unmount();
        volume.assert_fsck_is_clean();
    });
}

#[test]
fn litter_goes_with_its_folder_and_a_hidden_entry_does_not() {
    run(|sandbox| {
        let volume = sandbox.gocryptfs_volume("lower", "");
        let mut view = volume.for_cryptfs().mount("");
        let folder =
            view.lower().join(&added_by(view.lower(), || fs::create_dir(view.join("folder")).unwrap())[0]);
        let long = |letter: &str| {
            let added =
                added_by(&folder, || fs::write(view.join("folder").join(letter.repeat(200)), "").unwrap());
            [0, 1].map(|index| folder.join(&added[index]))
        };
        let ([nameless, its_side_file], [gone, _]) = (long("a"), long("b"));
        view.unmount();
        fs::write(its_side_file, "damaged").unwrap();
        fs::write(&nameless, "nothing in it authenticates").unwrap();
        fs::remove_file(gone).unwrap();
        [".DS_Store", "gocryptfs.diriv.rmdir.123"]
            .iter()
            .for_each(|name| fs::write(folder.join(name), "").unwrap());
        view.mount();

        let before = list(&folder);
        assert_empty(view.join("folder"));
        assert_fails(fs::remove_dir(view.join("folder")), Errno::NOTEMPTY);
        assert_eq!(list(&folder), before);
        fs::remove_file(nameless).unwrap();
        fs::remove_dir(view.join("folder")).unwrap();
    });
}

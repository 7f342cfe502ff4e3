//! The lower folder holds nothing but ciphertext.

use std::collections::{BTreeSet, HashSet};
use std::fs;
use std::os::unix::fs::{FileExt, symlink};
use std::path::Path;

use rustix::io::Errno;
use test_support::*;

const SECRET: &str = "TopSecret";
const CIPHERS: [&str; 2] = ["aegis-256", "xchacha20-poly1305"];

/// The kinds of place below `root` where `SECRET` can be read.
fn leaks(root: &Path) -> BTreeSet<&'static str> {
    let mut leaks = BTreeSet::new();
    let mut search = |place, bytes: &[u8]| {
        if bytes.windows(SECRET.len()).any(|window| window == SECRET.as_bytes()) {
            leaks.insert(place);
        }
    };
    for relative in walk(root) {
        let path = root.join(&relative);
        search("name", relative.as_os_str().as_encoded_bytes());
        if path.is_symlink() {
            search("link target", fs::read_link(&path).unwrap().as_os_str().as_encoded_bytes());
        } else if path.is_file() {
            search("contents", &fs::read(&path).unwrap());
        }
        for name in attribute_names(&path) {
            search("attribute name", name.as_encoded_bytes());
            search("attribute value", &attribute(&path, name).unwrap());
        }
    }
    leaks
}

#[test]
fn no_name_content_link_target_or_attribute_is_stored_in_clear() {
    run(|sandbox| {
        for cipher in CIPHERS {
            let mut view = sandbox.volume_with(cipher, &["--cipher", cipher]).mount("");
            let folder = view.join(SECRET);
            fs::create_dir(&folder).unwrap();
            for repeats in [1, 28] {
                let text = SECRET.repeat(repeats);
                fs::write(folder.join(&text), text.repeat(repeats * repeats)).unwrap();
                symlink(&text, folder.join(format!("l{text}"))).unwrap();
                for path in [&folder, &folder.join(&text)] {
                    set_attribute(path, &format!("user.{}", SECRET.repeat(repeats.min(27))), &text).unwrap();
                }
            }
            let everywhere = ["attribute name", "attribute value", "contents", "link target", "name"];
            assert_eq!(leaks(&view), everywhere.into());
            assert_eq!(leaks(view.lower()), [].into(), "{cipher}, mounted");
            view.unmount();
            assert_eq!(leaks(view.lower()), [].into(), "{cipher}, unmounted");
        }
    });
}

#[test]
fn equal_things_are_stored_differently() {
    run(|sandbox| {
        for cipher in CIPHERS {
            let view = sandbox.volume_with(cipher, &["--cipher", cipher]).mount("");
            let (mut names, mut targets, mut blocks) = (HashSet::new(), HashSet::new(), HashSet::new());
            for folder in [view.join("a"), view.join("b")] {
                fs::create_dir(&folder).unwrap();
                let link = stored_by(&view, || symlink("target", folder.join("link")).unwrap());
                assert!(targets.insert(fs::read_link(link).unwrap()));
                let file = stored_by(&view, || fs::write(folder.join("file"), "").unwrap());
                assert!(names.insert(file.file_name().unwrap().to_owned()));

                for _rewrite in 0..2 {
                    let writer = open_rw(folder.join("file"));
                    writer.write_all_at(&[7; 8 * PAGE], 0).unwrap();
                    writer.sync_all().unwrap();
                    // Each page starts with the file's ID, the one thing that is meant to repeat.
                    for page in fs::read(&file).unwrap().chunks_exact(4096).take(8) {
                        assert!(page[16..].chunks(16).all(|block| blocks.insert(block.to_vec())), "{cipher}");
                    }
                }
            }
            assert_eq!(blocks.len(), 2 * 2 * 8 * 255);
        }
    });
}

#[test]
fn a_changed_stored_byte_costs_its_own_page_and_is_never_returned() {
    run(|sandbox| {
        for cipher in CIPHERS {
            let mut view = sandbox.volume_with(cipher, &["--cipher", cipher]).mount("");
            let bytes = noise(1, 20 * PAGE);
            let stored = open_rw(stored_by(&view, || write_synced(view.join("file"), &bytes)));
            view.unmount();
            let mut byte = [0];
            stored.read_exact_at(&mut byte, 10 * 4096 + 2000).unwrap();
            stored.write_all_at(&[!byte[0]], 10 * 4096 + 2000).unwrap();
            view.mount();

            let file = fs::File::open(view.join("file")).unwrap();
            for (index, expected) in bytes.chunks(4096).enumerate() {
                let mut found = vec![0; expected.len()];
                let result = file.read_exact_at(&mut found, index as u64 * 4096);
                // The kernel reads whole pages of its own, and two of them overlap the damaged one.
                if index == 9 || index == 10 {
                    assert_fails(result, Errno::IO);
                } else {
                    assert_eq!(errno(result), None, "{cipher}, block {index}");
                    assert_same(&found, expected, (cipher, index));
                }
            }
        }
    });
}

//! Faults in pages and endings, and what a repair makes of them.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::time::{Duration, UNIX_EPOCH};

use rustix::fs::{XattrFlags, getxattr, setxattr};
use test_support::{as_both, as_root, chmod, noise};

use super::fixture::{Fixture, PAGE, PAYLOAD, Tree, pages, put, without};

/// Five pages, the last with 100 bytes.
const SIZE: usize = 4 * PAYLOAD + 100;

fn sample() -> Vec<u8> {
    noise(1, SIZE)
}

fn tree<const N: usize>(files: [(&str, Vec<u8>); N]) -> Tree {
    files.into_iter().map(|(name, bytes)| (name.into(), bytes)).collect()
}

#[test]
fn damaged_pages_become_zeros_and_misplaced_ones_go_back() {
    as_root(|shell| {
        let names = ["first-zero", "flipped", "gap", "inserted", "short", "sound", "swapped"];
        let fixture = Fixture::new(shell, |view| names.iter().for_each(|name| put(view, name, sample())));
        let mut originals = vec![
            fixture.edit("first-zero", |it| it[pages(0, 1)].fill(0)),
            fixture.edit("flipped", |it| [1, 2, 4].iter().for_each(|page| it[page * PAGE + 77] ^= 1)),
            fixture.edit("gap", |it| drop(it.drain(pages(1, 2)))),
            fixture.edit("inserted", |it| drop(it.splice(0..0, [7; PAGE]))),
            fixture.edit("short", |it| it.truncate(1000)),
            fixture.edit("swapped", |it| it[pages(1, 3)].rotate_left(PAGE)),
        ];
        let report = fixture.repair("");
        assert_eq!(
            report.findings(),
            [
                "first-zero zero-page 0+4048 reseal",
                "flipped damaged-page 4048+8096 zero",
                "flipped damaged-page 16192+100 zero",
                "gap misplaced-page 4048+8196 put-back",
                "inserted damaged-page 0+4048 zero",
                "inserted misplaced-page 4048+16292 put-back",
                "short short-file 0+1000 resize",
                "swapped misplaced-page 4048+4048 put-back",
                "swapped misplaced-page 8096+4048 put-back",
            ]
        );
        let zeroed: Vec<_> = report.repairs().into_iter().filter(|line| line.contains(" zero ")).collect();
        assert_eq!(zeroed, ["flipped zero 4048+8096", "flipped zero 16192+100", "gap zero 4048+4048"]);
        let expected = tree([
            ("first-zero", without(sample(), &[0])),
            ("flipped", without(sample(), &[1, 2, 4])),
            ("gap", without(sample(), &[1])),
            ("inserted", sample()),
            ("short", Vec::new()),
            ("sound", sample()),
            ("swapped", sample()),
        ]);
        assert!(fixture.shown() == expected);
        originals.sort();
        assert!(fixture.kept() == originals);
    });
}

#[test]
fn endings_are_told_apart_and_keep_every_authentic_byte() {
    as_root(|shell| {
        let names = ["appended", "boundary", "cut", "grown", "junk", "last-zero", "nibbled", "unsized"];
        let fixture = Fixture::new(shell, |view| {
            names.iter().for_each(|name| put(view, name, sample()));
            put(view, "inner-mark", &sample()[..PAYLOAD + 10]);
        });
        let old_last = fixture.page("inner-mark", 1);
        fixture.view(|view| {
            let file = File::options().write(true).open(view.join("inner-mark")).unwrap();
            file.write_all_at(&sample(), 0).unwrap();
        });
        // What crashes leave: a size without its pages, pages without their size, and a page left behind.
        fixture.edit("appended", |it| it.resize(8 * PAGE + 5, 0));
        fixture.edit("grown", |it| it.resize(it.len() + 50, 0));
        fixture.edit("unsized", |it| drop(it.splice(3 * PAGE.., [0; 30])));
        fixture.edit("inner-mark", |it| it[pages(1, 2)].copy_from_slice(&old_last));
        // What failing storage leaves.
        fixture.edit("cut", |it| it.truncate(3 * PAGE + 30));
        fixture.edit("junk", |it| it.extend([9; 5000]));
        // What a crash or failing storage leaves.
        fixture.edit("boundary", |it| it.truncate(3 * PAGE));
        fixture.edit("nibbled", |it| it.truncate(it.len() - 40));
        fixture.edit("last-zero", |it| it[pages(4, 5)].fill(0));

        let text = shell.run("check lower").stdout;
        assert!(
            text.contains("interrupted; nothing that was synced is lost") && text.contains("cannot be told")
        );
        assert_eq!(
            fixture.repair("").findings(),
            [
                "appended interrupted-write 16292+12049 resize",
                "boundary unclear-ending reseal",
                "cut cut-short 8126+4018 resize",
                "grown interrupted-write 16292+50 resize",
                "inner-mark interrupted-write 4058+4038 reseal",
                "junk lengthened 16292+4952 resize",
                "last-zero unclear-ending 16192+100 reseal",
                "nibbled unclear-ending 16252+40 resize",
                "unsized interrupted-write 8126+4018 resize",
            ]
        );
        let front = |count: usize| sample()[..count * PAYLOAD].to_vec();
        let mut inner_mark = sample();
        inner_mark[PAYLOAD + 10..2 * PAYLOAD].fill(0);
        let expected = tree([
            ("appended", sample()),
            ("boundary", front(3)),
            ("cut", front(3)),
            ("grown", sample()),
            ("inner-mark", inner_mark),
            ("junk", sample()),
            ("last-zero", without(sample(), &[4])),
            ("nibbled", sample()),
            ("unsized", front(3)),
        ]);
        assert!(fixture.shown() == expected);
    });
}

#[test]
fn another_files_pages_go_to_a_sibling_and_a_tie_to_the_earliest() {
    as_root(|shell| {
        let fixture = Fixture::at(shell, "lower", "--name-limit 55 --cipher xchacha20-poly1305", |view| {
            put(view, "donor", noise(2, SIZE));
            put(view, "host.txt", sample());
            put(view, "tie", noise(3, 2 * PAYLOAD));
        });
        fixture.overwrite("host.txt", 0, &fixture.page("donor", 0));
        fixture.overwrite("host.txt", 3 * PAGE, &fixture.page("donor", 3));
        fixture.overwrite("tie", PAGE, &fixture.page("donor", 1));
        let faults = [
            "host.txt foreign-page 0+4048",
            "host.txt foreign-page 12144+4048",
            "tie foreign-page 4048+4048",
        ];
        assert_eq!(fixture.repair("").findings(), faults.map(|fault| format!("{fault} move-out")));

        let shown: Vec<_> = fixture.shown().into_iter().collect();
        let [_, (sibling, rescued), (_, host), (_, tie), (_, loser)] = &shown[..] else {
            panic!("{}", shown.len())
        };
        assert!(sibling.starts_with("host.rescued-pages-") && sibling.ends_with(".txt"), "{sibling}");
        assert!(*rescued == without(noise(2, 4 * PAYLOAD), &[1, 2]) && *host == without(sample(), &[0, 3]));
        assert!(
            *tie == without(noise(3, 2 * PAYLOAD), &[1])
                && *loser == without(noise(2, SIZE), &[0])[..2 * PAYLOAD]
        );
    });
}

#[test]
fn holes_are_counted_and_are_faults_only_when_strict() {
    as_root(|shell| {
        let fixture = Fixture::new(shell, |view| {
            File::create(view.join("sparse")).unwrap().set_len(100 * PAYLOAD as u64).unwrap();
            File::create(view.join("filled")).unwrap().set_len(3 * PAYLOAD as u64).unwrap();
        });
        fixture.overwrite("filled", PAGE, &[0; PAGE]);
        let report = fixture.check("", 0);
        assert_eq!(
            (report.findings(), report.total("zero_pages")),
            (vec!["filled allocated-zeros".into()], 99)
        );

        let before = fixture.shown();
        let faults = ["filled zero-page 4048+4048 reseal", "sparse zero-page 4048+396704 reseal"];
        assert_eq!(fixture.repair("--strict").findings(), faults);
        assert_eq!(fixture.check("", 0).total("zero_pages"), 0);
        shell.ok("mount lower view -o strict");
        assert!(super::fixture::tree(&shell.path("view")) == before);
    });
}

#[test]
fn a_mended_file_keeps_its_links_mode_and_attributes_and_its_time_shows_the_repair() {
    as_both(|shell| {
        let fixture = Fixture::new(shell, |view| {
            put(view, "ro/lost", sample());
            put(view, "ro/same", sample());
            fs::hard_link(view.join("ro/lost"), view.join("link")).unwrap();
            setxattr(view.join("link"), "user.colour", b"blue", XattrFlags::empty()).unwrap();
        });
        fixture.edit("link", |it| it[PAGE + 50] ^= 1);
        fixture.edit("ro/same", |it| it[5 * PAGE + 50] ^= 1);
        for name in ["link", "ro/same", "ro"] {
            File::open(fixture.stored(name))
                .unwrap()
                .set_modified(UNIX_EPOCH + Duration::from_secs(1000))
                .unwrap();
            chmod(fixture.stored(name), 0o4555);
        }
        assert_eq!(fixture.repair("").total("faults"), 2, "a file with two names is read once");
        fixture.view(|view| {
            let [link, lost, same] =
                ["link", "ro/lost", "ro/same"].map(|it| view.join(it).metadata().unwrap());
            assert_eq!(
                (link.ino(), link.nlink(), link.mode(), same.mode()),
                (lost.ino(), 2, 0o104555, 0o104555)
            );
            assert!(lost.mtime() > 1_000_000 && same.mtime() == 1001);
            assert_eq!(getxattr(view.join("link"), "user.colour", &mut [0; 9]), Ok(4));
            assert!(fs::read(view.join("ro/lost")).unwrap() == without(sample(), &[1]));
            assert!(fs::read(view.join("ro/same")).unwrap() == sample());
        });
    });
}

#[test]
fn damage_to_a_repaired_file_is_kept_anew_and_nothing_clear_is_stored() {
    as_root(|shell| {
        let fixture = Fixture::new(shell, |view| put(view, "secret-name", "secret-text ".repeat(1000)));
        let mut originals = Vec::new();
        for page in 0..2 {
            originals.push(fixture.edit("secret-name", |it| it[page * PAGE + 99] ^= 1));
            fixture.repair("");
        }
        originals.sort();
        assert!(fixture.kept() == originals);
        assert!(shell.ok("check lower").contains("cryptfs.damaged holds 2 damaged originals"));
        for (path, bytes) in super::fixture::tree(&fixture.lower()) {
            assert!(!path.contains("secret") && !bytes.windows(6).any(|it| it == b"secret"), "{path}");
        }
        // No warning of clear files, and nothing new in the view.
        shell.ok("mount lower view");
        assert_eq!(fs::read_dir(shell.path("view")).unwrap().count(), 1);
    });
}

#[test]
fn a_sparse_file_keeps_its_size_after_an_interrupted_shrink() {
    as_root(|shell| {
        let fixture = Fixture::new(shell, |view| {
            put(view, "image", "text");
            File::options().write(true).open(view.join("image")).unwrap().set_len(1 << 30).unwrap();
        });
        File::options()
            .write(true)
            .open(fixture.stored("image"))
            .unwrap()
            .set_len(100 * PAGE as u64 + 7)
            .unwrap();
        fixture.repair("");
        let mut expected = b"text".to_vec();
        expected.resize(99 * PAYLOAD + 7, 0);
        assert!(fixture.shown()["image"] == expected);
    });
}

#[test]
fn pages_that_lost_or_added_bytes_have_shifted_go_back() {
    as_root(|shell| {
        let whole = noise(1, 9 * PAYLOAD + 100);
        let names = ["byte", "front", "restarted", "sector"];
        let fixture = Fixture::new(shell, |view| names.iter().for_each(|name| put(view, name, &whole)));
        fixture.edit("byte", |it| it.insert(3 * PAGE + 50, 7));
        fixture.edit("front", |it| drop(it.splice(..0, [7; 333])));
        fixture.edit("restarted", |it| *it = [&it[..20_000], it].concat());
        fixture.edit("sector", |it| drop(it.drain(2 * PAGE..2 * PAGE + 512)));
        let report = fixture.repair("");
        assert!(report.repairs().contains(&format!("front put-back 0+{}", whole.len())), "{report:?}");
        let lost: [&[usize]; 4] = [&[3], &[], &[], &[2]];
        let expected: [_; 4] = std::array::from_fn(|n| (names[n], without(whole.clone(), lost[n])));
        assert!(fixture.shown() == tree(expected));
    });
}

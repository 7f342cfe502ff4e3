//! Seeded random damage. The test follows each page through it, and so knows which are still authentic.

use std::collections::{BTreeSet, HashMap};
use std::fs;

use fastrand::Rng;
use test_support::{as_root, noise};

use super::fixture::{Fixture, PAGE, PAYLOAD, misspell, pages, put};

const FILES: u64 = 120;

fn damage(rng: &mut Rng, bytes: &mut Vec<u8>, donor: &[u8]) {
    let count = bytes.len() / PAGE;
    if count == 0 {
        return;
    }
    let (at, other, byte) = (rng.usize(..count), rng.usize(..count), rng.usize(..bytes.len()));
    let page = pages(at, at + 1);
    match rng.u8(..10) {
        0 | 1 => bytes[byte] ^= 1 << rng.u8(..8),
        2 => bytes[page].fill(0),
        3 => rng.fill(&mut bytes[page]),
        4 => bytes.truncate(byte.max(1)),
        5 => bytes.resize(bytes.len() + rng.usize(1..3 * PAGE), rng.choice([0, 0xaa]).unwrap()),
        6 => bytes[pages(at.min(other), at.max(other) + 1)].rotate_left(PAGE),
        7 => bytes.copy_within(page, other * PAGE),
        8 => drop(bytes.drain(page)),
        _ => bytes[page.clone()].copy_from_slice(&donor[page]),
    }
}

/// It takes two seeds, and `CRYPTFS_DAMAGE_SEED` gives the first.
#[test]
fn after_random_damage_a_repair_leaves_a_clean_volume_with_every_authentic_byte() {
    let first = std::env::var("CRYPTFS_DAMAGE_SEED").map_or(0, |seed| seed.parse().unwrap());
    as_root(|shell| {
        shell.sandbox.tmpfs(shell.path("disk"), 256);
        for seed in first..first + 2 {
            let mut rng = Rng::with_seed(seed);
            let flags = if seed % 2 == 0 { "" } else { "--strict" };
            let size = |rng: &mut Rng| {
                rng.usize(..8) * PAYLOAD + [1, PAYLOAD, rng.usize(1..PAYLOAD)][rng.usize(..3)]
            };
            let files: Vec<_> =
                (1..=FILES).map(|number| (format!("{number}/file"), noise(number, size(&mut rng)))).collect();
            let donated = noise(0, 16 * PAYLOAD);
            let fixture = Fixture::at(shell, "disk/lower", "", |view| {
                put(view, "donor", &donated);
                files.iter().for_each(|(name, contents)| put(view, name, contents));
            });
            let donor = fs::read(fixture.stored("donor")).unwrap();

            // For each folder, the clear pieces that must be found in it, with their offsets.
            let (mut owed, mut damaged) = (Vec::new(), BTreeSet::new());
            for (name, contents) in &files {
                let sound = fs::read(fixture.stored(name)).unwrap();
                let times = rng.usize(..4);
                let now = fixture.edit(name, |it| (0..times).for_each(|_| damage(&mut rng, it, &donor)));
                let own: HashMap<_, _> =
                    sound.chunks_exact(PAGE).zip(contents.chunks(PAYLOAD).enumerate()).collect();
                let has_foreign = now.chunks_exact(PAGE).any(|page| donor.chunks(PAGE).any(|it| it == page));
                let folder = name.strip_suffix("file").unwrap();
                for (at, page) in now.chunks_exact(PAGE).enumerate() {
                    match own.get(page) {
                        // A page that is misplaced and also outvoted is found only in the kept original.
                        Some(&(index, clear)) if index == at || !has_foreign => {
                            owed.push((folder, index, clear))
                        }
                        _ if donor.chunks(PAGE).nth(at) == Some(page) => {
                            owed.push((folder, at, &donated[at * PAYLOAD..][..PAYLOAD]));
                        }
                        _ => {}
                    }
                }
                let is_renamed = rng.u8(..8) == 0;
                if is_renamed {
                    misspell(fixture.stored(name), &[rng.usize(12..30), 40][..rng.usize(1..=2)]);
                }
                if is_renamed || !is_harmless(&sound, &now) {
                    damaged.insert(folder.to_owned());
                }
            }

            let faults =
                fixture.repair(flags).findings().into_iter().filter(|it| !it.ends_with("allocated-zeros"));
            let found: BTreeSet<_> = faults.map(|it| it[..=it.find('/').unwrap()].to_owned()).collect();
            assert_eq!(Vec::from_iter(found.symmetric_difference(&damaged)), [""; 0], "seed {seed}");
            let shown = fixture.shown();
            for (folder, index, clear) in owed {
                let mut there = shown.iter().filter(|(path, _)| path.starts_with(folder));
                let holds =
                    |bytes: &[u8]| bytes.get(index * PAYLOAD..).is_some_and(|it| it.starts_with(clear));
                assert!(
                    there.any(|(_, bytes)| holds(bytes)),
                    "seed {seed}: page {index} of {folder} is lost"
                );
            }
            fs::remove_dir_all(fixture.lower()).unwrap();
        }
    });
}

/// Whether the file reads as a sound one could: at most without a tail that says nothing.
/// A file that is cut to nothing is like any empty file.
fn is_harmless(sound: &[u8], now: &[u8]) -> bool {
    let last = sound.len() / PAGE - 1;
    let same_size =
        now.len() == sound.len() || (sound.len() % PAGE == PAYLOAD && now.len() == (last + 1) * PAGE);
    now.is_empty() || (same_size && sound.starts_with(now))
}

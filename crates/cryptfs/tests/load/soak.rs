//! 64 processes and four SQLite writers on one daemon, in rounds with a full check after each.

use std::collections::BTreeMap;
use std::fs::File;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use cryptfs_format::size::Stored;
use test_support::{LONG, User, eventually_eq, is_intent_log, short_or_full, stat, walk};

use crate::files::read_stored;
use crate::jobs::Role;
use crate::pool::{WorkerPool, assert_no_faults};
use crate::{run, seed, setting};

const ROLES: [(usize, Role); 5] =
    [(32, Role::Crowd), (24, Role::Twins), (8, Role::Owner), (4, Role::Database), (1, Role::Outsider)];

#[test]
fn many_processes_meet_no_wrong_byte_and_leak_nothing() {
    let duration = setting("CRYPTFS_SOAK_MINUTES").map(|minutes| Duration::from_secs(60 * minutes));
    run(LONG + duration.unwrap_or_default(), |sandbox| {
        let mut pool = WorkerPool::start(sandbox, User::current(), &ROLES, seed());
        let (began, mut memory) = (Instant::now(), Vec::new());
        let idle = own_descriptors(&pool);
        while memory.len() < 2 || duration.is_some_and(|duration| began.elapsed() < duration) {
            let round = format!("round {} of seed {}", memory.len() + 1, seed());
            assert_no_faults(pool.work(short_or_full(25, 300)), &round);
            assert_no_faults(pool.check(), format!("after {round}"));
            assert_eq!(wrong_sizes(&pool), Vec::<PathBuf>::new(), "after {round}");
            eventually_eq(|| leaked_descriptors(&pool), Vec::<PathBuf>::new());
            eventually_eq(|| own_descriptors(&pool), idle);
            memory.push(pool.daemon.memory_kib());
        }

        let cached = inventory(&pool.view);
        pool.view.unmount();
        assert_no_faults(pool.check_stored(sandbox, &[]), "cryptfs check");
        println!("soak: cryptfs check finds no fault");
        pool.mount();
        assert_eq!(cached, inventory(&pool.view), "a remount changed what the view shows");
        assert_no_faults(pool.check(), "after a remount");
        pool.delete_all();

        let third = memory.len().div_ceil(3);
        let peak = |rounds: &[u64]| *rounds.iter().max().unwrap();
        let (early, late) = (peak(&memory[..third]), peak(&memory[memory.len() - third..]));
        println!("soak: {} steps in {} rounds and {:.0?}", pool.steps(), memory.len(), began.elapsed());
        println!("soak: {idle} descriptors after every round, besides those of folders that exist");
        println!("soak: at most {early} KiB in the first third of the rounds, {late} KiB in the last");
        // Each thread's buffers fill by chance, so a little growth is no leak.
        assert!(duration.is_none() || late <= early + early / 4, "memory grew: {memory:?}");
    });
}

/// The kernel keeps a size of its own for each file, which must be the stored one once it is flushed.
fn wrong_sizes(pool: &WorkerPool) -> Vec<PathBuf> {
    let (view, lower) = (&pool.view, pool.view.lower());
    let mut files: Vec<_> = walk(view).into_iter().map(|path| view.join(path)).collect();
    files.retain(|path| stat(path).is_file());
    // Closing a file flushes it.
    files.iter().for_each(|path| drop(File::open(path).unwrap()));
    let stored = walk(lower).into_iter().map(|path| stat(lower.join(path)));
    let sizes: BTreeMap<_, _> = stored.map(|it| (it.ino(), Stored(it.len()).clear_size())).collect();
    files.retain(|path| sizes[&stat(path).ino()] != Some(stat(path).len()));
    files
}

/// The daemon's descriptors that lead to nothing inside the lower folder.
fn own_descriptors(pool: &WorkerPool) -> usize {
    let is_inside = |path: &PathBuf| path.parent().is_some_and(|it| it.starts_with(pool.view.lower()));
    pool.daemon.descriptors().iter().filter(|path| !is_inside(path)).count()
}

/// With nothing open in the view, the daemon may keep one descriptor for each folder that exists.
pub fn leaked_descriptors(pool: &WorkerPool) -> Vec<PathBuf> {
    let mut seen = Vec::new();
    let mut descriptors = pool.daemon.descriptors();
    descriptors.retain(|path| {
        let is_cached_folder = path.is_dir() && !seen.contains(path);
        seen.push(path.clone());
        path.parent().is_some_and(|it| it.starts_with(pool.view.lower()))
            && !is_cached_folder
            && !is_intent_log(path)
    });
    descriptors
}

/// The inode number, links, size and a hash of the contents of everything in the view.
fn inventory(view: &Path) -> BTreeMap<PathBuf, (u64, u64, u64, u64)> {
    let describe = |path: PathBuf| {
        let (status, mut hasher) = (stat(view.join(&path)), DefaultHasher::new());
        if status.is_file() {
            read_stored(&File::open(view.join(&path)).unwrap()).unwrap().hash(&mut hasher);
        }
        (path, (status.ino(), status.nlink(), status.len(), hasher.finish()))
    };
    walk(view).into_iter().map(describe).collect()
}

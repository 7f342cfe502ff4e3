//! How much memory this process can fill.
//!
//! Linux grants more than it has and kills the process that then uses it, so a failed allocation
//! is not the only limit.

use std::fs;
use std::path::Path;

use cryptfs_format::kdf::{OutOfMemory, can_allocate};

use crate::diagnostic::Diagnostic;

/// Kept back for the rest of the program and the page tables.
const RESERVE: u64 = 8 << 20;

/// Where one version of cgroups keeps its figures.
struct Hierarchy {
    /// As `/proc/self/cgroup` lists it.
    controller: &'static str,
    root: &'static str,
    limit: &'static str,
    /// The lines of `memory.stat` for memory that cannot be dropped as the page cache can.
    held: [&'static str; 2],
}

const HIERARCHIES: [Hierarchy; 2] = [
    Hierarchy { controller: "", root: "sys/fs/cgroup", limit: "memory.max", held: ["anon", "shmem"] },
    Hierarchy {
        controller: "memory",
        root: "sys/fs/cgroup/memory",
        limit: "memory.limit_in_bytes",
        held: ["total_rss", "total_shmem"],
    },
];

/// The bytes that the machine and this process's cgroups have left. A figure that cannot be read sets no limit.
pub fn available() -> u64 {
    available_under(Path::new("/")).saturating_sub(RESERVE)
}

/// Whether `bytes` are available and also within the limits on the address space.
pub fn has(bytes: u64) -> bool {
    can_allocate(bytes) && bytes <= available()
}

fn available_under(root: &Path) -> u64 {
    let meminfo = read(&root.join("proc/meminfo"));
    let swap = figure(&meminfo, "SwapFree:").unwrap_or(0);
    let machine = figure(&meminfo, "MemAvailable:").map(|kib| kib.saturating_add(swap).saturating_mul(1024));
    let groups = read(&root.join("proc/self/cgroup"));
    let rooms = HIERARCHIES.iter().filter_map(|hierarchy| hierarchy.room(root, &groups));
    rooms.chain(machine).min().unwrap_or(u64::MAX)
}

impl Hierarchy {
    /// Every group above ours limits it too. A container may show only the topmost.
    fn room(&self, root: &Path, groups: &str) -> Option<u64> {
        let ours = groups.lines().find_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(":/")?;
            controllers.split(',').any(|name| name == self.controller).then_some(Path::new(path))
        })?;
        ours.ancestors().filter_map(|group| self.room_in(&root.join(self.root).join(group))).min()
    }

    fn room_in(&self, group: &Path) -> Option<u64> {
        let limit: u64 = read(&group.join(self.limit)).trim().parse().ok()?;
        let stat = read(&group.join("memory.stat"));
        Some(self.held.iter().filter_map(|name| figure(&stat, name)).fold(limit, u64::saturating_sub))
    }
}

fn read(path: &Path) -> String {
    fs::read_to_string(path).unwrap_or_default()
}

fn figure(text: &str, name: &str) -> Option<u64> {
    text.lines().find_map(|line| {
        let mut words = line.split_whitespace();
        (words.next()? == name).then(|| words.next()?.parse().ok())?
    })
}

impl From<OutOfMemory> for Diagnostic {
    fn from(OutOfMemory { needed }: OutOfMemory) -> Self {
        Self::new(
            format!("deriving the key needs {} MiB of free memory", needed.div_ceil(1 << 20)),
            "close other programs or raise the memory limit; --recovery-key needs no such memory",
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MEMINFO: (&str, &str) =
        ("proc/meminfo", "MemTotal: 9000 kB\nMemAvailable:  3000 kB\nSwapFree: 1000 kB\n");

    fn available_with(files: &[(&str, &str)]) -> u64 {
        let root = tempfile::tempdir().unwrap();
        for (path, contents) in files {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, contents).unwrap();
        }
        available_under(root.path())
    }

    #[test]
    fn without_a_group_the_machine_decides() {
        assert_eq!(available_with(&[]), u64::MAX);
        assert_eq!(available_with(&[MEMINFO]), 4000 * 1024);
        assert!(has(1 << 20) && !has(1 << 60));
    }

    #[test]
    fn the_tightest_group_decides_and_its_page_cache_is_free() {
        let files = [
            MEMINFO,
            ("proc/self/cgroup", "0::/user/session\n"),
            ("sys/fs/cgroup/user/session/memory.max", "max\n"),
            ("sys/fs/cgroup/user/memory.max", "5000\n"),
            ("sys/fs/cgroup/user/memory.stat", "anon_thp 7\nanon 1000\nfile 3000\nshmem 200\n"),
            ("sys/fs/cgroup/memory.max", "9000\n"),
        ];
        assert_eq!(available_with(&files), 3800);
    }

    #[test]
    fn a_container_with_the_first_version_shows_only_its_own_group() {
        let files = [
            MEMINFO,
            ("proc/self/cgroup", "5:cpu:/other\n4:blkio,memory:/containers/a\n0::/\n"),
            ("sys/fs/cgroup/memory/memory.limit_in_bytes", "5000\n"),
            ("sys/fs/cgroup/memory/memory.stat", "total_rss 1000\n"),
        ];
        assert_eq!(available_with(&files), 4000);
    }
}

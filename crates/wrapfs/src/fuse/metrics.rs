//! Names the kinds of request, counts them, and times them from their arrival in the daemon until they are answered.
//!
//! One that is handed to another thread, to wait for a lock or a flush, is timed only until then.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

macro_rules! opcodes {
    ($($opcode:ident $name:literal)*) => {
        #[derive(Clone, Copy)]
        pub(super) enum Opcode { $($opcode),* }

        /// By the opcode's number. `cryptfs status` shows these.
        pub(super) const OPCODE_NAMES: &[&str] = &[$($name),*];
    };
}

opcodes! {
    Lookup "lookup" Forget "forget" Getattr "getattr" Setattr "setattr" Readlink "readlink" Mknod "mknod"
    Mkdir "mkdir" Symlink "symlink" Link "link" Create "create" Unlink "unlink" Rmdir "rmdir" Rename "rename"
    Open "open" Read "read" Write "write" Flush "flush" Lock "lock" Release "release" Fsync "fsync"
    Fallocate "fallocate" Lseek "lseek" Opendir "opendir" Readdir "readdir" Releasedir "releasedir"
    Fsyncdir "fsyncdir" Statfs "statfs" Setxattr "setxattr" Getxattr "getxattr" Listxattr "listxattr"
    Removexattr "removexattr" Syncfs "syncfs"
}

impl Opcode {
    /// Whether such a request can leave the lower file system with something to write out.
    pub(super) fn is_change(self) -> bool {
        use Opcode::*;
        let changes_entries =
            matches!(self, Mknod | Mkdir | Symlink | Link | Create | Unlink | Rmdir | Rename);
        changes_entries || matches!(self, Setattr | Write | Fallocate | Setxattr | Removexattr)
    }
}

/// Each doubling of the time has this many buckets, so a quantile is right to within a sixteenth.
const STEPS: u64 = 8;
/// Enough for 73 minutes. Longer times share the last.
const BUCKETS: usize = 40 * STEPS as usize;

/// The requests of one kind since the mount.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct OpStats {
    pub kind: &'static str,
    pub count: u64,
    pub total: Duration,
    pub median: Duration,
    pub p99: Duration,
    pub max: Duration,
}

pub(super) struct Metrics(Box<[Histogram]>);

/// A histogram of times in nanoseconds.
struct Histogram {
    total: AtomicU64,
    max: AtomicU64,
    buckets: [AtomicU64; BUCKETS],
}

impl Default for Metrics {
    fn default() -> Self {
        let none =
            |_| Histogram { total: 0.into(), max: 0.into(), buckets: [const { AtomicU64::new(0) }; BUCKETS] };
        Self(OPCODE_NAMES.iter().map(none).collect())
    }
}

impl Metrics {
    /// Leaves out the kinds that have not come.
    pub(super) fn stats(&self) -> Vec<OpStats> {
        OPCODE_NAMES.iter().zip(&self.0).filter_map(|(kind, times)| times.stats(kind)).collect()
    }

    /// `time` is in nanoseconds.
    pub(super) fn record(&self, opcode: Opcode, time: u64) {
        let times = &self.0[opcode as usize];
        times.total.fetch_add(time, Relaxed);
        if time > times.max.load(Relaxed) {
            times.max.fetch_max(time, Relaxed);
        }
        times.buckets[bucket_of(time).min(BUCKETS - 1)].fetch_add(1, Relaxed);
    }
}

impl Histogram {
    fn stats(&self, kind: &'static str) -> Option<OpStats> {
        let buckets = self.buckets.each_ref().map(|count| count.load(Relaxed));
        let (count, max) = (buckets.iter().sum::<u64>(), self.max.load(Relaxed));
        let quantile = |percent: u64| {
            let mut seen = 0;
            let bucket = buckets.iter().position(|here| {
                seen += here;
                seen * 100 >= count * percent
            });
            Duration::from_nanos(bucket.map_or(max, |bucket| middle_of(bucket).min(max)))
        };
        (count > 0).then(|| OpStats {
            kind,
            count,
            total: Duration::from_nanos(self.total.load(Relaxed)),
            median: quantile(50),
            p99: quantile(99),
            max: Duration::from_nanos(max),
        })
    }
}

fn bucket_of(time: u64) -> usize {
    let shift = (time | STEPS).ilog2() - STEPS.ilog2();
    (u64::from(shift) * STEPS + (time >> shift)) as usize
}

fn middle_of(bucket: usize) -> u64 {
    let shift = (bucket as u64 / STEPS).saturating_sub(1);
    ((bucket as u64 - shift * STEPS) << shift) + (1 << shift) / 2
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bucket_stands_for_its_times_to_within_a_sixteenth() {
        for time in (0..5000).chain((12..42).flat_map(|bits| [(1 << bits) - 1, 1 << bits, 3 << (bits - 1)])) {
            assert!(bucket_of(time) < BUCKETS);
            assert!(middle_of(bucket_of(time)).abs_diff(time) <= time / 16, "{time}");
        }
    }

    #[test]
    fn the_stats_tell_the_usual_from_the_slow() {
        let metrics = Metrics::default();
        (0..980).for_each(|_| metrics.record(Opcode::Fsync, 10));
        (0..19).for_each(|_| metrics.record(Opcode::Fsync, 17 << 10));
        metrics.record(Opcode::Fsync, 1 << 50);
        let [total, median, p99, max] =
            [9800 + 19 * (17 << 10) + (1 << 50), 10, 17 << 10, 1 << 50].map(Duration::from_nanos);
        assert_eq!(metrics.stats(), [OpStats { kind: "fsync", count: 1000, total, median, p99, max }]);
    }
}

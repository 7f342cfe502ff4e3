//! Counts that `scripts/soak` raises.

/// `short` in the suite, and `full` under `scripts/soak`, which sets `CRYPTFS_SOAK`.
pub fn short_or_full<T>(short: T, full: T) -> T {
    if std::env::var_os("CRYPTFS_SOAK").is_some() { full } else { short }
}

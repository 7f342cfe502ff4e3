//! The table of `cryptfs status --requests`.

use std::cmp::Reverse;

use crate::control::RequestStats;
use crate::output::escape;

/// The kinds that took most time come first.
pub fn table(requests: &[RequestStats]) -> String {
    if requests.is_empty() {
        return "  No requests yet.\n".into();
    }
    let mut requests = requests.to_vec();
    requests.sort_by_key(|kind| Reverse(kind.total_ns));
    let heading = ["request", "count", "total", "median", "99%", "longest"].map(String::from);
    let rows =
        requests.into_iter().map(|RequestStats { kind, count, total_ns, median_ns, p99_ns, max_ns }| {
            [kind, count.to_string(), time(total_ns), time(median_ns), time(p99_ns), time(max_ns)]
        });
    let line = |[kind, count, total, median, p99, max]: [String; 6]| {
        format!("  {:12}{count:>11}{total:>10}{median:>10}{p99:>10}{max:>10}\n", escape(kind))
    };
    [heading].into_iter().chain(rows).map(line).collect()
}

fn time(nanoseconds: u64) -> String {
    let (value, unit) = match nanoseconds as f64 {
        time @ ..999.5e3 => (time / 1e3, "us"),
        time @ ..999.5e6 => (time / 1e6, "ms"),
        time => (time / 1e9, "s"),
    };
    format!("{value:.*} {unit}", usize::from(value < 99.95))
}

#[cfg(test)]
mod tests {
    #[test]
    fn times_take_the_unit_that_suits() {
        let shown = [400, 12_340, 999_400, 999_600, 2_500_000_000, 7_200_000_000_000].map(super::time);
        assert_eq!(shown, ["0.4 us", "12.3 us", "999 us", "1.0 ms", "2.5 s", "7200 s"]);
    }
}

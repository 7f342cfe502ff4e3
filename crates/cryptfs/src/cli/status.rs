//! Prints the result of `cryptfs status`, as text or as JSON. Every field of the JSON is a lasting promise.

use std::cmp::Reverse;
use std::fmt::Write as _;
use std::time::{Duration, SystemTime};

use serde_json::{Value, json};

use crate::actions::status::ViewStatus;
use crate::checks::clear_files::cut_short_note;
use crate::control::{AccessInfo, DaemonStatus, Party, RequestStats};
use crate::diagnostic::{Result, unless_reader_left};
use crate::os::{self, group_name, user_name};
use crate::output::json::{ascii_json, set_name};
use crate::output::{self, escape};
use crate::volume_list::{KnownVolumes, ListedVolume};

pub(super) fn print(views: &[ViewStatus], with_requests: bool, as_json: bool) -> Result<()> {
    let text = if as_json {
        ascii_json(&json!({ "mounts": Vec::from_iter(views.iter().map(|view| json(view, with_requests))) }))
    } else if views.is_empty() {
        "No Cryptfs view is mounted.\n".into()
    } else {
        let known = KnownVolumes::read().unwrap_or_default();
        Vec::from_iter(views.iter().map(|view| text(view, &known, with_requests))).join("\n")
    };
    output::print(&text).or_else(unless_reader_left)
}

fn text(view: &ViewStatus, known: &KnownVolumes, with_requests: bool) -> String {
    let status = view.status.as_ref();
    let volume = [
        ("lower", Some(escape(view.lower()))),
        ("name", status.and_then(|status| status.name.clone())),
        ("locks", status.and_then(timeouts)),
    ];
    let details = [
        ("user", view.entry.owner.map(os::user_name)),
        ("scope", status.map(|status| status.scope.clone())),
        ("options", Some(view.options().join(","))),
        ("shared", status.map(|status| if status.shared { "yes" } else { "no" }.into())),
        ("because", view.why_shared().map(Into::into)),
        ("stored", status.and_then(|status| Some(escape(status.ciphertext.as_ref()?)))),
        ("format", status.and_then(|status| status.format.clone())),
        ("kind", view.is_container.then(|| "container".into())),
        ("cipher", status.and_then(|status| status.cipher.clone())),
        ("pid", view.pid.map(|pid| pid.to_string())),
        ("note", view.is_search_cut_short().then(cut_short_note)),
    ];
    let access = access_lines(view).map(|line| ("access", Some(line)));
    let warnings =
        view.warnings().into_iter().flat_map(|it| [("warning", Some(it.message)), ("hint", Some(it.hint))]);
    let is_it = |it: &&ListedVolume| {
        it.view().is_ok_and(|it| it == view.entry.point)
            && it.location().is_ok_and(|it| it.dir() == view.lower())
    };
    let name = known.0.iter().find(is_it).map(|entry| format!(" ({})", escape(entry.name())));
    let mut text = format!("{}{}\n", escape(&view.entry.point), name.unwrap_or_default());
    // People look first for whether it works and what is wrong, and then for who can read it.
    let state = [("state", Some(view.state.to_string()))];
    for (label, value) in state.into_iter().chain(warnings).chain(volume).chain(access).chain(details) {
        if let Some(value) = value {
            let _ = writeln!(text, "  {:9}{}", format!("{label}:"), escape(value));
        }
    }
    if let Some(status) = status.filter(|_| with_requests) {
        text = text + "\n" + &request_table(&status.requests);
    }
    text
}

fn json(view: &ViewStatus, with_requests: bool) -> Value {
    let status = view.status.as_ref();
    let mut item = json!({
        "uid": view.entry.owner,
        "user": view.entry.owner.map(os::user_name),
        "state": view.state.to_string(),
        "pid": view.pid,
        "name": status.and_then(|status| status.name.as_ref()),
        "format": status.map(|status| &status.format),
        "container": status.map(|_| view.is_container),
        "cipher": status.map(|status| &status.cipher),
        "scope": status.map(|status| &status.scope),
        "options": view.options(),
        "shared": status.map(|status| status.shared),
        "shared_because": view.why_shared(),
        "access": access_json(view),
        "idle_seconds": status.and_then(|status| status.idle_seconds),
        "expires": status.and_then(|status| status.seconds_left).map(time_after),
        "ciphertext": null,
        "warnings": Vec::from_iter(view.warnings().into_iter().map(|it| it.message)),
    });
    set_name(&mut item, "view", &view.entry.point);
    set_name(&mut item, "lower", view.lower());
    if let Some(path) = status.and_then(|status| status.ciphertext.as_ref()) {
        set_name(&mut item, "ciphertext", path);
    }
    if view.is_search_cut_short() {
        item["search_cut_short"] = true.into();
    }
    if with_requests {
        item["requests"] = json!(status.map(|status| &status.requests));
    }
    item
}

/// Who has access, in words.
fn access_lines(view: &ViewStatus) -> impl Iterator<Item = String> {
    let listed = view.status.iter().flat_map(|status| &status.access).map(access_line);
    listed.chain(is_open_to_all(view).then(|| "everyone, as far as the modes allow".into()))
}

/// The same as JSON, if the daemon has answered.
fn access_json(view: &ViewStatus) -> Option<Vec<Value>> {
    let everyone = json!({ "kind": "everyone", "id": null, "name": null, "granted": true, "read_only": false, "until": null });
    Some(
        view.status
            .as_ref()?
            .access
            .iter()
            .map(access_item)
            .chain(is_open_to_all(view).then_some(everyone))
            .collect(),
    )
}

fn is_open_to_all(view: &ViewStatus) -> bool {
    view.entry.has("allow_other") && view.status.as_ref().is_some_and(|it| !it.checks_callers && !it.locked)
}

/// The date and time in UTC, `seconds` from now.
fn time_after(seconds: u64) -> String {
    humantime::format_rfc3339_seconds(SystemTime::now() + Duration::from_secs(seconds)).to_string()
}

fn span(seconds: u64) -> humantime::FormattedDuration {
    humantime::format_duration(Duration::from_secs(seconds))
}

fn moment(seconds: u64) -> String {
    format!("{} (in {})", time_after(seconds), span(seconds))
}

/// When the view locks by the clock, if it does.
fn timeouts(status: &DaemonStatus) -> Option<String> {
    let idle = status.idle_seconds.map(|seconds| format!("after {} without use", span(seconds)));
    let expire = status.seconds_left.map(|seconds| format!("at {}", moment(seconds)));
    Some(Vec::from_iter(idle.into_iter().chain(expire)).join(", or ")).filter(|text| !text.is_empty())
}

fn access_line(access: &AccessInfo) -> String {
    let (kind, id, name) = identify(access);
    let is_session = matches!(access.party, Party::Session(_));
    let who = if is_session { format!("{kind} {id} of {name}") } else { format!("{kind} {name}") };
    let how = match (access.granted, access.read_only) {
        (false, _) => "has the key",
        (true, true) => "is granted read-only",
        (true, false) => "is granted read-write",
    };
    match access.seconds_left {
        Some(seconds) => format!("{who} {how} until {}", moment(seconds)),
        None if is_session => format!("{who} {how} until it ends"),
        None if access.granted => format!("{who} {how} until revoked"),
        None => format!("{who} {how}"),
    }
}

fn access_item(access: &AccessInfo) -> Value {
    let (kind, id, name) = identify(access);
    let until = access.seconds_left.map(time_after);
    json!({ "kind": kind, "id": id, "name": name, "granted": access.granted, "read_only": access.read_only, "until": until })
}

/// The party's kind, ID and name. A session has its user's name.
fn identify(access: &AccessInfo) -> (&'static str, i64, String) {
    match access.party {
        Party::User(uid) => ("user", uid.into(), user_name(uid)),
        Party::Group(gid) => ("group", gid.into(), group_name(gid)),
        Party::Session(pid) => ("session", pid.into(), access.uid.map(user_name).unwrap_or_default()),
    }
}

/// The table of `--requests`. The kinds that took most time come first.
fn request_table(requests: &[RequestStats]) -> String {
    if requests.is_empty() {
        return "  No requests yet.\n".into();
    }
    let mut requests = requests.to_vec();
    requests.sort_by_key(|kind| Reverse(kind.total_ns));
    let heading = ["request", "count", "total", "median", "99%", "longest"].map(String::from);
    let rows =
        requests.into_iter().map(|RequestStats { kind, count, total_ns, median_ns, p99_ns, max_ns }| {
            [kind, count.to_string(), latency(total_ns), latency(median_ns), latency(p99_ns), latency(max_ns)]
        });
    let line = |[kind, count, total, median, p99, max]: [String; 6]| {
        format!("  {:12}{count:>11}{total:>10}{median:>10}{p99:>10}{max:>10}\n", escape(kind))
    };
    [heading].into_iter().chain(rows).map(line).collect()
}

fn latency(nanoseconds: u64) -> String {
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
        let shown = [400, 12_340, 999_400, 999_600, 2_500_000_000, 7_200_000_000_000].map(super::latency);
        assert_eq!(shown, ["0.4 us", "12.3 us", "999 us", "1.0 ms", "2.5 s", "7200 s"]);
    }
}

//! The lines of `cryptfs status` that say who has access to a view, and until when.

use std::time::{Duration, SystemTime};

use serde_json::{Value, json};

use crate::actions::status::ViewStatus;
use crate::control::{AccessInfo, DaemonStatus, Party};
use crate::os::{group_name, user_name};

/// Who has access, in words.
pub fn lines(view: &ViewStatus) -> impl Iterator<Item = String> {
    let listed = view.status.iter().flat_map(|status| &status.access).map(line);
    listed.chain(is_open_to_all(view).then(|| "everyone, as far as the modes allow".into()))
}

/// The same as JSON, if the daemon has answered.
pub fn json(view: &ViewStatus) -> Option<Vec<Value>> {
    let everyone = json!({ "kind": "everyone", "id": null, "name": null, "granted": true, "read_only": false, "until": null });
    Some(
        view.status
            .as_ref()?
            .access
            .iter()
            .map(item)
            .chain(is_open_to_all(view).then_some(everyone))
            .collect(),
    )
}

fn is_open_to_all(view: &ViewStatus) -> bool {
    view.entry.has("allow_other") && view.status.as_ref().is_some_and(|it| !it.checks_callers && !it.locked)
}

/// The date and time in UTC, `seconds` from now.
pub fn time_after(seconds: u64) -> String {
    humantime::format_rfc3339_seconds(SystemTime::now() + Duration::from_secs(seconds)).to_string()
}

fn span(seconds: u64) -> humantime::FormattedDuration {
    humantime::format_duration(Duration::from_secs(seconds))
}

fn moment(seconds: u64) -> String {
    format!("{} (in {})", time_after(seconds), span(seconds))
}

/// When the view locks by the clock, if it does.
pub fn timeouts(status: &DaemonStatus) -> Option<String> {
    let idle = status.idle_seconds.map(|seconds| format!("after {} without use", span(seconds)));
    let expire = status.seconds_left.map(|seconds| format!("at {}", moment(seconds)));
    Some(Vec::from_iter(idle.into_iter().chain(expire)).join(", or ")).filter(|text| !text.is_empty())
}

fn line(access: &AccessInfo) -> String {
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

fn item(access: &AccessInfo) -> Value {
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

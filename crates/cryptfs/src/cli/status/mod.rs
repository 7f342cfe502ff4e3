//! Prints the result of `cryptfs status`, as text or as JSON. Every field of the JSON is a lasting promise.

mod access;
mod requests;

use std::fmt::Write as _;

use serde_json::{Value, json};

use crate::actions::status::{ViewState, ViewStatus};
use crate::checks::clear_files::cut_short_note;
use crate::diagnostic::{Result, unless_reader_left};
use crate::os;
use crate::output::json::{ascii_json, set_name};
use crate::output::{self, escape};

pub(super) fn print(views: &[ViewStatus], with_requests: bool, as_json: bool) -> Result<()> {
    let text = if as_json {
        ascii_json(&json!({ "mounts": Vec::from_iter(views.iter().map(|view| json(view, with_requests))) }))
    } else if views.is_empty() {
        "No Cryptfs view is mounted.\n".into()
    } else {
        Vec::from_iter(views.iter().map(|view| text(view, with_requests))).join("\n")
    };
    output::print(&text).or_else(unless_reader_left)
}

fn state_name(state: ViewState) -> &'static str {
    match state {
        ViewState::Mounted => "mounted",
        ViewState::Locked => "locked",
        ViewState::Dead => "dead",
        ViewState::Unreachable => "unreachable",
    }
}

fn text(view: &ViewStatus, with_requests: bool) -> String {
    let status = view.status.as_ref();
    let rows = [
        ("lower", Some(escape(view.lower()))),
        ("name", status.and_then(|status| status.name.clone())),
        ("user", view.entry.owner.map(os::user_name)),
        ("state", Some(state_name(view.state).into())),
        ("pid", view.pid.map(|pid| pid.to_string())),
        ("format", status.and_then(|status| status.format.clone())),
        ("cipher", status.and_then(|status| status.cipher.clone())),
        ("scope", status.map(|status| status.scope.clone())),
        ("options", Some(view.options().join(","))),
        ("shared", status.map(|status| if status.shared { "yes" } else { "no" }.into())),
        ("because", view.why_shared().map(Into::into)),
        ("stored", status.and_then(|status| Some(escape(status.ciphertext.as_ref()?)))),
        ("locks", status.and_then(access::timeouts)),
        ("note", view.is_search_cut_short().then(cut_short_note)),
    ];
    let access = access::lines(view).map(|line| ("access", Some(line)));
    let warnings =
        view.warnings().into_iter().flat_map(|it| [("warning", Some(it.message)), ("hint", Some(it.hint))]);
    let mut text = escape(&view.entry.point) + "\n";
    for (label, value) in rows.into_iter().chain(access).chain(warnings) {
        if let Some(value) = value {
            let _ = writeln!(text, "  {:9}{}", format!("{label}:"), escape(value));
        }
    }
    if let Some(status) = status.filter(|_| with_requests) {
        text = text + "\n" + &requests::table(&status.requests);
    }
    text
}

fn json(view: &ViewStatus, with_requests: bool) -> Value {
    let status = view.status.as_ref();
    let mut item = json!({
        "uid": view.entry.owner,
        "user": view.entry.owner.map(os::user_name),
        "state": state_name(view.state),
        "pid": view.pid,
        "name": status.and_then(|status| status.name.as_ref()),
        "format": status.map(|status| &status.format),
        "cipher": status.map(|status| &status.cipher),
        "scope": status.map(|status| &status.scope),
        "options": view.options(),
        "shared": status.map(|status| status.shared),
        "shared_because": view.why_shared(),
        "access": access::json(view),
        "idle_seconds": status.and_then(|status| status.idle_seconds),
        "expires": status.and_then(|status| status.seconds_left).map(access::time_after),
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

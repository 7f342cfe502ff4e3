//! `cryptfs status`.

mod access;
mod requests;

use std::fmt::Write as _;
use std::path::Path;

use cryptfs_volume::{Location, Strays};
use serde_json::{Value, json};

use self::access::Line;
use crate::advice;
use crate::checks::clear_files::{ClearFiles, search_mounted};
use crate::control::Status;
use crate::control::client::{Connection, Daemon};
use crate::control::reach::Found;
use crate::error::{Result, unless_reader_left};
use crate::output::{self, escape};
use crate::system::mounts::{self, MountEntry};
use crate::system::{self, paths};
use crate::warning::Warning;
use crate::words::strays;

/// Prints every view, or only the one at `view`.
pub fn run(view: Option<&Path>, with_requests: bool, json: bool) -> Result<()> {
    let entries = match view.map(paths::resolve).transpose()? {
        Some(point) => vec![mounts::named_view(point)?],
        None => mounts::views()?,
    };
    let views: Vec<View> = entries.into_iter().map(View::ask).collect();
    let text = if json {
        output::ascii_json(
            &json!({ "mounts": views.iter().map(|view| view.json(with_requests)).collect::<Vec<_>>() }),
        )
    } else if views.is_empty() {
        "No Cryptfs view is mounted.\n".into()
    } else {
        views.iter().map(|view| view.text(with_requests)).collect::<Vec<_>>().join("\n")
    };
    output::print(&text).or_else(unless_reader_left)
}

#[derive(Clone, Copy)]
enum State {
    Mounted,
    Locked,
    Dead,
    Unreachable,
}

impl State {
    fn name(self) -> &'static str {
        match self {
            Self::Mounted => "mounted",
            Self::Locked => "locked",
            Self::Dead => "dead",
            Self::Unreachable => "unreachable",
        }
    }
}

/// What the kernel and the daemon say about one view.
struct View {
    entry: MountEntry,
    state: State,
    pid: Option<i32>,
    status: Option<Status>,
    /// What a search of the lower folder has found, with the volume for the hints.
    strays: Option<(Strays, Location)>,
    clear_files: ClearFiles,
}

impl View {
    fn ask(entry: MountEntry) -> Self {
        let may_ask = system::is_root() || entry.owner == Some(system::own_user());
        let (state, pid, status) = match Daemon::of(&entry) {
            Daemon::Dead => (State::Dead, None, None),
            Daemon::Unreachable => (State::Unreachable, None, None),
            Daemon::Listening(daemon) if !may_ask => (State::Mounted, daemon.pid(), None),
            Daemon::Listening(daemon) => match (daemon.pid(), daemon.status()) {
                (pid, Ok(status)) => {
                    (if status.locked { State::Locked } else { State::Mounted }, pid, Some(status))
                }
                (pid, Err(_)) => (State::Unreachable, pid, None),
            },
        };
        let found =
            status.as_ref().and_then(|_| Found::at(Connection::to_device(entry.device, entry.owner?)?));
        let strays = found.and_then(|found| Some((search_mounted(&found)?, found.volume.location())));
        let clear_files =
            strays.as_ref().map(|(strays, _)| ClearFiles::of(&strays.unencrypted)).unwrap_or_default();
        Self { entry, state, pid, status, strays, clear_files }
    }

    fn lower(&self) -> &Path {
        self.status.as_ref().map_or(&self.entry.source, |status| Path::new(&status.lower))
    }

    fn user(&self) -> Option<String> {
        self.entry.owner.map(system::user_name)
    }

    /// The kernel's are taken from it, which is right after a remount too.
    fn options(&self) -> Vec<&'static str> {
        let mut options = vec![if self.entry.has("ro") { "ro" } else { "rw" }];
        let has_gate = self.status.as_ref().is_some_and(|status| status.has_gate);
        options.extend(self.entry.has("allow_other").then_some(if has_gate {
            "allow_granted"
        } else {
            "allow_other"
        }));
        options
            .extend(["nosuid", "nodev", "noexec", "noatime"].into_iter().filter(|word| self.entry.has(word)));
        options.extend(self.status.as_ref().is_some_and(|status| status.strict).then_some("strict"));
        options
    }

    fn access(&self) -> Option<Vec<Line<'_>>> {
        let status = self.status.as_ref()?;
        let is_open = self.entry.has("allow_other") && !status.has_gate && !status.locked;
        Some(status.access.iter().map(Line::Listed).chain(is_open.then_some(Line::Everyone)).collect())
    }

    /// Each with its hint.
    fn warnings(&self) -> Vec<(String, String)> {
        let common = self.common_warnings().into_iter();
        let common = common.map(|warning| (warning.to_string(), advice::for_warning(&warning).into()));
        let retired = self.strays.as_ref().filter(|(strays, _)| !strays.retired.is_empty());
        let retired = retired.map(|(Strays { retired, .. }, location)| {
            let names = output::some_of(&Vec::from_iter(retired.iter().map(escape)), retired.len());
            (strays::retired(self.lower(), &format!("stored as {names}")), strays::how_to_import(location))
        });
        common.chain(retired).collect()
    }

    fn is_search_cut_short(&self) -> bool {
        self.strays.as_ref().is_some_and(|(strays, _)| strays.is_cut_short)
    }

    fn common_warnings(&self) -> Vec<Warning<'_>> {
        let Some(status) = &self.status else {
            return match self.state {
                State::Dead => vec![Warning::DeadView],
                State::Unreachable => vec![Warning::DaemonUnreachable],
                State::Mounted | State::Locked => Vec::new(),
            };
        };
        let folders = status.unwatched_folders;
        let all = [
            status.lower_deleted.then_some(Warning::LowerDeleted(self.lower())),
            (status.lower_replaced && !status.lower_deleted).then_some(Warning::LowerReplaced {
                dir: self.lower(),
                moved_to: status.lower_moved_to.as_ref().map(Path::new),
            }),
            status.superseded.then_some(Warning::Superseded),
            status.header_replaced.then_some(Warning::HeaderReplaced(self.lower())),
            status.lost.as_deref().map(Warning::WritesLost),
            self.clear_files.warning(self.lower()),
            status.key_may_swap.then_some(Warning::KeyMaySwap),
            status
                .why_unwatched
                .as_deref()
                .filter(|_| folders > 0)
                .map(|why| Warning::Unwatched { folders, why }),
        ];
        all.into_iter().flatten().collect()
    }

    fn why_shared(&self) -> Option<&str> {
        self.status.as_ref().filter(|status| status.shared)?.why_unwatched.as_deref()
    }

    fn text(&self, with_requests: bool) -> String {
        let status = self.status.as_ref();
        let rows = [
            ("lower", Some(escape(self.lower()))),
            ("name", status.and_then(|status| status.name.clone())),
            ("user", self.user()),
            ("state", Some(self.state.name().into())),
            ("pid", self.pid.map(|pid| pid.to_string())),
            ("format", status.and_then(|status| status.format.clone())),
            ("cipher", status.and_then(|status| status.cipher.clone())),
            ("scope", status.map(|status| status.scope.clone())),
            ("options", Some(self.options().join(","))),
            ("shared", status.map(|status| if status.shared { "yes" } else { "no" }.into())),
            ("because", self.why_shared().map(Into::into)),
            ("stored", status.and_then(|status| Some(escape(status.ciphertext.as_ref()?)))),
            ("locks", status.and_then(access::timeouts)),
            ("note", self.is_search_cut_short().then(strays::cut_short)),
        ];
        let access = self.access().into_iter().flatten().map(|line| ("access", Some(line.text())));
        let warnings = self
            .warnings()
            .into_iter()
            .flat_map(|(line, hint)| [("warning", Some(line)), ("hint", Some(hint))]);
        let mut text = escape(&self.entry.point) + "\n";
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

    fn json(&self, with_requests: bool) -> Value {
        let status = self.status.as_ref();
        let mut item = json!({
            "uid": self.entry.owner,
            "user": self.user(),
            "state": self.state.name(),
            "pid": self.pid,
            "name": status.and_then(|status| status.name.as_ref()),
            "format": status.map(|status| &status.format),
            "cipher": status.map(|status| &status.cipher),
            "scope": status.map(|status| &status.scope),
            "options": self.options(),
            "shared": status.map(|status| status.shared),
            "shared_because": self.why_shared(),
            "access": self.access().map(|lines| Vec::from_iter(lines.iter().map(Line::json))),
            "idle_seconds": status.and_then(|status| status.idle_seconds),
            "expires": status.and_then(|status| status.seconds_left).map(access::time_after),
            "ciphertext": null,
            "warnings": Vec::from_iter(self.warnings().into_iter().map(|(line, _)| line)),
        });
        output::set_name(&mut item, "view", &self.entry.point);
        output::set_name(&mut item, "lower", self.lower());
        if let Some(path) = status.and_then(|status| status.ciphertext.as_ref()) {
            output::set_name(&mut item, "ciphertext", path);
        }
        if self.is_search_cut_short() {
            item["search_cut_short"] = true.into();
        }
        if with_requests {
            item["requests"] = json!(status.map(|status| &status.requests));
        }
        item
    }
}

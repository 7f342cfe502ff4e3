//! Who can do what in each state. The result is the table in the threat model.

use super::terminal::Terminal;
use super::{owner_with_view, warm};

const THREAT_MODEL: &str = include_str!("../../../../../docs/threat-model.md");

/// The last three use the socket. `lock` comes last, since it changes the state.
const ACTS: [(&str, &str); 8] = [
    ("List", "ls view"),
    ("Stat", "stat -c %s view/note || readlink view/link"),
    ("Read", "cat view/note"),
    ("Write", "sh -c 'echo >> view/note' || touch view/folder/new"),
    ("Map", "view/program"),
    ("Status", "cryptfs status view | grep scope:"),
    ("Grant", "cryptfs grant view --group 4242"),
    ("Lock", "cryptfs lock view"),
];

#[derive(Clone, Copy, PartialEq)]
enum Who {
    Owner,
    OtherSession,
    RootAsOwner,
    Writer,
    Reader,
    Revoked,
    Stranger,
    Root,
}

use Who::*;
use test_support::{Shell, User, as_root};

const UNGRANTED: &[Who] = &[Owner, OtherSession, RootAsOwner, Stranger, Root];
const ALL: &[Who] = &[Owner, OtherSession, RootAsOwner, Writer, Reader, Revoked, Stranger, Root];

impl Who {
    fn name(self) -> &'static str {
        match self {
            Owner => "owner",
            OtherSession => "owner in another session",
            RootAsOwner => "root after `su`",
            Writer => "granted user",
            Reader => "granted read-only",
            Revoked => "revoked user",
            Stranger => "stranger",
            Root => "root",
        }
    }

    /// `None` for the owner's own terminal.
    fn arrive(self, root: &Shell, owner: &mut Terminal) -> Option<Terminal> {
        let mut terminal = match self {
            Owner => return None,
            OtherSession => Terminal::of(root, &User::nobody()),
            RootAsOwner | Root => Terminal::of(root, &User::current()),
            Writer | Reader | Revoked | Stranger => Terminal::of(root, &User::www_data()),
        };
        if matches!(self, Writer | Reader | Revoked) {
            let flag = if self == Reader { "--read-only" } else { "" };
            owner.ok(&format!("cryptfs grant view --user www-data {flag}"));
            warm(&mut terminal);
        }
        if self == Revoked {
            owner.ok("cryptfs revoke view --user www-data");
        }
        Some(terminal)
    }
}

/// Each caller gets a fresh mount, which the owner has just read through.
fn cells(root: &Shell, flags: &str, locked: bool, who: Who) -> String {
    let mut owner = owner_with_view(root, flags);
    let mut other = who.arrive(root, &mut owner);
    if locked {
        owner.ok("cryptfs lock view");
    }
    let cells = ACTS.map(|(_, line)| {
        if !locked {
            warm(&mut owner);
        }
        let User { uid, gid, .. } = User::nobody();
        let su = format!("ACT=$(cat <<'END'\n{line}\nEND\n) setpriv --reuid {uid} --regid {gid} --clear-groups sh -c 'eval \"$ACT\"'");
        let terminal = other.as_mut().unwrap_or(&mut owner);
        if terminal.can(if who == RootAsOwner { &su } else { line }) { "yes" } else { "–" }
    });
    owner.ok("cryptfs unmount view && rm -r lower");
    cells.join(" | ")
}

/// Callers with the same results share a row.
fn assert_documented(state: &str, flags: &str, callers: &[Who]) {
    as_root(|root| {
        let mut rows: Vec<(Vec<&str>, String)> = Vec::new();
        for &who in callers {
            let cells = cells(root, flags, state.starts_with("Locked"), who);
            match rows.iter_mut().find(|row| row.1 == cells) {
                Some(row) => row.0.push(who.name()),
                None => rows.push((vec![who.name()], cells)),
            }
        }
        let row =
            |(names, cells): &(Vec<&str>, String)| format!("| {state} | {} | {cells} |", names.join("; "));
        let measured = Vec::from_iter(rows.iter().map(row));
        let documented = THREAT_MODEL.lines().filter(|line| line.starts_with(&format!("| {state} |")));
        assert!(documented.eq(&measured), "the threat model must have:\n{}", measured.join("\n"));
        assert!(THREAT_MODEL.contains(&ACTS.map(|act| act.0).join(" | ")));
    });
}

#[test]
fn user_scope() {
    assert_documented("User scope", "", UNGRANTED);
}

#[test]
fn user_scope_open_to_all() {
    assert_documented("User scope, `allow_other`", "-o allow_other", UNGRANTED);
}

#[test]
fn user_scope_with_grants() {
    assert_documented("User scope, `allow_granted`", "-o allow_granted", ALL);
}

#[test]
fn session_scope() {
    assert_documented("Session scope", "--scope session", UNGRANTED);
}

#[test]
fn session_scope_with_grants() {
    assert_documented("Session scope, `allow_granted`", "--scope session -o allow_granted", ALL);
}

#[test]
fn locked() {
    assert_documented("Locked, `allow_granted`", "-o allow_granted", ALL);
}

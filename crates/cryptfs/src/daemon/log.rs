//! The daemon's log. A slow reader loses lines and never holds up a request.
//!
//! The last change of state must be true. So none is taken for a repeat, and each pushes an older line out of a full
//! backlog. Every note counts as one, and so does a warning or error that is named [`STATE_CHANGE`].

use std::cell::Cell;
use std::collections::{HashMap, VecDeque};
use std::fmt::{self, Write as _};
use std::io::{self, Write as _};
use std::os::unix::net::UnixDatagram;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use tracing::field::{Field, Visit};
use tracing::level_filters::LevelFilter;
use tracing::{Event, Level, Metadata, Subscriber, span};
use wrapfs::internal::STATE_CHANGE;

use crate::PROGRAM;
use crate::output::{Console, escape};

/// How many lines may wait for the reader.
const BACKLOG: usize = 256;
/// The kernel and programs try a damaged page again and again. A line is not repeated for this long.
const QUIET_TIME: Duration = Duration::from_secs(600);
/// How many different lines that holds for.
const REMEMBERED: usize = 4096;

thread_local! {
    /// The stored inode that this thread's request is about.
    static INODE: Cell<Option<u64>> = const { Cell::new(None) };
}

/// Where lines go.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Destination {
    Syslog,
    StandardError,
}

struct Line {
    level: Level,
    text: String,
    is_state_change: bool,
}

/// The lines that have not got out yet.
#[derive(Default)]
struct Backlog {
    /// The first stays here while it is being written.
    lines: Mutex<VecDeque<Line>>,
    changed: Condvar,
}

impl Backlog {
    /// Returns whether it was taken.
    fn push(&self, line: Line) -> bool {
        let mut lines = self.lines.lock();
        if lines.len() > BACKLOG {
            if !line.is_state_change {
                return false;
            }
            let least_needed = (1..lines.len()).rfind(|&at| !lines[at].is_state_change);
            lines.remove(least_needed.unwrap_or(1));
        }
        lines.push_back(line);
        self.changed.notify_all();
        true
    }

    fn write_out(&self, mut write: impl FnMut(Level, &str)) -> ! {
        loop {
            let mut lines = self.lines.lock();
            self.changed.wait_while(&mut lines, |lines| lines.is_empty());
            let (level, text) = (lines[0].level, std::mem::take(&mut lines[0].text));
            drop(lines);
            write(level, &text);
            self.lines.lock().pop_front();
            self.changed.notify_all();
        }
    }
}

/// The log of this process. Dropping it gives the last lines a moment to get out.
pub struct Log(Arc<Backlog>);

impl Log {
    /// Sends this process's `tracing` events to `destination`.
    pub fn start(destination: Destination, console: Console) -> io::Result<Self> {
        let backlog = Arc::<Backlog>::default();
        // Made now, so that no line depends on a free descriptor.
        let syslog = (destination == Destination::Syslog).then(UnixDatagram::unbound).transpose()?;
        let waiting = backlog.clone();
        std::thread::Builder::new().spawn(move || {
            waiting.write_out(|level, text| write_line(syslog.as_ref(), console, level, text))
        })?;
        let _ = tracing::subscriber::set_global_default(Collector {
            backlog: backlog.clone(),
            said: Mutex::default(),
        });
        if destination == Destination::Syslog {
            // A panic's message could quote a clear name, so only its place is kept.
            std::panic::set_hook(Box::new(|panic| {
                tracing::error!("bug at {}", panic.location().map(ToString::to_string).unwrap_or_default());
            }));
        }
        Ok(Self(backlog))
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        let Backlog { lines, changed } = &*self.0;
        changed.wait_while_for(&mut lines.lock(), |lines| !lines.is_empty(), Duration::from_millis(500));
    }
}

/// Without `syslog`, to standard error.
fn write_line(syslog: Option<&UnixDatagram>, console: Console, level: Level, text: &str) {
    const DAEMON_FACILITY: u8 = 3 << 3;
    let (severity, label) = match level {
        Level::ERROR => (3, "error"),
        Level::WARN => (4, "warning"),
        _ => (6, "note"),
    };
    let _ = match syslog {
        None if level == Level::INFO && console.quiet => Ok(()),
        None => io::stderr().write_all(format!("{PROGRAM}: {label}: {text}\n").as_bytes()),
        Some(socket) => {
            let record = format!("<{}>{PROGRAM}[{}]: {text}", DAEMON_FACILITY | severity, std::process::id());
            socket.send_to(record.as_bytes(), "/dev/log").map(drop)
        }
    };
}

/// Turns each event into one line. The only span is a request's, and its ID is the inode's.
struct Collector {
    backlog: Arc<Backlog>,
    said: Mutex<HashMap<String, Instant>>,
}

impl Collector {
    fn say(&self, line: Line) {
        if line.is_state_change {
            self.backlog.push(line);
            return;
        }
        let mut said = self.said.lock();
        if said.get(&line.text).is_some_and(|when| when.elapsed() < QUIET_TIME) {
            return;
        }
        if said.len() == REMEMBERED {
            said.clear();
        }
        let text = line.text.clone();
        if self.backlog.push(line) {
            said.insert(text, Instant::now());
        }
    }
}

struct Inode(u64);

impl Visit for Inode {
    fn record_u64(&mut self, _: &Field, inode: u64) {
        self.0 = inode;
    }

    fn record_debug(&mut self, _: &Field, _: &dyn fmt::Debug) {}
}

impl Subscriber for Collector {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        (metadata.is_event() || metadata.name() == "request") && *metadata.level() <= Level::INFO
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(LevelFilter::INFO)
    }

    fn event(&self, event: &Event<'_>) {
        let mut line = String::new();
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            let _ = match field.name() {
                "message" => write!(line, " {value:?}"),
                name => write!(line, " {name}={value:?}"),
            };
        });
        if let Some(inode) = INODE.get().filter(|_| event.metadata().fields().field("inode").is_none()) {
            let _ = write!(line, " inode={inode}");
        }
        let level = *event.metadata().level();
        let is_state_change = level == Level::INFO || event.metadata().name() == STATE_CHANGE;
        self.say(Line { level, text: escape(line.trim_start()), is_state_change });
    }

    fn new_span(&self, span: &span::Attributes<'_>) -> span::Id {
        let mut inode = Inode(0);
        span.record(&mut inode);
        span::Id::from_u64(inode.0.max(1))
    }

    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}

    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}

    fn enter(&self, span: &span::Id) {
        INODE.set(Some(span.into_u64()));
    }

    fn exit(&self, _: &span::Id) {
        INODE.set(None);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The lines that wait after `log`, while nobody reads.
    fn backlog_after(log: impl FnOnce()) -> Vec<String> {
        let backlog = Arc::<Backlog>::default();
        tracing::subscriber::with_default(
            Collector { backlog: backlog.clone(), said: Mutex::default() },
            log,
        );
        backlog.lines.lock().drain(..).map(|line| line.text).collect()
    }

    #[test]
    fn only_changes_of_state_are_repeated() {
        let lines = backlog_after(|| {
            for _ in 0..2 {
                tracing::error!("damaged");
                tracing::error!(name: STATE_CHANGE, "stopped");
                tracing::info!("works");
            }
        });
        assert_eq!(lines, ["damaged", "stopped", "works", "stopped", "works"]);
    }

    #[test]
    fn a_full_backlog_ends_with_the_last_change_of_state() {
        let lines = backlog_after(|| {
            (0..2 * BACKLOG).for_each(|page| tracing::error!(page, "damaged"));
            (0..2 * BACKLOG).for_each(|_| tracing::info!("unlocked"));
            tracing::info!("locked");
            tracing::error!("late");
        });
        assert_eq!(lines.len(), BACKLOG + 1);
        assert_eq!(lines[BACKLOG - 1..], ["unlocked", "locked"]);
    }
}

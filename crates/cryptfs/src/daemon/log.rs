//! The daemon's log: a `tracing` layer that queues one line for each event, and a thread that writes those out.
//!
//! A slow reader loses lines, and never holds up a request. But the last line about the view's state must be true. So
//! such a line is never suppressed as a repeat, and it pushes an older line out of a full backlog. Every note counts as
//! a change of state, and so does a warning or error that is named [`STATE_CHANGE`].

use std::collections::{HashMap, VecDeque};
use std::fmt::{self, Write as _};
use std::io::{self, Write as _};
use std::os::unix::net::UnixDatagram;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use tracing::field::Field;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use wrapfs::internal::{STATE_CHANGE, request_inode};

use crate::PROGRAM;
use crate::output::{Console, escape};

/// How many lines may wait for the reader.
const BACKLOG: usize = 256;
/// The kernel and programs try a damaged page again and again. So a line is not repeated for this long.
const REPEAT_INTERVAL: Duration = Duration::from_secs(600);
/// How many different lines are remembered for that.
const MAX_RECENT_LINES: usize = 4096;
/// How long the last lines get to be written when the daemon exits.
const FLUSH_TIMEOUT: Duration = Duration::from_millis(500);

struct LogLine {
    level: Level,
    text: String,
    is_state_change: bool,
}

#[derive(Default)]
struct LogQueue {
    /// The lines that have not been written yet. The first stays here while it is being written.
    lines: Mutex<VecDeque<LogLine>>,
    changed: Condvar,
    /// When each line was last queued.
    recent: Mutex<HashMap<String, Instant>>,
}

impl LogQueue {
    fn push(&self, line: LogLine) {
        let (mut lines, mut recent) = (self.lines.lock(), self.recent.lock());
        let is_full = lines.len() > BACKLOG;
        if !line.is_state_change {
            if is_full || recent.get(&line.text).is_some_and(|when| when.elapsed() < REPEAT_INTERVAL) {
                return;
            }
            if recent.len() == MAX_RECENT_LINES {
                recent.clear();
            }
            recent.insert(line.text.clone(), Instant::now());
        } else if is_full {
            let least_needed = (1..lines.len()).rfind(|&at| !lines[at].is_state_change);
            lines.remove(least_needed.unwrap_or(1));
        }
        lines.push_back(line);
        self.changed.notify_all();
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
pub struct DaemonLog(Arc<LogQueue>);

impl DaemonLog {
    /// Sends this process's `tracing` events to syslog, or else to standard error.
    pub fn start(to_syslog: bool, console: Console) -> io::Result<Self> {
        let backlog = Arc::<LogQueue>::default();
        // The socket is made now, so that no line depends on a free descriptor.
        let syslog = to_syslog.then(UnixDatagram::unbound).transpose()?;
        let waiting = backlog.clone();
        std::thread::Builder::new().spawn(move || {
            waiting.write_out(|level, text| write_line(syslog.as_ref(), console, level, text))
        })?;
        let _ = tracing::subscriber::set_global_default(subscriber(&backlog));
        if to_syslog {
            // A panic's message could quote a clear name, so only its source location is logged.
            std::panic::set_hook(Box::new(|panic| {
                tracing::error!("bug at {}", panic.location().map(ToString::to_string).unwrap_or_default());
            }));
        }
        Ok(Self(backlog))
    }
}

impl Drop for DaemonLog {
    fn drop(&mut self) {
        let LogQueue { lines, changed, .. } = &*self.0;
        changed.wait_while_for(&mut lines.lock(), |lines| !lines.is_empty(), FLUSH_TIMEOUT);
    }
}

/// Writes to `syslog`, or else to standard error.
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

fn subscriber(queue: &Arc<LogQueue>) -> impl Subscriber + use<> {
    // Spans are off, since the registry would allocate and lock for that of each request.
    let filter = filter_fn(|metadata| metadata.is_event() && *metadata.level() <= Level::INFO);
    tracing_subscriber::registry().with(LogLayer(Arc::clone(queue))).with(filter)
}

/// Turns each event into one line. Within a FUSE request, the line ends with that request's inode.
struct LogLayer(Arc<LogQueue>);

impl<S: Subscriber> Layer<S> for LogLayer {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let (metadata, mut text) = (event.metadata(), String::new());
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            let _ = match field.name() {
                "message" => write!(text, " {value:?}"),
                name => write!(text, " {name}={value:?}"),
            };
        });
        if let Some(inode) = request_inode().filter(|_| metadata.fields().field("inode").is_none()) {
            let _ = write!(text, " inode={inode}");
        }
        let level = *metadata.level();
        let is_state_change = level == Level::INFO || metadata.name() == STATE_CHANGE;
        self.0.push(LogLine { level, text: escape(text.trim_start()), is_state_change });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The lines that wait after `log`, while nobody reads.
    fn backlog_after(log: impl FnOnce()) -> Vec<String> {
        let backlog = Arc::<LogQueue>::default();
        tracing::subscriber::with_default(subscriber(&backlog), log);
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

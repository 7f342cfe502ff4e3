//! The daemon's log. A slow reader loses lines and never holds up a request.

use std::cell::Cell;
use std::collections::HashMap;
use std::fmt::{self, Write as _};
use std::io::{self, Write as _};
use std::os::unix::net::UnixDatagram;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tracing::field::{Field, Visit};
use tracing::level_filters::LevelFilter;
use tracing::{Event, Level, Metadata, Subscriber, span};

use crate::PROGRAM;
use crate::output::{self, escape};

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

enum Item {
    Line(Level, String),
    /// Dropped once the lines before it are written.
    Marker(#[expect(dead_code, reason = "only its drop matters")] SyncSender<()>),
}

/// The log of this process. Dropping it gives the last lines a moment to get out.
pub struct Log(SyncSender<Item>);

impl Log {
    /// Sends this process's `tracing` events to `destination`.
    pub fn start(destination: Destination) -> io::Result<Self> {
        let (queue, items) = mpsc::sync_channel(BACKLOG);
        std::thread::Builder::new().spawn(move || write_out(items, destination))?;
        let _ = tracing::subscriber::set_global_default(Collector {
            queue: queue.clone(),
            said: Mutex::default(),
        });
        if destination == Destination::Syslog {
            // A panic's message could quote a clear name, so only its place is kept.
            std::panic::set_hook(Box::new(|panic| {
                tracing::error!("bug at {}", panic.location().map(ToString::to_string).unwrap_or_default());
            }));
        }
        Ok(Self(queue))
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        let (marker, written) = mpsc::sync_channel(0);
        let _ = self.0.try_send(Item::Marker(marker));
        let _ = written.recv_timeout(Duration::from_millis(500));
    }
}

fn write_out(items: Receiver<Item>, destination: Destination) {
    const DAEMON_FACILITY: u8 = 3 << 3;
    for item in items {
        let Item::Line(level, line) = item else { continue };
        let (severity, label) = match level {
            Level::ERROR => (3, "error"),
            Level::WARN => (4, "warning"),
            _ => (6, "note"),
        };
        let _ = match destination {
            Destination::StandardError if level == Level::INFO && output::is_quiet() => Ok(()),
            Destination::StandardError => {
                io::stderr().write_all(format!("{PROGRAM}: {label}: {line}\n").as_bytes())
            }
            Destination::Syslog => {
                let record =
                    format!("<{}>{PROGRAM}[{}]: {line}", DAEMON_FACILITY | severity, std::process::id());
                UnixDatagram::unbound()
                    .and_then(|socket| socket.send_to(record.as_bytes(), "/dev/log"))
                    .map(drop)
            }
        };
    }
}

/// Turns each event into one line. The only span is a request's, and its ID is the inode's.
struct Collector {
    queue: SyncSender<Item>,
    said: Mutex<HashMap<String, Instant>>,
}

impl Collector {
    fn say(&self, level: Level, line: String) {
        let mut said = self.said.lock();
        if said.get(&line).is_some_and(|when| when.elapsed() < QUIET_TIME) {
            return;
        }
        if said.len() == REMEMBERED {
            said.clear();
        }
        if self.queue.try_send(Item::Line(level, line.clone())).is_ok() {
            said.insert(line, Instant::now());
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
        self.say(*event.metadata().level(), escape(line.trim_start()));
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

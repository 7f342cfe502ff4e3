//! A small second process that frees a view's programs when its daemon dies and cannot go.
//!
//! The kernel fails a view's requests once the last thread of its daemon has gone. But a thread that
//! drops the kernel's caches waits for locks, and no signal ends that wait. If a lock's holder waits
//! for the daemon, both would stay for ever, with the key in memory and the volume claimed.
//!
//! The guard's standard input is the view's `/dev/fuse`, and its standard output is a pidfd of the
//! daemon. It writes a zero to its standard error once it is on guard. It holds no key, and
//! sleeps until the daemon dies.

use std::io::{self, Read};
use std::os::fd::BorrowedFd;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::{process, stdio};

use crate::diagnostic::{Diagnostic, Result};
use crate::os::fuse::Abort;
use crate::os::{is_ready_within, own_program, pidfd, programs, signals};

/// How long the daemon gets to go by itself, at first and after each attempt to free it.
const PAUSE: Duration = Duration::from_millis(50);
/// The kernel refuses a buffer that could not take the largest write that was agreed.
const REQUEST_ROOM: usize = 17 << 20;
/// `FUSE_NOTIFY_RESEND`, of Linux 6.9: queues again what the daemon had read and not answered.
const RESEND: i32 = 7;

/// Starts the guard of the view with this connection and device number, and returns once it is on guard.
pub fn start(connection: BorrowedFd<'_>, device: u64) -> io::Result<()> {
    let mut command = own_program("guard");
    command.arg(device.to_string()).stdin(connection.try_clone_to_owned()?);
    let (mut word, stderr) = io::pipe()?;
    command.stderr(stderr).stdout(pidfd::of_process(process::getpid())?);
    let (report, started) = mpsc::channel();
    // The guard is signalled when the thread that started it ends. This one ends only with the
    // daemon, and is never the one that is stuck.
    thread::Builder::new().name("guard".into()).spawn(move || {
        let guard = command.spawn();
        drop(command);
        match guard {
            Ok(mut guard) => {
                let _ = report.send(Ok(()));
                let _ = guard.wait();
                tracing::warn!("the daemon's guard has ended");
            }
            Err(error) => drop(report.send(Err(error))),
        }
    })?;
    started.recv().map_err(io::Error::other)??;
    let mut first = [1];
    match (word.read_exact(&mut first), first) {
        (Ok(()), [0]) => Ok(()),
        _ => Err(io::Error::other("the daemon's guard did not start")),
    }
}

/// The guard's side. Returns when the daemon has gone.
pub fn run(device: u64) -> Result<()> {
    let (connection, daemon) = (stdio::stdin(), stdio::stdout());
    process::setsid().map_err(Diagnostic::cannot("detach the guard"))?;
    let on_ready = || _ = rustix::io::write(stdio::stderr(), &[0]);
    signals::await_parents_death(daemon, programs::GUARD, on_ready)
        .map_err(Diagnostic::cannot("watch the daemon"))?;
    if is_ready_within(daemon, Some(PAUSE)) {
        return Ok(());
    }
    // In this order, because the number passes to another view only after the connection has ended.
    let abort = Abort::open(device);
    if has_ended(connection) || abort.and_then(Abort::trigger).is_ok() {
        return Ok(());
    }
    thread::spawn(move || refuse_requests(connection));
    while !is_ready_within(daemon, Some(PAUSE)) {
        // Repeated, since a dying thread can still take a request.
        let _ = send(connection, 0, RESEND);
    }
    Ok(())
}

fn has_ended(connection: BorrowedFd<'_>) -> bool {
    poll(&mut [PollFd::new(&connection, PollFlags::empty())], Some(&Timespec::default())) == Ok(1)
}

/// Gives each request the answer that it would get from a connection that has ended.
fn refuse_requests(connection: BorrowedFd<'_>) {
    let mut request = vec![0; REQUEST_ROOM];
    while matches!(rustix::io::read(connection, &mut request[..]), Ok(16..) | Err(Errno::INTR | Errno::NOENT))
    {
        let id = u64::from_ne_bytes(request[8..16].try_into().expect("eight bytes"));
        // Some requests take no answer.
        let _ = send(connection, id, -libc::ENOTCONN);
    }
}

/// Writes a bare `fuse_out_header`: an error for the request `id`, or with 0 a notification.
fn send(connection: BorrowedFd<'_>, id: u64, code: i32) -> rustix::io::Result<usize> {
    rustix::io::write(
        connection,
        &[&16_u32.to_ne_bytes()[..], &code.to_ne_bytes(), &id.to_ne_bytes()].concat(),
    )
}

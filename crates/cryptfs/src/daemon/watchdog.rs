//! The watchdog: a small second process that aborts a view's FUSE connection when its daemon is killed and cannot exit.
//!
//! The kernel fails a view's requests once the last thread of its daemon has gone. But a thread that invalidates the
//! kernel's caches waits for locks, and no signal ends that wait. If a lock's holder waits for the daemon, both would
//! stay for ever, with the key in memory and the volume lock held.
//!
//! The watchdog's standard input is the view's `/dev/fuse`, and its standard output is a pidfd of the daemon. It writes
//! a zero to its standard error once it is ready. It holds no key, and sleeps until the daemon dies. Its hidden command
//! and messages call it the guard.

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use nix::sys::signal::SigSet;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::{process, stdio};

use crate::diagnostic::{Diagnostic, Result};
use crate::os::{await_any, fuse, is_ready_within, own_program, pidfd, programs, signalfd};

/// How long the daemon gets to exit by itself, at first and after each attempt to free it.
const EXIT_TIMEOUT: Duration = Duration::from_millis(50);
/// The kernel refuses a buffer that could not take the largest write that was agreed.
const READ_BUFFER_LEN: usize = 17 << 20;
/// `FUSE_NOTIFY_RESEND`, of Linux 6.9: queues again what the daemon had read and not answered.
const RESEND: i32 = 7;

/// Starts the watchdog of the view with this connection and device number, and returns once it is ready.
pub fn start(connection: BorrowedFd<'_>, device: u64) -> io::Result<()> {
    let mut command = own_program("guard");
    command.arg(device.to_string()).stdin(connection.try_clone_to_owned()?);
    let (mut readiness, stderr) = io::pipe()?;
    command.stderr(stderr).stdout(pidfd::open(process::getpid())?);
    let (sender, started) = mpsc::channel();
    // The parent-death signal comes when the thread that started the child exits. This thread exits only with the
    // daemon, and is never the one that is stuck.
    thread::Builder::new().name("guard".into()).spawn(move || {
        let child = command.spawn();
        drop(command);
        match child {
            Ok(mut child) => {
                let _ = sender.send(Ok(()));
                let _ = child.wait();
                tracing::warn!("the daemon's guard has ended");
            }
            Err(error) => drop(sender.send(Err(error))),
        }
    })?;
    started.recv().map_err(io::Error::other)??;
    let mut first = [1];
    match (readiness.read_exact(&mut first), first) {
        (Ok(()), [0]) => Ok(()),
        _ => Err(io::Error::other("the daemon's guard did not start")),
    }
}

/// The watchdog's side. Returns when the daemon has gone.
pub fn run(device: u64) -> Result<()> {
    let (connection, daemon) = (stdio::stdin(), stdio::stdout());
    process::setsid().map_err(Diagnostic::cannot("detach the guard"))?;
    await_death(daemon).map_err(Diagnostic::cannot("watch the daemon"))?;
    if is_ready_within(daemon, Some(EXIT_TIMEOUT)) {
        return Ok(());
    }
    // The file is opened first, because the device number passes to another view only after the connection has ended.
    let abort = fuse::open_abort_file(device);
    if has_ended(connection) || abort.and_then(|mut file| file.write_all(b"1")).is_ok() {
        return Ok(());
    }
    thread::spawn(move || refuse_requests(connection));
    while !is_ready_within(daemon, Some(EXIT_TIMEOUT)) {
        // This is repeated, since a dying thread can still take a request.
        let _ = send(connection, 0, RESEND);
    }
    Ok(())
}

/// Reports readiness, and waits for the parent-death signal. The pidfd alone would not do: it becomes readable only
/// when the daemon's last thread has gone.
fn await_death(daemon: BorrowedFd<'_>) -> io::Result<()> {
    SigSet::all().thread_block()?;
    let signals = signalfd(&SigSet::all())?;
    process::set_parent_process_death_signal(Some(process::Signal::USR1))?;
    rustix::thread::set_name(programs::WATCHDOG_NAME)?;
    let parent = process::getppid().map(|parent| parent.as_raw_pid() as u32);
    let _ = rustix::io::write(stdio::stderr(), &[0]);
    loop {
        let has_exited = await_any([daemon, signals.as_fd()])?[0];
        // A signal from anyone else must not end a view that works.
        if has_exited || signals.read_signal()?.is_some_and(|signal| Some(signal.ssi_pid) == parent) {
            return Ok(());
        }
    }
}

fn has_ended(connection: BorrowedFd<'_>) -> bool {
    poll(&mut [PollFd::new(&connection, PollFlags::empty())], Some(&Timespec::default())) == Ok(1)
}

/// Gives each request the answer that it would get from a connection that has ended.
fn refuse_requests(connection: BorrowedFd<'_>) {
    let mut request = vec![0; READ_BUFFER_LEN];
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

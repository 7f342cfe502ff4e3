//! Runs `cryptfs login`, whose `channel.rs` describes the messages.
//!
//! The outcome comes over a socket, because the host may ignore `SIGCHLD` or reap every child itself.

use std::ffi::{CStr, CString};
use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, OwnedFd};
use std::thread;
use std::time::{Duration, Instant};

use nix::spawn::{PosixSpawnAttr, PosixSpawnFileActions, PosixSpawnFlags, posix_spawn};
use nix::sys::signal::SigSet;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, retry_on_intr};
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendFlags, SocketFlags,
    SocketType,
};
use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};

use crate::options::ModuleOptions;

/// Where `fusermount3` is looked for. Nothing of the host's environment is passed on.
const ENVIRONMENT: [&CStr; 1] = [c"PATH=/usr/local/bin:/usr/bin:/bin"];
/// PAM's limit on a message, less the closing NUL, and the letter that says what it is.
const PACKET_LIMIT: usize = 512;

pub struct LoginChild {
    pid: Pid,
    socket: OwnedFd,
    seconds: u32,
    deadline: Instant,
}

impl LoginChild {
    /// Starts `step` for a user's login.
    pub fn start(options: &ModuleOptions, step: &CStr, user: &[u8], login: u32) -> io::Result<Self> {
        let seconds = options.seconds;
        let deadline = Instant::now() + Duration::from_secs(seconds.into());
        let mut arguments = vec![c"cryptfs".to_owned(), c"login".into(), step.into()];
        arguments.push(CString::new([b"--user=", user].concat())?);
        arguments.push(CString::new(format!("--login={login}"))?);
        arguments.push(CString::new(format!("--seconds={seconds}"))?);
        arguments.extend(options.private.then(|| c"--private".into()));
        arguments.extend(options.containers.then(|| c"--containers".into()));

        let (socket, theirs) =
            net::socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?;
        let (socket, theirs) = (renumber(socket)?, renumber(theirs)?);
        let null = renumber(File::options().write(true).open("/dev/null")?.into())?;
        let mut actions = PosixSpawnFileActions::init()?;
        actions.add_dup2(theirs.as_raw_fd(), 0)?;
        actions.add_dup2(null.as_raw_fd(), 1)?;
        actions.add_dup2(null.as_raw_fd(), 2)?;
        // Ignored and blocked signals would pass through `exec`, all the way to the daemon.
        let mut attributes = PosixSpawnAttr::init()?;
        attributes.set_sigdefault(&SigSet::all())?;
        attributes.set_sigmask(&SigSet::empty())?;
        attributes
            .set_flags(PosixSpawnFlags::POSIX_SPAWN_SETSIGDEF | PosixSpawnFlags::POSIX_SPAWN_SETSIGMASK)?;
        let pid = posix_spawn(options.program(), &actions, &attributes, &arguments, &ENVIRONMENT)?;
        let pid = Pid::from_raw(pid.as_raw()).expect("a child's ID is not 0");
        Ok(Self { pid, socket, seconds, deadline })
    }

    /// Waits for the first message, and gives the mount namespace that came with it. No later message
    /// may bring one: by then the child runs as the user.
    pub fn greeting(&self) -> io::Result<Option<OwnedFd>> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut extras = RecvAncillaryBuffer::new(&mut space);
        if self.packet(&mut extras)? != b"G" {
            return Err(io::Error::other("it does not fit this version of pam_cryptfs"));
        }
        Ok(extras.drain().find_map(|extra| match extra {
            RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
            _ => None,
        }))
    }

    /// Sends the password and the old one, without making a copy.
    pub fn send(&self, [password, old]: [&[u8]; 2]) -> io::Result<()> {
        let parts = [password, b"\0", old].map(IoSlice::new);
        net::sendmsg(
            &self.socket,
            &parts,
            &mut Default::default(),
            SendFlags::NOSIGNAL | SendFlags::DONTWAIT,
        )?;
        Ok(())
    }

    /// Passes on each line for the system's log and each for the person, until the child is done.
    pub fn relay(&self, log: impl Fn(&str), mut tell: impl FnMut(&str)) -> io::Result<()> {
        loop {
            match &self.packet(&mut RecvAncillaryBuffer::default())?[..] {
                [b'L', line @ ..] => log(&String::from_utf8_lossy(line)),
                [b'T', line @ ..] => tell(&String::from_utf8_lossy(line)),
                b"D" => return Ok(()),
                _ => return Err(io::ErrorKind::InvalidData.into()),
            }
        }
    }

    fn packet(&self, extras: &mut RecvAncillaryBuffer) -> io::Result<Vec<u8>> {
        let is_ready = retry_on_intr(|| {
            let left = Timespec::try_from(self.time_left()).map_err(|_| Errno::INVAL)?;
            poll(&mut [PollFd::new(&self.socket, PollFlags::IN)], Some(&left))
        })? > 0;
        if !is_ready || self.time_left().is_zero() {
            let line = format!("it did not finish in {} s", self.seconds);
            return Err(io::Error::new(io::ErrorKind::TimedOut, line));
        }
        let mut packet = vec![0; PACKET_LIMIT];
        let flags = RecvFlags::DONTWAIT | RecvFlags::CMSG_CLOEXEC;
        match net::recvmsg(&self.socket, &mut [IoSliceMut::new(&mut packet)], extras, flags)
            .map(|it| it.bytes)
        {
            Ok(0) | Err(Errno::CONNRESET) => Err(io::Error::other("it ended early")),
            Ok(length) => Ok(packet[..length.min(PACKET_LIMIT)].to_vec()),
            Err(errno) => Err(errno.into()),
        }
    }

    fn time_left(&self) -> Duration {
        self.deadline.saturating_duration_since(Instant::now())
    }
}

/// Reaps the child, because `login` takes the exit of any child for that of the shell.
/// The child only starts the process that does the work, so it is never stuck in the user's storage.
impl Drop for LoginChild {
    fn drop(&mut self) {
        for _ in 0..1000 {
            if !matches!(waitpid(Some(self.pid), WaitOptions::NOHANG), Ok(None)) {
                return;
            }
            let _ = kill_process(self.pid, Signal::KILL);
            thread::sleep(Duration::from_millis(1));
        }
    }
}

/// Moves a descriptor above the standard three, which the host may have closed and yet write to.
fn renumber(descriptor: OwnedFd) -> io::Result<OwnedFd> {
    Ok(rustix::io::fcntl_dupfd_cloexec(descriptor, 3)?)
}

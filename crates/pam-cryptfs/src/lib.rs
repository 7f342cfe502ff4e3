//! `pam_cryptfs`, which unlocks a user's volumes with the login password. `docs/login.md` is its manual.
//!
//! This code runs inside the host, which is the program that calls PAM, and often as root. So it does little: it keeps
//! the password from authentication until the session opens, and has `cryptfs login` do the work in another process.
//! It starts no thread and changes no signal's handling.

mod child;
mod options;
#[allow(unsafe_code)]
mod pam;

use std::ffi::CStr;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::{env, fs, io, process};

use nix::sched::{CloneFlags, unshare};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use zeroize::Zeroizing;

use self::child::LoginChild;
use self::options::ModuleOptions;
use self::pam::{Pam, PamItem};

/// The service under which systemd runs a user's service manager. That outlasts the last logout, so
/// it must not count as a login.
const USER_MANAGER: &CStr = c"systemd-user";

type Password = Zeroizing<Vec<u8>>;

/// What one call leaves for a later one, through `pam_set_data`.
#[derive(Clone)]
enum ModuleData {
    /// It comes with its user's name, since `sudo` authenticates one user and opens a session for another.
    Password { user: Vec<u8>, password: Password },
    /// The process that opened the session. Its child may be the one to close it.
    Login(u32),
}

/// One call by the host.
struct ModuleCall<'a> {
    pam: Pam,
    options: ModuleOptions<'a>,
}

impl ModuleCall<'_> {
    fn authenticate(&self) {
        // An earlier module has asked for it, or this login needs none.
        let Some(password) = self.pam.text(PamItem::Password) else { return };
        // Whoever is typing may be a stranger, and is told nothing.
        self.run(c"unlock", process::id(), [&password, &[]], false);
        if !matches!(self.pam.data(), Some(ModuleData::Login(_))) {
            self.keep_password(password);
        }
    }

    fn open_session(&self) {
        let password = self.kept_password().unwrap_or_default();
        self.pam.set_data(ModuleData::Login(process::id()));
        if !self.is_user_manager() {
            self.run(c"open", process::id(), [&password, &[]], !password.is_empty());
        } else if self.options.private {
            self.run(c"enter", process::id(), [&[], &[]], false);
        }
    }

    fn close_session(&self) {
        let opener = if let Some(ModuleData::Login(pid)) = self.pam.data() { pid } else { process::id() };
        if !self.is_user_manager() {
            self.run(c"close", opener, [&[], &[]], false);
        }
    }

    fn change_password(&self) {
        // A module that refuses a new password takes it away.
        let Some(new) = self.pam.text(PamItem::Password) else { return };
        // Root's programs, `login` among them, may not ask for the old one a second time.
        let authenticated = self.kept_password();
        let old = self.pam.text(PamItem::OldPassword);
        let old = old.as_ref().or(authenticated.as_ref()).map_or(&[][..], |old| old);
        self.run(c"change", process::id(), [&new, old], true);
        // An expired password is changed between authentication and the session.
        if authenticated.is_some() {
            self.keep_password(new);
        }
    }

    fn is_user_manager(&self) -> bool {
        self.pam.text(PamItem::Service).is_some_and(|service| *service == USER_MANAGER.to_bytes())
    }

    fn keep_password(&self, password: Password) {
        if let Some(user) = self.pam.text(PamItem::User) {
            self.pam.set_data(ModuleData::Password { user: user.to_vec(), password });
        }
    }

    fn kept_password(&self) -> Option<Password> {
        let current = self.pam.text(PamItem::User)?;
        match self.pam.data()? {
            ModuleData::Password { user, password } if user == *current => Some(password),
            _ => None,
        }
    }

    /// Has `cryptfs login` take a step. With `tell`, the person hears of what went wrong.
    fn run(&self, step: &CStr, login: u32, passwords: [&[u8]; 2], tell: bool) {
        let Some(user) = self.pam.text(PamItem::User) else { return };
        let mut namespace = None;
        let mut told = Vec::new();
        let outcome = LoginChild::start(&self.options, step, &user, login).and_then(|child| {
            namespace = child.greeting()?.filter(|_| self.options.private);
            child.send(passwords)?;
            child.relay(|line| self.pam.log(line), |line| told.push(line.to_owned()))
        });
        if let Err(error) = &outcome {
            let line = format!("{} failed: {error}", self.options.program().display());
            self.pam.log(&format!("{line} (step {})", step.to_string_lossy()));
            told.push(format!("cryptfs: error: {line}"));
            told.push(match step.to_bytes() {
                b"change" => "cryptfs: hint: your volumes may have kept their old passphrase".into(),
                _ => "cryptfs: hint: your volumes may be locked; `cryptfs status` shows them".into(),
            });
        }
        let storage_answers = !outcome.is_err_and(|error| error.kind() == io::ErrorKind::TimedOut);
        if let Some(Err(error)) = namespace.map(|it| enter_namespace(it, storage_answers)) {
            let line = format!("cannot enter the user's mount namespace: {error}");
            self.pam.log(&line);
            told.push(format!("cryptfs: error: {line}"));
        }
        // This comes last, because a host may wait for the person to read each line.
        told.iter().filter(|_| tell).for_each(|line| self.pam.tell(line));
    }
}

/// Moves the calling thread, and so the programs that it will start, into a `namespace` that `cryptfs login` handed over
/// while it was root. `setns` sets the working folder to `/`. This goes back to the old one, unless that might hang.
/// No other process can do this for the host.
fn enter_namespace(namespace: OwnedFd, storage_answers: bool) -> io::Result<()> {
    let identity = || fs::metadata(".").ok().map(|folder| (folder.dev(), folder.ino()));
    let before = storage_answers.then(|| env::current_dir().ok().map(|path| (path, identity()))).flatten();
    // A thread that shares its working folder with others cannot change its namespace.
    unshare(CloneFlags::CLONE_FS)?;
    move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Mount))?;
    // The path is followed as root, and a user may have turned it towards a folder that is closed to them.
    if let Some((path, was)) = before
        && env::set_current_dir(path).is_ok()
        && (was.is_none() || identity() != was)
    {
        env::set_current_dir("/")?;
    }
    Ok(())
}

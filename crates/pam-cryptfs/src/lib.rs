//! `pam_cryptfs`, which unlocks a user's volumes with the login password. `docs/login.md` is its manual.
//!
//! This code runs inside other programs, often as root, so it does little: it keeps the password from
//! authentication until the session opens, and has `cryptfs login` do the work in another process. It
//! starts no thread and changes no signal's handling.

mod child;
mod namespace;
mod options;
#[allow(unsafe_code)]
mod pam;

use std::ffi::CStr;
use std::{io, process};

use zeroize::Zeroizing;

use self::child::{Child, Message};
use self::namespace::Namespace;
use self::options::Options;
use self::pam::{Item, Pam};

/// The service under which systemd runs a user's service manager. That outlasts the last logout, so
/// it must not count as a login.
const USER_MANAGER: &CStr = c"systemd-user";

type Password = Zeroizing<Vec<u8>>;

/// What one call leaves for a later one.
#[derive(Clone)]
enum Kept {
    /// With its user's name, since `sudo` authenticates one user and opens a session for another.
    Password { user: Vec<u8>, password: Password },
    /// The process that opened the session. Its child may be the one to close it.
    Login(u32),
}

/// One call by the host.
struct Call<'a> {
    pam: Pam,
    options: Options<'a>,
}

impl Call<'_> {
    fn authenticate(&self) {
        // An earlier module has asked for it, or this login needs none.
        let Some(password) = self.pam.text(Item::Password) else { return };
        // Whoever is typing may be a stranger, and is told nothing.
        self.run(c"unlock", process::id(), [&password, &[]], false);
        if !matches!(self.pam.kept(), Some(Kept::Login(_))) {
            self.keep(password);
        }
    }

    fn open_session(&self) {
        let password = self.kept_password().unwrap_or_default();
        self.pam.keep(Kept::Login(process::id()));
        if !self.is_user_manager() {
            self.run(c"open", process::id(), [&password, &[]], !password.is_empty());
        } else if self.options.private {
            self.run(c"enter", process::id(), [&[], &[]], false);
        }
    }

    fn close_session(&self) {
        let opener = if let Some(Kept::Login(pid)) = self.pam.kept() { pid } else { process::id() };
        if !self.is_user_manager() {
            self.run(c"close", opener, [&[], &[]], false);
        }
    }

    fn change_password(&self) {
        // A module that refuses a new password takes it away.
        let Some(new) = self.pam.text(Item::Password) else { return };
        // Root's programs, `login` among them, may not ask for the old one a second time.
        let authenticated = self.kept_password();
        let old = self.pam.text(Item::OldPassword);
        let old = old.as_ref().or(authenticated.as_ref()).map_or(&[][..], |old| old);
        self.run(c"change", process::id(), [&new, old], true);
        // An expired password is changed between authentication and the session.
        if authenticated.is_some() {
            self.keep(new);
        }
    }

    fn is_user_manager(&self) -> bool {
        self.pam.text(Item::Service).is_some_and(|service| *service == USER_MANAGER.to_bytes())
    }

    fn keep(&self, password: Password) {
        if let Some(user) = self.pam.text(Item::User) {
            self.pam.keep(Kept::Password { user: user.to_vec(), password });
        }
    }

    fn kept_password(&self) -> Option<Password> {
        let current = self.pam.text(Item::User)?;
        match self.pam.kept()? {
            Kept::Password { user, password } if user == *current => Some(password),
            _ => None,
        }
    }

    /// Has `cryptfs login` take a step. With `tell`, the person hears of what went wrong.
    fn run(&self, step: &CStr, login: u32, passwords: [&[u8]; 2], tell: bool) {
        let Some(user) = self.pam.text(Item::User) else { return };
        let mut namespace = None;
        let mut told = Vec::new();
        let outcome = Child::start(&self.options, step, &user, login).and_then(|child| {
            namespace = child.greeting()?.filter(|_| self.options.private).map(Namespace::new);
            child.send(passwords)?;
            loop {
                match child.receive()? {
                    Message::Log(line) => self.pam.log(&line),
                    Message::Tell(line) => told.push(line),
                    Message::Done => return Ok(()),
                }
            }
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
        if let Some(Err(error)) = namespace.map(|namespace| namespace.enter(storage_answers)) {
            let line = format!("cannot enter the user's mount namespace: {error}");
            self.pam.log(&line);
            told.push(format!("cryptfs: error: {line}"));
        }
        // Last, because a host may wait for the person to read each line.
        told.iter().filter(|_| tell).for_each(|line| self.pam.tell(line));
    }
}

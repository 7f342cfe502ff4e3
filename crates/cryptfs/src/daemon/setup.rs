//! From the key to a running [`Service`].

use std::collections::HashMap;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::sync::Arc;
use std::thread;

use cryptfs_layers::AnyLayer;
use nix::sys::signal::{SigSet, Signal};
use wrapfs::internal::{self, Oversight, Site};

use super::desk::Desk;
use super::events::{self, Ending, Event};
use super::holder::{Holder, Login};
use super::keeper::{Custody, Keeper};
use super::keyed::{KeyFacts, LayerOptions, View};
use super::log::{Destination, Log};
use super::lookout::Lookout;
use super::prompt::Prompt;
use super::{Plan, Service, Terms, ciphertext, guard};
use crate::access::Gate;
use crate::control::server::Server;
use crate::control::{Refusal, Status, Volume, errors};
use crate::diagnostic::{Diagnostic, IoResultExt, Result};
use crate::mount_options::Scope;
use crate::os::bare::BareFolder;
use crate::os::clock::Alarm;
use crate::os::paths::TrialFolders;
use crate::os::process::Process;
use crate::os::{self, mounts, programs, signals};

/// All that a daemon starts from.
pub struct Setup<'a> {
    pub plan: &'a Plan,
    pub terms: Terms,
    /// The open lower folder. With a key, it has that key's claim.
    pub lower: OwnedFd,
    pub key: Option<KeyFacts>,
    pub layer_options: LayerOptions,
    /// Of a private view: its connection, then its namespaces.
    pub descriptors: Vec<OwnedFd>,
}

impl Setup<'_> {
    /// Mounts the view. After a failure nothing of it is left.
    pub(super) fn start(mut self, layer: Option<AnyLayer>) -> Result<Service> {
        // Before the first thread starts, so that all of them inherit the mask.
        let ending = ending_signals();
        // With SIGXFSZ held back, a file that outgrows `ulimit -f` fails with EFBIG and ends nothing.
        (ending | Signal::SIGXFSZ).thread_block().map_err(Diagnostic::cannot("block signals"))?;
        let signals = signals::incoming(&ending).map_err(Diagnostic::cannot("block signals"))?;
        internal::keep_heaps_small();
        let plan = self.plan;
        let destination = if plan.foreground { Destination::StandardError } else { Destination::Syslog };
        let log = Log::start(destination, plan.console).map_err(Diagnostic::cannot("start the daemon"))?;
        let (post, inbox) = events::channel().map_err(Diagnostic::cannot("start the daemon"))?;
        let alarm = Alarm::new().map_err(Diagnostic::cannot("start the daemon"))?;
        let custody = Arc::<Custody>::default();
        let refused = |refusal| errors::refused(&plan.view, refusal);
        let holder = self.key.is_some().then(|| self.holder(&custody)).transpose().map_err(refused)?;
        if let Some(key) = self.key.take() {
            custody.key.get_or_init(|| key);
        }
        custody.state.lock().locked = layer.is_none();

        let second = self.terms.ciphertext.clone();
        let second = second.as_deref().map(Path::new);
        let points = second.into_iter().chain([&*plan.view]);
        let mut made = points.map(TrialFolders::make).collect::<Result<Vec<_>, _>>()?;
        let ciphertext = second.map(|point| ciphertext::show(&self.lower, &plan.dir, point)).transpose()?;
        let bare = (plan.view != plan.dir).then(|| BareFolder::open(&plan.view));
        let bare = bare.transpose().or_cannot("use as a view", &plan.view)?;
        let (mount, view) = self.mount(layer, &custody).or_cannot_mount(&plan.view)?;
        let is_write_protected = match bare {
            Some(bare) if self.terms.is_gocryptfs => {
                bare.leave_writable();
                false
            }
            bare => bare.is_some_and(BareFolder::write_protect),
        };
        // Not before: an automounter keeps everyone else off the path until the mount is there.
        if !plan.foreground {
            rustix::process::setsid().map_err(Diagnostic::cannot("detach the daemon"))?;
        }
        let device = match self.terms.private_device {
            Some(device) => device,
            None => mounts::view_at(&plan.view)?.ok_or_else(|| errors::not_a_view(&plan.view))?.device,
        };
        let server = Arc::new(Server::bind(device).map_err(Diagnostic::cannot("open the control socket"))?);
        let allows_others = plan.options.settings().allow_other;
        let mut keeper = Keeper {
            view,
            path: plan.view.clone(),
            device,
            is_open_to_all: allows_others && !plan.options.has_gate(self.terms.scope),
            intent_log: self.layer_options.intent_log.clone(),
            custody: custody.clone(),
            idle: self.terms.idle,
            expire: self.terms.expire,
            prompt: self.terms.on_timeout.take().map(|command| Prompt::new(device, command)),
            logins: Vec::new(),
            has_had_logins: false,
            interrupted: Vec::new(),
            leaving: Vec::new(),
            last_grace: None,
        };
        holder.map(|holder| keeper.admit(holder)).transpose().map_err(refused)?;
        self.terms.logins.iter().try_for_each(|&pid| keeper.count(Login::of(pid))).map_err(refused)?;
        let bell = post.clone();
        keeper.intent_log.on_change(move || bell.ring());
        // A program may have written already.
        post.ring();

        let is_private = self.terms.private_device.is_some();
        let volume = self.volume(device).or_cannot("examine", &plan.dir)?;
        let lookout = Lookout::new(volume.location().with_root(self.layer_options.intent_log.root()));
        let desk = Desk {
            status: self.status(),
            volume,
            scope: self.terms.scope,
            allows_others,
            console: plan.console,
            header_mark: self.terms.header_mark,
            layer_options: self.layer_options,
            lower: self.lower,
            namespaces: self.descriptors,
            custody: custody.clone(),
            view: keeper.view.clone(),
            keeper: post.clone(),
            wrong_keys: HashMap::new(),
        };
        custody.key.get().map(|key| desk.advertise(key.mark)).transpose().or_cannot("lock", &plan.dir)?;
        let mount = Arc::new(mount);
        let (listening, serving, unmounted) = (server.clone(), mount.clone(), post.clone());
        spawn(move || listening.run(desk))?;
        let superseded = post.clone();
        spawn(move || {
            lookout.await_successor(&custody);
            superseded.send(Event::Superseded);
        })?;
        spawn(move || {
            signals.for_each(|(signal, sender)| post.send(Event::Signal(ending_for(signal, sender))))
        })?;
        // Last, since it keeps the mount from being dropped.
        spawn(move || unmounted.send(Event::Unmounted(serving.wait())))?;

        made.iter_mut().for_each(TrialFolders::keep);
        tracing::info!("mounted {} on {}", plan.dir.display(), plan.view.display());
        let (dir, is_foreground) = (plan.dir.clone(), plan.foreground);
        Ok(Service {
            dir,
            mount,
            ciphertext,
            keeper,
            server,
            inbox,
            alarm,
            is_private,
            is_foreground,
            is_write_protected,
            _log: log,
        })
    }

    /// The command waits for the daemon, or has become it.
    fn holder(&self, custody: &Custody) -> Result<Holder, Refusal> {
        let gid = rustix::process::getgid().as_raw();
        let caller = Process::asking(self.terms.caller, os::own_user(), gid);
        Holder::new(self.terms.purpose, &caller, self.terms.scope, &custody.list)
    }

    fn mount(&mut self, layer: Option<AnyLayer>, custody: &Custody) -> io::Result<(wrapfs::Mount, View)> {
        let site = match self.terms.private_device {
            Some(device) => Site::Mounted { connection: self.descriptors.remove(0), device },
            None => Site::Folder(&self.plan.view),
        };
        let gate = || -> Arc<dyn internal::Gate> { Arc::new(Gate::new(custody.list.clone())) };
        let gate = self.plan.options.has_gate(self.terms.scope).then(gate);
        let oversight =
            Oversight { gate, minds_pauses: self.terms.idle.is_some(), guard: Some(guard::start) };
        internal::serve(layer, self.lower.try_clone()?, site, &self.plan.settings(), oversight)
    }

    fn status(&self) -> Status {
        Status {
            lower: self.plan.dir.clone().into(),
            name: self.terms.name.clone(),
            format: None,
            cipher: None,
            scope: self.terms.scope.name().into(),
            shared: false,
            why_unwatched: None,
            unwatched_folders: 0,
            strict: self.plan.options.is_strict(),
            lower_deleted: false,
            lower_replaced: false,
            lower_moved_to: None,
            superseded: false,
            header_replaced: false,
            lost: None,
            locked: false,
            logins: 0,
            key_may_swap: false,
            has_gate: self.plan.options.has_gate(self.terms.scope),
            access: Vec::new(),
            idle_seconds: self.terms.idle.map(|idle| idle.as_secs()),
            seconds_left: None,
            ciphertext: self.terms.ciphertext.clone(),
            requests: Vec::new(),
        }
    }

    fn volume(&self, device: u64) -> io::Result<Volume> {
        Ok(Volume {
            dir: self.plan.dir.clone().into(),
            identity: lowerfs::unique_identity(self.lower.as_fd())?,
            header: self.terms.header.clone(),
            name: self.terms.name.clone(),
            view: self.plan.view.clone().into(),
            device,
            private: self.terms.private_device.is_some(),
            session_scope: self.terms.scope == Scope::Session,
            safeguards: self.plan.options.safeguards(),
            locked: false,
            deserted: false,
            logins: Vec::new(),
            landmarks: None,
            keyless: false,
            spent: false,
        })
    }
}

fn spawn(run: impl FnOnce() + Send + 'static) -> Result<()> {
    thread::Builder::new().spawn(run).map(drop).map_err(Diagnostic::cannot("start the daemon"))
}

fn ending_for(signal: i32, sender: i32) -> Ending {
    match signal {
        libc::SIGINT => Ending::Now,
        _ if programs::name_of(sender).as_deref() == Some("systemd") => Ending::WithOwnGroup,
        _ => Ending::Gracefully,
    }
}

fn ending_signals() -> SigSet {
    let mut signals = SigSet::from_iter([Signal::SIGTERM, Signal::SIGINT]);
    if !os::ignores(libc::SIGHUP) {
        signals.add(Signal::SIGHUP);
    }
    signals
}

//! The steps between having the key and serving the volume: the volume lock, the warnings, crash recovery, and the start of
//! the daemon.

use std::os::fd::OwnedFd;

use cryptfs_volume::container::is_container;
use cryptfs_volume::{Format, Key, Location, ReadKey, RootScan, WriteKey};

use super::MountRequest;
use crate::actions::unmount;
use crate::checks::clear_files::warn_of_strays;
use crate::container::{mounter, refusals};
use crate::context::Context;
use crate::control::client::DaemonState;
use crate::control::handle::named_view;
use crate::control::{UnlockPurpose, VolumeFacts};
use crate::daemon::launch::{self, StartingDaemon};
use crate::daemon::{DaemonArgs, DaemonConfig};
use crate::diagnostic::{Diagnostic, IoResultExt, Result, no_namespace, print_warning, warn};
use crate::mount_options::OptionList;
use crate::os::mounts::{self, MountEntry};
use crate::os::process::own_pid;
use crate::os::{self, fuse, namespace, view_link};
use crate::output::escape;
use crate::trust::ObservedKey;
use crate::volume_lock::{LockId, VolumeLock};
use crate::{checks, crash, open};

/// The key that a daemon is started with.
pub enum MountKey {
    ReadOnly(Key),
    Writable(Box<WriteKey>),
}

impl MountKey {
    /// The bare key, for a daemon whose view is `read_only` or not.
    fn for_view(self, read_only: bool) -> Key {
        match (self, read_only) {
            (Self::Writable(key), _) => key.key().clone(),
            (Self::ReadOnly(key), true) => key,
            (Self::ReadOnly(_), false) => unreachable!("a writable view is admitted with a `WriteKey`"),
        }
    }
}

/// Takes the volume lock of `key`, warns of stored files that the view will not show, and mends what a crash has left.
/// The descriptor is the lower folder, and holds that lock.
pub(super) fn admit(
    context: &Context,
    key: &ReadKey,
    options: &OptionList,
) -> Result<(OwnedFd, MountKey, VolumeFacts)> {
    let (lower, location) = open::open_for_locking(key.location())?;
    VolumeLock::new(&lower, LockId::of_key(key.key())).take(context.console, location.dir())?;
    // The prompt and the volume lock can both have taken long, so the root is scanned again.
    let scan = RootScan::new(&location)?;
    let mount_key = if options.settings().read_only {
        key.check_current(&scan)?;
        MountKey::ReadOnly(key.key().clone())
    } else {
        let write_key = key.for_writing(&scan)?;
        checks::check_latest(&scan)?;
        MountKey::Writable(write_key.into())
    };
    let layout = scan.layout(key.key());
    warn_of_strays(&scan, key.key(), &layout);
    if !options.shows_image() {
        refusals::beside_image(location.dir(), scan.root(), &layout).inspect(print_warning);
    }
    if let Some(native) = key.key().native() {
        context.trust.adopt_expected_key(&ObservedKey::new(&location, scan.headers(), native));
        checks::storage::warn_of_short_names(&scan, native);
    }
    // Strict mode does not trust the intent log, and leaves what a crash has left to `check --repair`.
    if let (MountKey::Writable(write_key), false) = (&mount_key, options.is_strict()) {
        crash::mend(context.console, &scan, write_key);
    }
    Ok((lower, mount_key, VolumeFacts { lineage: scan.headers().lineage(), layout }))
}

/// The daemon's settings, as far as they follow from the request alone.
pub(super) fn base_config(
    request: &MountRequest,
    location: &Location,
    format: Format,
    purpose: UnlockPurpose,
) -> DaemonConfig {
    DaemonConfig {
        scope: request.scope,
        purpose,
        caller: own_pid(),
        idle: request.idle,
        expire: request.expire,
        on_timeout: request.on_timeout.clone(),
        ciphertext: None,
        logins: Vec::new(),
        header: location.outside_header().and_then(|it| std::path::absolute(it).ok()).map(Into::into),
        volume_facts: None,
        is_gocryptfs: format == Format::Gocryptfs,
        name: location.name().map(|name| name.as_str().into()),
        header_lock: LockId::of_header(location, format, &request.volume.secrets),
        private_device: None,
        is_container: is_container(location) && !request.options.shows_image(),
        takes_over: request.take_over,
        uses_udisks: false,
    }
}

/// Starts the daemon, and returns once the view works. Without a `key` the view starts locked.
pub(super) fn launch(
    args: &DaemonArgs,
    mut config: DaemonConfig,
    lower: OwnedFd,
    key: Option<MountKey>,
) -> Result<()> {
    let key = key.map(|key| key.for_view(args.settings().read_only));
    match &config.ciphertext {
        Some(point) if !fuse::may_allow_others() => warn(
            format!("only you can read {}, and root cannot", escape(point)),
            "add the line user_allow_other to /etc/fuse.conf, then mount again",
        ),
        None if args.view == args.dir && config.purpose == UnlockPurpose::Caller && key.is_some() => {
            // This is only a note, since it comes with every covering mount and nothing is wrong yet.
            args.console.note(&format!(
                "the view hides the ciphertext in {}, so a backup of it would copy clear text; \
                 --ciphertext PATH shows what to back up",
                escape(&args.dir)
            ));
        }
        _ => {}
    }
    if !cryptfs_volume::keys_are_locked() {
        print_warning(&key_may_swap());
    }
    config.uses_udisks = config.is_container && mounter::needs_udisks();
    let mut descriptors = Vec::from_iter(config.is_container.then(mounter::connect).transpose()?);
    if config.is_container && !args.settings().read_only {
        // Root lacks the right to this in some sandboxes. Cryptfs then does as well as any FUSE daemon under a loop device.
        os::try_become_io_flusher();
    }
    let key = match key {
        Some(key) if args.foreground => {
            return launch::become_daemon(args, lower, &config, key, &descriptors);
        }
        key => key,
    };
    let daemon = StartingDaemon::spawn(args, lower)?;
    if let UnlockPurpose::Run(_) = config.purpose {
        namespace::enter_new().map_err(no_namespace)?;
        // The daemon stays outside the user namespace, where it can still tell other users from each other.
        descriptors
            .push(wrapfs::internal::mount_directly(&args.dir, &args.settings()).or_cannot_mount(&args.dir)?);
        descriptors.extend(namespace::own().map_err(no_namespace)?);
        config.private_device = Some(named_view(&args.dir)?.device);
    }
    let is_write_protected = daemon.finish(&config, key.as_ref(), &descriptors).inspect_err(|_| {
        if config.private_device.is_none() {
            let _ = clear_remains(args);
        }
    })?;
    if !is_write_protected && args.view != args.dir && !config.is_gocryptfs {
        let view = escape(&args.view);
        warn(
            format!(
                "the folder {view} cannot be write-protected, so what is saved there after an unmount is not encrypted"
            ),
            "use a VIEW that belongs to you, on storage that keeps modes",
        );
    }
    if config.private_device.is_some() {
        wrapfs::internal::await_workers(&args.dir).or_cannot_mount(&args.dir)?;
    }
    Ok(())
}

/// Removes the mounts of a daemon that was killed while it started, or that could not run `fusermount3` to remove them.
fn clear_remains(args: &DaemonArgs) -> Result<()> {
    let is_ours = |view: &MountEntry| view.is_view_of(&args.dir) && DaemonState::is_dead(view);
    mounts::view_at(&args.view)?.filter(is_ours).as_ref().map(fuse::detach).transpose()?;
    view_link::remove(&args.view);
    unmount::clear_ciphertext(|mount| mount.source == args.dir)
}

/// The warning for a process that could not `mlock` its key.
pub fn key_may_swap() -> Diagnostic {
    Diagnostic::new(
        "the key cannot be locked in memory, and may reach the swap",
        "raise the limit on locked memory (`ulimit -l`) to 64 KiB, or use encrypted swap",
    )
}

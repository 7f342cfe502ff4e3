//! The mounter's work for one daemon.

use std::fs::{File, Metadata};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use lowerfs::block;
use lowerfs::paths::proc_path;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::OFlags;
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};

use super::backend::Backend;
use super::kernel::InnerMount;
use super::messages::{Answer, AttachOrder, Order};
use super::room;
use super::udisks::{self, Stranded, UdisksMount};
use crate::container::claim::{self, Claim};
use crate::container::e2fs::{self, Superblock};
use crate::container::folder::ContainerFolder;
use crate::control::packet::{receive, send};
use crate::diagnostic::{Diagnostic, Result, reason};
use crate::os::process::own_pid;
use crate::os::{self, mounts, view_link};
use crate::output::escape;

/// How often the storage's free room and the image's name are looked at. Nothing reports a change of the former.
const TICK: Timespec = Timespec { tv_sec: 1, tv_nsec: 0 };
/// How long the loop device may outlast its file system, as when udev is reading it.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(1);
/// A trim goes over all free blocks, and is not worth that for fewer bytes.
const TRIM_SLACK: u64 = 1 << 20;

/// An image whose file system is mounted.
struct Attachment {
    folder: ContainerFolder,
    inner: Backend,
    /// `None` if it is read-only.
    claim: Option<Claim>,
    /// The image's status at the mount.
    image: Metadata,
    /// An inotify instance that becomes readable when the loop device lets go of the image.
    released: OwnedFd,
    journal_size: u64,
    /// The [`room::slack`] at the mount.
    slack: u64,
    is_writable: bool,
    is_limited: bool,
}

/// Returns when the daemon has gone, and has left nothing mounted.
pub(super) fn serve(socket: OwnedFd) {
    let (mut attachment, mut stranded): (Option<Attachment>, _) = (None, None);
    let mut answer = Some(Answer::Hello(own_pid()));
    while answer.take().is_none_or(|answer| send(&socket, &answer).is_ok()) {
        if let Some(attached) = &mut attachment {
            let mut polled = [&socket, &attached.released].map(|fd| PollFd::new(fd, PollFlags::IN));
            let _ = poll(&mut polled, Some(&TICK));
            match polled.map(|fd| !fd.revents().is_empty()) {
                [true, _] => {}
                [_, true] if attached.is_false_alarm() => continue,
                [_, true] => {
                    attached.release();
                    (attachment, answer) = (None, Some(Answer::Unmounted));
                    continue;
                }
                _ => {
                    answer = attached.tick();
                    continue;
                }
            }
        }
        let Ok(packet) = receive::<Order>(&socket) else { break };
        answer =
            Some(carry_out(packet.message, &mut attachment, &mut stranded).unwrap_or_else(Answer::Failed));
    }
    if let Some(mut attached) = attachment {
        // The next mount may begin as soon as the view is uncovered.
        attached.claim = None;
        // udisks takes a while, in which programs would go on writing to the cache.
        if let Backend::Udisks(inner) = &attached.inner
            && let Some(root) = inner.open_root()
        {
            udisks::fail_journal(root);
        }
        let _ = attached.detach(true, &mut stranded);
    }
    let _ = stranded.map(Stranded::stop);
}

fn carry_out(
    order: Order,
    attachment: &mut Option<Attachment>,
    stranded: &mut Option<Stranded>,
) -> Result<Answer> {
    Ok(match (order, &*attachment) {
        (Order::Attach(order), None) => {
            Answer::Attached(attachment.insert(Attachment::new(&order)?).inner.device().0)
        }
        (Order::Detach { force }, Some(attached)) => match attached.detach(force, stranded) {
            Ok(false) => Answer::InUse,
            detached => {
                *attachment = None;
                detached.map(|_| Answer::Done)?
            }
        },
        (Order::Revoked, _) => stranded.take().map_or(Ok(()), Stranded::stop).map(|()| Answer::Done)?,
        (Order::Sync, Some(attached)) => attached.sync(false).map(|()| Answer::Done)?,
        (Order::WasUsed, Some(attached)) if attached.inner.was_used() => Answer::InUse,
        _ => Answer::Done,
    })
}

impl Attachment {
    fn new(order: &AttachOrder) -> Result<Self> {
        let folder = ContainerFolder::open(&view_link::mount_point(order.view.as_ref()), order.dir.as_ref())?;
        // This process may have rights that its user lacks. It lends them for that user's own views alone.
        let device = rustix::fs::fstat(&folder).map_err(Diagnostic::at(&folder.dir))?.st_dev;
        if !mounts::own_views()?.iter().any(|view| view.device == device) {
            return Err(crate::control::errors::not_a_view(order.view.as_ref()));
        }
        let is_writable = !order.read_only;
        let image = folder.open_image(is_writable, OFlags::DIRECT)?;
        let superblock = Superblock::of(&image);
        let journal_size = superblock.as_ref().map_or(0, Superblock::journal_size);
        let claim = if is_writable {
            let _ = room::adjust_ballast(&folder, journal_size);
            Some(Claim::take(&folder, order.takes_over)?)
        } else {
            (!order.takes_over).then(|| claim::check_unclaimed(&folder)).transpose().map(|_| None)?
        };
        let mounted = mount(&folder, &image, order);
        let (inner, image, released) =
            mounted.inspect_err(|_| claim.iter().for_each(|it| it.release(&folder)))?;
        // A crash has kept ext4 from discarding what was deleted last.
        let root = inner.open_root().filter(|_| superblock.is_some_and(|it| !it.needs_recovery()));
        let slack = root.and_then(|root| room::slack(&folder, root, journal_size).ok()).unwrap_or(0);
        let mut attached = Self {
            folder,
            inner,
            claim,
            image,
            released,
            journal_size,
            slack,
            is_writable,
            is_limited: false,
        };
        attached.tick();
        Ok(attached)
    }

    fn release(&self) {
        self.claim.iter().for_each(|claim| claim.release(&self.folder));
    }

    /// Takes the event of `released`. It may be from a loop device that programs had kept since an earlier lock.
    fn is_false_alarm(&self) -> bool {
        let _ = rustix::io::read(&self.released, &mut [0; 4096]);
        self.inner.is_alive()
    }

    /// Gives what the daemon must be told.
    fn tick(&mut self) -> Option<Answer> {
        // A read-only mount has no claim, so another machine may begin to write.
        let is_rewritten =
            |now: &Metadata| !self.is_writable && now.modified().ok() != self.image.modified().ok();
        let is_displaced = match self.folder.image_status() {
            Ok(now) => now.ino() != self.image.ino() || is_rewritten(&now),
            Err(error) => error.kind() == io::ErrorKind::NotFound,
        };
        if self.is_writable {
            // Storage that fails now will fail the writes too, and those report it.
            let _ = room::adjust_ballast(&self.folder, self.journal_size);
        }
        if let (Backend::Kernel(inner), true) = (&self.inner, self.is_writable) {
            self.is_limited =
                room::limit(&self.folder, inner, self.journal_size, self.is_limited).unwrap_or(true);
        }
        is_displaced.then_some(Answer::Displaced)
    }

    /// Fails if anything has been lost. With `trims`, it also gives back the room of deleted files.
    fn sync(&self, trims: bool) -> Result<()> {
        let Some(root) = self.inner.open_root().filter(|_| self.is_writable) else { return Ok(()) };
        let synced = rustix::fs::syncfs(&root);
        // ext4 discards in the background, but drops that work at an unmount.
        if trims
            && room::slack(&self.folder, &root, self.journal_size)
                .is_ok_and(|it| it > self.slack + TRIM_SLACK)
        {
            let _ = block::trim(root.as_fd());
        }
        let reason = match synced {
            Ok(()) if !mounts::has_ext4_errors(self.inner.device().1) => return Ok(()),
            _ if room::is_short(&self.folder, self.journal_size) => {
                "the container's storage has run full".into()
            }
            Ok(()) => "the container's file system has met an error".into(),
            Err(error) => format!("the container's image cannot be written: {}", reason(&error.into())),
        };
        Err(Diagnostic::new(reason, "run `cryptfs check`"))
    }

    /// Returns false if programs keep it mounted. After an error it has gone too.
    fn detach(&self, force: bool, stranded: &mut Option<Stranded>) -> Result<bool> {
        let synced = self.sync(true);
        let unmounted =
            self.inner.unmount(&self.folder, force).map_err(Diagnostic::cannot("unmount the container"));
        if matches!(unmounted, Ok(false)) {
            return Ok(false);
        }
        let cut =
            self.inner.cut_off().map_err(Diagnostic::cannot("stop the programs that use the container"));
        let cut = cut.map(|left| *stranded = left);
        let is_released = stranded.is_none() && os::is_ready_within(&self.released, Some(RELEASE_TIMEOUT));
        // A lock does not wait for this.
        if is_released
            && !self.inner.is_alive()
            && !force
            && self.is_writable
            && matches!(self.inner, Backend::Udisks(_))
        {
            let _ = self.folder.open_image(true, OFlags::empty()).and_then(|image| e2fs::trim(&image));
        }
        self.release();
        synced.and(cut).and(unmounted)
    }
}

/// Gives the mount, the image's status, and the inotify instance.
fn mount(
    folder: &ContainerFolder,
    image: &File,
    order: &AttachOrder,
) -> Result<(Backend, Metadata, OwnedFd)> {
    if !order.read_only {
        e2fs::recover(folder, image)?;
    }
    if order.uses_udisks && !order.read_only {
        e2fs::trim(image)?;
        room::check_fits(folder, order.grow_to)?;
        UdisksMount::prepare(image, order.view.as_ref())?;
    }
    order.grow_to.map(|size| e2fs::grow(folder, size)).transpose()?;
    let watch = || {
        let released = inotify::init(CreateFlags::CLOEXEC)?;
        let closed = if order.read_only { WatchFlags::CLOSE_NOWRITE } else { WatchFlags::CLOSE_WRITE };
        inotify::add_watch(released.as_fd(), proc_path(image), closed)?;
        Ok((image.metadata()?, released))
    };
    let failed = |error| cannot_mount(&folder.dir, order.read_only, error);
    let (status, released) = watch().map_err(failed)?;
    let inner = match order.uses_udisks {
        true => Backend::Udisks(UdisksMount::attach(folder, image, order)?),
        false => Backend::Kernel(InnerMount::attach(folder, image, order).map_err(failed)?),
    };
    Ok((inner, status, released))
}

fn cannot_mount(dir: &Path, is_read_only: bool, error: io::Error) -> Diagnostic {
    match error.kind() {
        io::ErrorKind::ReadOnlyFilesystem if is_read_only => Diagnostic::new(
            format!(
                "the container in {} was not closed properly, and cannot be recovered read-only",
                escape(dir)
            ),
            "mount it, or a copy of it, for writing once",
        ),
        io::ErrorKind::NotFound | io::ErrorKind::PermissionDenied => Diagnostic {
            hint: "it needs a loop device, which this system may lack or forbid; -o image needs none".into(),
            ..Diagnostic::io("mount the container in", dir, error)
        },
        _ => Diagnostic {
            hint: "`cryptfs check` shows whether it is damaged, and `dmesg` has the kernel's reason".into(),
            ..Diagnostic::io("mount the container in", dir, error)
        },
    }
}

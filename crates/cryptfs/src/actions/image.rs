//! Reaches a container's image without root, through a view that only this process has: to make, grow or check it.

use std::io;
use std::sync::Arc;

use clap::Args;
use cryptfs_layers::Native;
use cryptfs_volume::container::{self, is_container};
use cryptfs_volume::intent::LogFile;
use cryptfs_volume::names::random_digits;
use cryptfs_volume::{ReadKey, RootScan, WriteKey};
use indicatif::HumanBytes;
use wrapfs::internal::{self, MountTarget, ServeOptions};

use super::files::writable::{self, ClaimedVolume};
use crate::container::folder::ContainerFolder;
use crate::container::{claim, e2fs};
use crate::context::Context;
use crate::control::handle::{self, DaemonHandle};
use crate::control::{Request, errors};
use crate::daemon::watchdog;
use crate::diagnostic::{Diagnostic, IoResultExt, Result};
use crate::open::{self, Unlocker, VolumeSpec};
use crate::os::{fuse, paths};
use crate::output::escape;
use crate::{checks, values};

/// A new container takes this much of its storage, and a 65,536th of its size.
const MIN_ROOM: u64 = 5 << 20;

/// The flag that makes a new volume a container.
#[derive(Clone, Copy, Default, Args)]
#[command(next_help_heading = "For a new volume")]
pub struct NewContainer {
    /// Make a container of this size, such as 20G: faster, and hides sizes and folders; mounting it needs root or udisks
    #[arg(long, value_name = "SIZE", value_parser = values::container_size)]
    pub container: Option<u64>,
}

#[derive(Args)]
pub struct GrowArgs {
    #[command(flatten)]
    pub volume: VolumeSpec,
    /// The new size in all, such as 50G
    #[arg(value_parser = values::container_size)]
    pub size: u64,
}

/// Refuses to make a container on a machine that lacks something for it.
pub(super) fn check_can_create() -> Result<()> {
    checks::check_available(false).and_then(|()| e2fs::check_installed())
}

/// Turns a new, empty volume into a container of `size` bytes. The marker comes last.
pub(super) fn create(key: &WriteKey, size: u64) -> Result<()> {
    write(key, |folder| {
        let dir = &folder.dir;
        let create = || {
            folder.make_room(MIN_ROOM + (size >> 16))?;
            let image = folder.create_image().or_cannot("make the image in", dir)?;
            image.set_len(size).map_err(|error| too_large(folder, size, error))?;
            let (free, owner) = (folder.free_room(), folder.owner());
            e2fs::create(&image, size, free.or_cannot("examine", dir)?, owner.or_cannot("examine", dir)?)
        };
        create().inspect_err(|_| _ = folder.remove_image())
    })?;
    container::mark(key.location())
}

/// Enlarges a container. One that is mounted needs no secret.
pub fn grow(context: &Context, &GrowArgs { ref volume, size }: &GrowArgs) -> Result<()> {
    let location = handle::beneath_view(&volume.location()?)?;
    let dir = escape(location.dir());
    if !is_container(&location) {
        open::peek(&location)?;
        return Err(Diagnostic::new(
            format!("the volume in {dir} is not a container"),
            "it has no size of its own, and grows with its files",
        ));
    }
    if let Some(daemon) = DaemonHandle::serving_anyone(&location)?.filter(|it| it.volume.container) {
        daemon
            .request(&Request::Grow(size))
            .map_err(|error| errors::name_programs(error, daemon.volume.device))?;
    } else {
        let key = writable::unlock(&Unlocker::new(context, volume)?)?;
        let claimed = ClaimedVolume::take(context.console, key.location(), [&key])?;
        write(&claimed.write_key(&key)?, |folder| {
            claim::check_unclaimed(folder).and_then(|()| e2fs::grow(folder, size))
        })?;
    }
    context.console.done(&format!("The container in {dir} has {} now.\n", HumanBytes(size)));
    Ok(())
}

fn too_large(folder: &ContainerFolder, size: u64, error: io::Error) -> Diagnostic {
    Diagnostic {
        message: format!(
            "the storage of {} cannot hold an image of {}",
            escape(&folder.dir),
            HumanBytes(size)
        ),
        hint: "give a smaller size, or use storage that has large, sparse files".into(),
        ..Diagnostic::io("use", &folder.dir, error)
    }
}

/// Runs `work` on the container's own files, which it cannot change.
pub(super) fn read<T>(key: &ReadKey, work: impl FnOnce(&ContainerFolder) -> Result<T>) -> Result<T> {
    with_view(key, None, work)
}

/// The same with the right to change them. The caller has the volume lock. Returns once all is on disk.
pub(super) fn write<T>(key: &WriteKey, work: impl FnOnce(&ContainerFolder) -> Result<T>) -> Result<T> {
    let log = LogFile::new(key.location().root()?).or_cannot("use", key.location().dir())?;
    with_view(key, Some(log), work)
}

/// The view is detached before `work` begins, so no other program finds it, and nothing stays if this one is killed.
fn with_view<T>(
    key: &ReadKey,
    log: Option<Arc<LogFile>>,
    work: impl FnOnce(&ContainerFolder) -> Result<T>,
) -> Result<T> {
    let (location, dir, native) = (key.location(), key.location().dir(), key.native()?);
    let scan = RootScan::new(location)?;
    let mut layer =
        Native::new(native).in_marked_volume(scan.headers().lineage().is_some_and(|it| it.is_marked()));
    if let Some(log) = &log {
        layer = layer.logging(log.writer(native));
    }
    let mut options = wrapfs::MountOptions::default();
    (options.read_only, options.noatime) = (log.is_none(), true);
    let serve_options =
        ServeOptions { holds_images: true, watchdog: Some(watchdog::start), ..ServeOptions::default() };

    let point = paths::resolve(&std::env::temp_dir())?.join(format!("cryptfs-{}", random_digits()));
    let created = paths::create_dirs(&point)?;
    let serve =
        |lower| internal::serve(Some(layer), lower, MountTarget::Dir(&point), &options, serve_options);
    let (mount, _) = scan.root().open_for_reading().and_then(serve).or_cannot_mount(&point)?;
    let folder = ContainerFolder::open(&point, dir)?;
    fuse::remove(&point, true)?;
    drop(created);

    let result = work(&folder);
    let synced = mount.stop().or_cannot("write to", dir);
    log.filter(|_| synced.is_ok()).inspect(|log| log.close());
    result.and_then(|value| synced.map(|()| value))
}

//! A container's own files, as its outer view shows them: the image, and the state folder beside it.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, lchown};
use std::path::{Path, PathBuf};

use cryptfs_volume::container::{IMAGE_NAME, STATE_DIR};
use indicatif::HumanBytes;

use super::e2fs;
use crate::diagnostic::{Diagnostic, IoResultExt, Result};
use crate::os::{self, paths};
use crate::output::escape;

/// Begins the name of the empty file that says which machine has the image mounted. `MACHINE-ID.HOSTNAME` follows.
const CLAIM_PREFIX: &str = "open.";

/// The root of an outer view. It is held open, and so stays within reach when it is covered or detached.
pub struct ContainerFolder {
    root: OwnedFd,
    /// The path of the lower folder, for messages.
    pub dir: PathBuf,
}

/// The machines whose claims are in the state folder.
pub struct Claims {
    pub is_open_here: bool,
    /// The host names of the others.
    pub others: Vec<String>,
}

impl ContainerFolder {
    /// Opens the outer view that shows at `view`.
    pub fn open(view: &Path, dir: &Path) -> Result<Self> {
        Ok(Self { root: paths::open_folder(view).or_cannot("open", view)?, dir: dir.into() })
    }

    /// A path that leads to the root from this process.
    pub fn path(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.root.as_raw_fd()).into()
    }

    pub fn image_path(&self) -> PathBuf {
        self.path().join(IMAGE_NAME)
    }

    /// Opens the image, with these further flags.
    pub fn open_image(&self, is_writable: bool, flags: i32) -> Result<File> {
        let opened =
            File::options().read(true).write(is_writable).custom_flags(flags).open(self.image_path());
        opened.map_err(|error| match error.kind() {
            ErrorKind::NotFound => Diagnostic::new(
                format!("the container in {} has no image", escape(&self.dir)),
                format!(
                    "if it is being copied or synced, wait for that; else mount it with -o image, \
                     and rename a conflict copy to {IMAGE_NAME}"
                ),
            ),
            _ => Diagnostic::io("open the image in", &self.dir, error),
        })
    }

    /// The user and group whose volume this is. A folder that `sudo` has made is meant for whoever typed that.
    pub fn owner(&self) -> io::Result<(u32, u32)> {
        if !os::is_root() {
            return Ok((os::own_user(), rustix::process::getegid().as_raw()));
        }
        let (root, id) = (fs::metadata(self.path())?, |name| std::env::var(name).ok()?.parse().ok());
        let sudoer = id("SUDO_UID").zip(id("SUDO_GID")).filter(|_| root.uid() == 0);
        Ok(sudoer.unwrap_or((root.uid(), root.gid())))
    }

    /// Opens a file of the state folder for writing, and makes either if it is missing.
    pub fn create_state(&self, name: &str) -> io::Result<File> {
        let (folder, path) = (self.path().join(STATE_DIR), self.state_path(name));
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
        let file = File::options().write(true).create(true).truncate(false).mode(0o600).open(&path)?;
        [folder, path].iter().for_each(|path| self.give_to_owner(path));
        Ok(file)
    }

    /// What root makes here must not stop the backup or the rekey of the folder's owner. Some storage keeps no owners.
    pub fn give_to_owner(&self, path: &Path) {
        if let Some(root) = fs::metadata(self.path()).ok().filter(|_| os::is_root()) {
            let _ = lchown(path, Some(root.uid()), Some(root.gid()));
        }
    }

    pub fn state_path(&self, name: &str) -> PathBuf {
        self.path().join(STATE_DIR).join(name)
    }

    /// Which machines have the image mounted, or did not get to unmount it.
    pub fn claims(&self) -> Claims {
        let (own, names) = (own_claim(), self.claim_names());
        let host = |name: &String| escape(name.splitn(3, '.').last().unwrap_or_default());
        Claims {
            is_open_here: names.contains(&own),
            others: names.iter().filter(|name| **name != own).map(host).collect(),
        }
    }

    /// Refuses an image that another machine has mounted. Two kernels that both cache it would ruin it.
    pub fn check_not_open_elsewhere(&self) -> Result<()> {
        let Some(host) = self.claims().others.pop() else { return Ok(()) };
        Err(Diagnostic::new(
            format!(
                "the container in {} is open on the machine {host}, and only one machine can use it at a time",
                escape(&self.dir)
            ),
            "close it there, and let any sync finish; if that machine has crashed, or this is a copy, mount it with --force",
        ))
    }

    /// Records that this machine has the image. With `force`, it drops the claims of others.
    ///
    /// The claim is made before the others are looked for, so of two machines that race, one at least gives way.
    pub fn claim(&self, force: bool) -> Result<()> {
        for name in self.claim_names().iter().filter(|_| force) {
            fs::remove_file(self.state_path(name)).or_cannot("write to", &self.dir)?;
        }
        match self.create_state(&own_claim()) {
            // A container on full storage must still open, so that files can be deleted.
            Err(error) if matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded) => {}
            created => drop(created.or_cannot("write to", &self.dir)?),
        }
        self.check_not_open_elsewhere().inspect_err(|_| self.release())
    }

    /// Drops this machine's claim.
    pub fn release(&self) {
        let _ = fs::remove_file(self.state_path(&own_claim()));
    }

    /// Enlarges the image, which must not be mounted. If it has that size already, this finishes an interrupted run.
    pub fn grow(&self, size: u64) -> Result<()> {
        let image = self.open_image(true, 0)?;
        let now = image.metadata().or_cannot("examine the image in", &self.dir)?.len();
        if size < now {
            return Err(Diagnostic::new(
                format!("the container in {} has {}, and cannot shrink", escape(&self.dir), HumanBytes(now)),
                "give the new size in all, not what is to be added; only its files take room on the storage",
            ));
        }
        e2fs::grow(&image, size)
    }

    fn claim_names(&self) -> Vec<String> {
        let entries = fs::read_dir(self.path().join(STATE_DIR)).into_iter().flatten().flatten();
        let names = entries.filter_map(|entry| entry.file_name().into_string().ok());
        names.filter(|name| name.starts_with(CLAIM_PREFIX)).collect()
    }
}

impl AsFd for ContainerFolder {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.root.as_fd()
    }
}

/// Machines that were cloned share their ID, and others their name.
fn own_claim() -> String {
    let id = fs::read_to_string("/etc/machine-id").unwrap_or_default();
    let host = rustix::system::uname().nodename().to_string_lossy().replace('/', "_");
    format!("{CLAIM_PREFIX}{}.{host}", id.trim())
}

//! `cryptfs adopt`: finds unencrypted files, lists them, asks, and moves them into the volume.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use clap::Args;
use cryptfs_tools::Paths;
use cryptfs_tools::copy::{Adoption, AdoptionTarget};
use cryptfs_volume::{Location, Naming, VolumeLayout};

use super::convert::REMANENCE_NOTE;
use super::files::copy;
use super::files::progress::CopyProgress;
use super::files::writable::{self, ClaimedVolume};
use crate::checks::lies_within;
use crate::container::refusals;
use crate::context::Context;
use crate::control::errors;
use crate::control::handle::{self, DaemonHandle};
use crate::diagnostic::{Diagnostic, IoResultExt, Result};
use crate::open::{self, Unlocker, VolumeSpec};
use crate::os::mount_point::MountPointDir;
use crate::os::{mounts, paths};
use crate::output::{self, command_line, escape, some_paths};
use crate::secret::{NamedSecrets, confirm};

const LEFT_OUT_HINT: &str =
    "what is named above is still unencrypted: mend the causes, and run the same command again";

#[derive(Args)]
pub struct AdoptArgs {
    #[command(flatten)]
    pub volume: VolumeSpec,
    /// Take all that lies in this folder, on which no view is mounted, and not the unencrypted files of DIR
    pub view: Option<PathBuf>,
    /// Do not ask
    #[arg(long)]
    pub yes: bool,
}

/// Takes the unencrypted files of DIR, or all in the unmounted folder `view`, into the volume. With `yes` it
/// does not ask.
pub fn adopt(context: &Context, &AdoptArgs { volume: ref spec, ref view, yes }: &AdoptArgs) -> Result<()> {
    let location = spec.location()?;
    open::check_no_view(location.dir())?;
    let bare = view.as_deref().map(paths::resolve).transpose()?.filter(|view| *view != location.dir());
    let _entered = bare.as_deref().map(|view| enter_bare(&location, view)).transpose()?;
    let location = &handle::beneath_view(&location)?;
    Adopter { context, spec, yes, location, bare: bare.as_deref() }.run()
}

struct Adopter<'a> {
    context: &'a Context,
    spec: &'a VolumeSpec,
    yes: bool,
    location: &'a Location,
    /// The unmounted view's folder, if the files are taken from there.
    bare: Option<&'a Path>,
}

impl Adopter<'_> {
    fn run(&self) -> Result<()> {
        let unlocker = Unlocker::at(self.context, self.spec, self.location)?;
        let mounted = DaemonHandle::serving(self.location)?;
        let unlock = || if mounted.is_some() { unlocker.unlock() } else { writable::unlock(&unlocker) };
        // If gocryptfs has no config, only its master key tells how names are stored.
        let (naming, mut unlocked) = match unlocker.volume.naming() {
            Some(naming) => (naming, None),
            None => unlock().map(|key| (key.key().naming(), Some(key)))?,
        };
        let mut adoption = self.find(naming)?;
        if adoption.is_empty() {
            self.context.console.done(&format!("{} holds no unencrypted files.\n", escape(self.source())));
            return Ok(());
        }
        if !mounted.as_ref().is_some_and(|it| it.volume.container) {
            refusals::check_takes_files(self.location, "`cryptfs adopt` without a mount")?;
        }
        self.check_movable(&adoption)?;
        let view = mounted.as_ref().map(|found| self.usable_view(found)).transpose()?;
        if !self.yes && !io::stdin().is_terminal() {
            self.list(&adoption)?;
            return Err(Diagnostic::new(
                "nothing was changed, because there is no terminal to ask at",
                "if the files above are yours, run the same command with --yes",
            ));
        }

        if unlocked.is_none() && (view.is_none() || adoption.needs_key()) {
            unlocked = Some(unlock()?);
        }
        if let Some(key) = &unlocked {
            adoption.resolve(key.location(), key.key())?;
        }
        if adoption.entries().next().is_some() {
            self.ask(&adoption)?;
        }

        let progress = CopyProgress::new(self.context.console, "adopting", None);
        match (&mounted, &unlocked) {
            // The view may have been unmounted while the question stood open. Files must not go into the folder under it.
            (Some(_), _) => {
                let gone = || errors::daemon_gone(self.location.dir());
                let view = self.usable_view(&DaemonHandle::serving(self.location)?.ok_or_else(gone)?)?;
                adoption.move_to(AdoptionTarget::View(&view), &progress)?
            }
            (None, key) => {
                let key = key.as_ref().expect("without a view, it was unlocked");
                let claimed = ClaimedVolume::take(self.context.console, key.location(), [key])?;
                adoption.move_to(AdoptionTarget::Volume(&claimed.write_key(key)?), &progress)?
            }
        }
        let totals = progress.end("Adopted");
        if totals.copied.entries + totals.present > 0 {
            self.context.console.done(REMANENCE_NOTE);
        }
        totals.result(self.location.dir(), LEFT_OUT_HINT)?;
        if !adoption.of_other_keys.is_empty() {
            return Err(Diagnostic::new(
                format!("this key does not open the folders of {}", some_paths(&adoption.of_other_keys)),
                "run the command with the --name of the key that does, or move the files to the top of the folder",
            ));
        }
        self.check_none_left(naming)
    }

    /// Where the files lie.
    fn source(&self) -> &Path {
        self.bare.unwrap_or(self.location.dir())
    }

    fn find(&self, naming: Naming) -> Result<Adoption> {
        match self.bare {
            Some(view) => Ok(Adoption::of_bare_view(view)?),
            None if naming == Naming::Plain => Err(Diagnostic::new(
                format!(
                    "{} has plain names, so a clear file cannot lie beside its encrypted one",
                    escape(self.source())
                ),
                format!(
                    "if `cryptfs check` names unencrypted files, move them into a new folder, and run `{} FOLDER`",
                    command_line("adopt", self.location)
                ),
            )),
            None => Ok(Adoption::of_lower(self.location, &VolumeLayout::new(self.location, naming, &[]))?),
        }
    }

    /// What opens the volume must not be locked in it, and a mount's files are not the folder's own.
    fn check_movable(&self, adoption: &Adoption) -> Result<()> {
        let volume = self.spec;
        let NamedSecrets { passphrase_file, key_file, identity, .. } = &volume.secrets;
        let secrets = passphrase_file.iter().chain(key_file).chain(identity).chain(&volume.header);
        let mut secrets = secrets.map(|path| paths::resolve(path)).collect::<Result<Vec<_>, _>>()?;
        secrets.extend(std::fs::read_link("/proc/self/fd/0"));
        // If the view covers its folder, mounts below that path lie in the view, not among the stored files.
        let is_covered = self.bare.is_none() && mounts::is_covered(self.location.dir())?;
        let points = Vec::from_iter(
            mounts::all()?
                .into_iter()
                .map(|mount| mount.point)
                .filter(|point| !is_covered && point != self.source() && point.starts_with(self.source())),
        );
        for path in adoption.entries().map(|paths| self.source().join(paths.stored)) {
            if secrets.contains(&path) {
                let line = format!("{} opens the volume, and would be locked in it", escape(&path));
                return Err(Diagnostic::new(line, "keep it outside that folder"));
            }
            if let Some(point) = points.iter().find(|point| path.starts_with(point)) {
                let line = format!("{} is mounted inside {}", escape(point), escape(self.source()));
                return Err(Diagnostic::new(line, "unmount it first"));
            }
        }
        Ok(())
    }

    /// The view through which the files of a mounted volume go.
    fn usable_view(&self, DaemonHandle { volume, view, .. }: &DaemonHandle) -> Result<PathBuf> {
        let (dir, shown) = (escape(self.location.dir()), escape(view));
        let Some(mount) = mounts::view_at(view)?.filter(|mount| mount.device == volume.device) else {
            return Err(Diagnostic::new(
                format!("the volume in {dir} is mounted where this program does not see it"),
                "run this inside the `cryptfs run` or login that has it, or after that has ended",
            ));
        };
        if volume.locked {
            return Err(Diagnostic::new(
                format!("the view {shown} is locked"),
                "run `cryptfs unlock` on it first",
            ));
        }
        if mount.has("ro") {
            return Err(Diagnostic::new(
                format!("the view {shown} is read-only"),
                "run `cryptfs unmount` on it first",
            ));
        }
        Ok(view.clone())
    }

    fn list(&self, adoption: &Adoption) -> Result<()> {
        let mut text = format!("Unencrypted in {}:\n", escape(self.source()));
        for Paths { clear, stored } in adoption.entries() {
            text += &format!("  {}\n", escape(clear.unwrap_or(stored)));
        }
        output::print(&text).map_err(Diagnostic::cannot("write to standard output"))
    }

    fn ask(&self, adoption: &Adoption) -> Result<()> {
        if !self.yes || !self.context.console.quiet {
            self.list(adoption)?;
        }
        let question = format!(
            "Whoever can write to that folder could have put these there.\nMove {} into the volume?",
            output::count(adoption.entries().count() as u64, "file")
        );
        if self.yes || confirm(&question) == Some(true) {
            return Ok(());
        }
        Err(Diagnostic::new("nothing was changed", "delete what is not yours, and run the command again"))
    }

    /// Success must mean that no clear text is left, though a program may have saved more since the list was made.
    fn check_none_left(&self, naming: Naming) -> Result<()> {
        let left = Vec::from_iter(self.find(naming)?.entries().map(|paths| paths.stored));
        if left.is_empty() {
            return Ok(());
        }
        Err(Diagnostic::new(
            format!("{} still holds unencrypted files: {}", escape(self.source()), some_paths(&left)),
            "close the program that saves there, and run the same command again",
        ))
    }
}

fn enter_bare(location: &Location, view: &Path) -> Result<MountPointDir> {
    if mounts::view_at(view)?.is_some() {
        return Err(Diagnostic::new(
            format!("a view is mounted on {}, and hides what lies in that folder", escape(view)),
            format!(
                "unmount it first; `{}` takes the unencrypted files of the volume's folder",
                command_line("adopt", location)
            ),
        ));
    }
    copy::check_apart(location.dir(), view)?;
    let entered = MountPointDir::enter(view).or_cannot("read", view)?;
    let is_in_view =
        mounts::views()?.iter().any(|it| it.is_view_of(location.dir()) && lies_within(view, &it.point));
    if is_in_view || cryptfs_volume::is_volume(view) {
        return Err(Diagnostic::new(
            format!("the files in {} are encrypted already", escape(view)),
            "name the folder that the view is mounted on, while it is not mounted",
        ));
    }
    Ok(entered)
}

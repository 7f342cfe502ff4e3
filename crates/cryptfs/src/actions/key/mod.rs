//! `cryptfs key`: every refusal that needs no secret, then the key, then the new secret, then the change.

mod merge;
mod new_slot;
mod recipient;
mod recover;
mod slots;

use cryptfs_volume::keys::SlotChange;
use cryptfs_volume::{Format, Location, ReadKey, RootScan, VerifiedHeader, WriteKey, not_native};

pub use self::merge::merge;
pub use self::new_slot::NewSecrets;
pub use self::recover::{recover, recovery_key};
pub use self::slots::{PutSlotArgs, SlotList, add, change, list, remove};
use crate::context::Context;
use crate::control::handle;
use crate::diagnostic::Result;
use crate::open::{self, Unlocker, VolumeSpec};
use crate::trust::ObservedKey;

/// Reads the header of a native volume, which may be mounted and may lie beneath its own view.
fn open_native<'a>(context: &'a Context, spec: &'a VolumeSpec) -> Result<Unlocker<'a>> {
    let unlocker = Unlocker::at(context, spec, &locate(spec)?)?;
    match unlocker.volume.format() {
        Format::Native => Ok(unlocker),
        Format::Gocryptfs => Err(not_native(unlocker.location().dir())),
    }
}

/// The same without reading the header.
fn locate(spec: &VolumeSpec) -> Result<Location> {
    let location = spec.location()?;
    open::check_no_view(location.dir())?;
    handle::beneath_view(&location)
}

/// Reads the header as it is after the prompt. Fails if it is lost, as it can be with a recovery key, or is not `key`'s.
fn verified_header(key: &ReadKey) -> Result<VerifiedHeader> {
    RootScan::new(key.location())?.header()?.verify(key.native()?)
}

/// The key for changing the slots, once nothing more will be asked.
fn write_key(key: &ReadKey) -> Result<WriteKey> {
    let scan = RootScan::new(key.location())?;
    // This error names the header, and so says more than that of `for_writing`.
    scan.header()?.verify(key.native()?)?;
    key.for_writing(&scan)
}

/// Records a change in the trust store, and confirms it with `text`.
fn finish(context: &Context, key: &ReadKey, change: &SlotChange, text: &str) -> Result<()> {
    context.trust.note(&ObservedKey::read(key.location(), key.native()?), change);
    context.console.done(text);
    Ok(())
}

//! Calls udisks over the system bus. It sets up loop devices and mounts them for users who sit at the machine.
//!
//! `udisksctl` would not do, since it opens a file without `O_DIRECT`.

use std::collections::HashMap;
use std::io::{Error, ErrorKind, Result};
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Serialize;

use zbus::{Connection, DynamicType, Fd, Message, OwnedObjectPath, Variant, block_on, connection};

const UDISKS: &str = "org.freedesktop.UDisks2";
const POLKIT: &str = "org.freedesktop.PolicyKit1";
/// An unmount writes out all that is in the cache, which can take long.
const TIMEOUT: Duration = Duration::from_secs(600);

/// A connection to the system bus. Dropping it undoes nothing.
pub struct Udisks(Connection);

impl Udisks {
    pub fn connect() -> Result<Self> {
        block_on(connection::Builder::system().method_timeout(TIMEOUT).build()).map(Self).map_err(to_io)
    }

    /// Whether polkit lets this process set up a loop device and mount it, without a password. Fails if udisks is not there.
    pub fn is_permitted(&self) -> Result<bool> {
        self.call(UDISKS, "/org/freedesktop/UDisks2", "org.freedesktop.DBus.Peer.Ping", &())?;
        let name = self.0.unique_name().map(ToString::to_string).unwrap_or_default();
        let subject = ("system-bus-name", HashMap::from([("name", Variant::from(name))]));
        for action in ["org.freedesktop.udisks2.loop-setup", "org.freedesktop.udisks2.filesystem-mount"] {
            let question = (&subject, action, HashMap::<&str, &str>::new(), 0_u32, "");
            let method = format!("{POLKIT}.Authority.CheckAuthorization");
            let answer = self.call(POLKIT, "/org/freedesktop/PolicyKit1/Authority", &method, &question)?;
            let (is_permitted, ..): (bool, bool, HashMap<String, String>) =
                answer.body().deserialize().map_err(to_io)?;
            if !is_permitted {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Sets up a loop device, and gives its node. It uses direct I/O if `backing` is open for that.
    pub fn set_up_loop(&self, backing: BorrowedFd<'_>, read_only: bool) -> Result<PathBuf> {
        let body =
            (Fd::from(backing), options([("read-only", read_only.into()), ("no-part-scan", true.into())]));
        let method = format!("{UDISKS}.Manager.LoopSetup");
        let answer = self.call(UDISKS, "/org/freedesktop/UDisks2/Manager", &method, &body)?;
        let object: OwnedObjectPath = answer.body().deserialize().map_err(to_io)?;
        Ok(Path::new("/dev").join(object.rsplit('/').next().unwrap_or_default()))
    }

    /// Frees a loop device. If it is in use, the kernel frees it once that has ended.
    pub fn delete_loop(&self, node: &Path) -> Result<()> {
        self.call_on(node, "Loop.Delete", [])
    }

    /// Mounts an ext4 with `flags`, `nosuid` and `nodev`, on a new folder of udisks's choice.
    pub fn mount(&self, node: &Path, flags: &str) -> Result<()> {
        self.call_on(node, "Filesystem.Mount", [("fstype", "ext4".into()), ("options", flags.into())])
    }

    /// Unmounts a device. If that is done `lazily`, programs that are inside stay there.
    pub fn unmount(&self, node: &Path, lazily: bool) -> Result<()> {
        self.call_on(node, "Filesystem.Unmount", [("force", lazily.into())])
    }

    fn call_on<const N: usize>(
        &self,
        node: &Path,
        method: &str,
        given: [(&str, Variant<'_>); N],
    ) -> Result<()> {
        let name = node.file_name().unwrap_or_default().display();
        let object = format!("/org/freedesktop/UDisks2/block_devices/{name}");
        self.call(UDISKS, &object, &format!("{UDISKS}.{method}"), &(options(given),)).map(drop)
    }

    /// `method` begins with the name of its interface.
    fn call(
        &self,
        service: &str,
        object: &str,
        method: &str,
        body: &(impl Serialize + DynamicType),
    ) -> Result<Message> {
        let (interface, method) = method.rsplit_once('.').expect("it has an interface");
        block_on(self.0.call_method(Some(service), object, Some(interface), method, body)).map_err(to_io)
    }
}

/// No call waits for an administrator's password, since nobody may be there to see the question.
fn options<'a, const N: usize>(given: [(&'a str, Variant<'a>); N]) -> HashMap<&'a str, Variant<'a>> {
    given.into_iter().chain([("auth.no_user_interaction", true.into())]).collect()
}

fn to_io(error: zbus::Error) -> Error {
    let zbus::Error::MethodError(name, text, _) = &error else { return Error::other(error) };
    let (name, text) = (name.rsplit('.').next().unwrap_or_default(), text.clone().unwrap_or_default());
    let kind = match name {
        "ServiceUnknown" => ErrorKind::NotFound,
        "AlreadyMounted" => ErrorKind::AlreadyExists,
        _ if name.starts_with("NotAuthorized") => ErrorKind::PermissionDenied,
        _ => ErrorKind::Other,
    };
    Error::new(kind, text.trim())
}

//! AppArmor as Ubuntu sets it up. The profile and the rules that the package adds are in `dist/apparmor`.

use std::path::Path;
use std::{fs, io};

const LABEL: &str = "/proc/thread-self/attr/apparmor/current";

/// The calling thread's profile and its mode, or nothing without AppArmor.
fn label() -> Option<String> {
    fs::read_to_string(LABEL).ok().map(|label| label.trim_end().to_owned())
}

/// Gives up the package's profile, and with it the right to use capabilities in a new user namespace.
///
/// Programs that this process starts would otherwise inherit that right. An administrator's profile stays.
/// The kernel changes only the calling thread, so the process must have no other.
pub fn leave_profile() -> io::Result<()> {
    match label().as_deref() {
        Some("cryptfs (unconfined)") => fs::write(LABEL, "changeprofile unconfined"),
        _ => Ok(()),
    }
}

/// Whether AppArmor may be what denies this process a user namespace, or capabilities in it.
pub fn restricts_user_namespaces() -> bool {
    let setting = fs::read_to_string("/proc/sys/kernel/apparmor_restrict_unprivileged_userns");
    setting.is_ok_and(|setting| setting.trim() == "1") || label().is_some_and(|it| it.ends_with("(enforce)"))
}

/// Whether `error` is `fusermount3` saying that the kernel gave it `EACCES`, and AppArmor has a profile for it.
pub fn may_have_refused_fusermount(error: &io::Error) -> bool {
    let said = error.to_string();
    // The program is set-user-ID root, so modes do not stop its mount(2) or umount(2).
    let was_refused = ["mount failed", "failed to unmount"].iter().any(|words| said.contains(words))
        && said.trim_end().ends_with("Permission denied");
    // Only root may list the profiles that are loaded.
    was_refused && label().is_some() && Path::new("/etc/apparmor.d/fusermount3").exists()
}

//! Mounting through the system's own programs: mount(8), pam_mount and systemd's. Also the manual's commands.

mod agents;
mod apparmor;
mod arguments;
mod fstab;
mod generator;
mod machine;
mod manual;
mod pam_mount;
mod units;

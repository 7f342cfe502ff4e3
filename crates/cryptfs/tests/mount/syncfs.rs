//! `syncfs` on a view, which most kernels keep to themselves.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::path::Path;

use lowerfs::device_of;
use rustix::mount::{MountFlags, UnmountFlags, mount, unmount};
use test_support::*;
use wrapfs::MountOptions;
use wrapfs::internal::{MountTarget, ServeOptions, await_workers, serve};

use crate::Passthrough;

/// Whether the disk under `stored` has its first page.
fn is_on_disk(sandbox: &Sandbox, stored: &Path) -> bool {
    let image = fs::read(sandbox.join("disk.img")).unwrap();
    memchr::memmem::find(&image, &fs::read(stored).unwrap()[..4096]).is_some()
}

#[test]
fn a_write_reaches_the_disk_though_nobody_syncs_and_then_the_timer_stops() {
    run(|sandbox| {
        chmod(sandbox.ext4("disk", 16), 0o777);
        let view = User::nobody().run(|| sandbox.volume("disk/lower").mount(""));
        let stored =
            User::nobody().run(|| stored_by(&view, || fs::write(view.join("file"), "text").unwrap()));
        // The kernel by itself would take half a minute, which is longer than this waits.
        eventually("it is on the disk", || is_on_disk(sandbox, &stored));
        let daemon = view.daemon();
        let tasks = list(daemon.proc("task")).into_iter().map(|task| daemon.proc("task").join(task));
        let read = |path| fs::read_to_string(path).unwrap();
        let syncer = tasks.into_iter().find(|task| read(task.join("comm")) == "wrapfs-syncer\n").unwrap();
        eventually("it waits without a timeout", || {
            let call = read(syncer.join("syscall"));
            let words = Vec::from_iter(call.split(' '));
            words[0] == libc::SYS_futex.to_string() && words[4] == "0x0"
        });
    });
}

/// Unmounting `fuseblk` in any other way waits for an answer that fuser gives only once all its threads have ended.
struct ForcedUnmount<'a>(&'a Path);

impl Drop for ForcedUnmount<'_> {
    fn drop(&mut self) {
        unmount(self.0, UnmountFlags::FORCE | UnmountFlags::DETACH).unwrap();
    }
}

/// From Linux 6.18 the kernel sends the request for any mount of the type `fuseblk`. Views get the same one later.
#[test]
fn where_the_kernel_passes_it_on_the_data_is_on_the_disk_when_it_returns() {
    run(|sandbox| {
        let (disk, view) = (sandbox.ext4("disk", 16), sandbox.folder("view"));
        File::create(sandbox.join("unused")).unwrap().set_len(MIB as u64).unwrap();
        let device = sandbox.command("losetup").args(["--find", "--show", "unused"]).succeeds();
        let connection = File::options().read(true).write(true).open("/dev/fuse").unwrap();
        let data = format!("fd={},rootmode=40000,user_id=0,group_id=0", connection.as_raw_fd());
        let data = std::ffi::CString::new(data).unwrap();
        let mounted = mount(device.trim(), &view, "fuseblk", MountFlags::empty(), data.as_c_str());
        // The loop device then goes with the mount.
        sandbox.command("losetup").args(["--detach", device.trim()]).succeeds();
        mounted.unwrap();
        let guard = ForcedUnmount(&view);

        let (major, minor) = device_of(&view).unwrap();
        let site =
            MountTarget::Mounted { connection: connection.into(), device: rustix::fs::makedev(major, minor) };
        let lower = File::open(&disk).unwrap().into();
        let (session, _) =
            serve(Some(Passthrough), lower, site, &MountOptions::default(), ServeOptions::default()).unwrap();
        await_workers(&view).unwrap();
        fs::write(view.join("file"), noise(1, 4096)).unwrap();
        rustix::fs::syncfs(File::open(&view).unwrap()).unwrap();
        let is_stored = is_on_disk(sandbox, &disk.join("file"));
        drop(guard);
        session.wait().unwrap();
        let release = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap();
        if release.split('.').map_while(|part| part.parse::<u32>().ok()).lt([6, 18]) {
            skip("this kernel passes syncfs on to no daemon");
        }
        assert!(is_stored);
    });
}

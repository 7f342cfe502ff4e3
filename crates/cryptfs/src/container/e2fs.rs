//! Makes, checks and grows an image, with the programs of e2fsprogs.

use std::fs::File;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::{Command, Output};

use cryptfs_volume::container::IMAGE_NAME;

use crate::diagnostic::{Diagnostic, Result, cannot_run};
use crate::output::escape;

pub const BLOCK_SIZE: u64 = 4096;
pub const INODE_SIZE: u64 = 256;

/// Each is named, so that the machine's `mke2fs.conf` adds none that an older kernel lacks. With `meta_bg`, growing adds
/// groups and moves nothing, so a crash in the middle of it loses no file.
const FEATURES: &str = "none,has_journal,extent,64bit,flex_bg,meta_bg,metadata_csum,sparse_super,large_file,huge_file,\
                        filetype,dir_index,dir_nlink,extra_isize,ext_attr";
/// Every 253rd block begins where a stored page does: 253 × 4,096 = 256 × 4,048.
const ALIGNED_BLOCKS: u64 = 253;
/// The first sixteen inode tables end before this block.
const AFTER_FIRST_TABLES: u64 = 20_000;

/// This much room of deleted files is not worth a full check.
const TRIM_SLACK: u64 = 16 << 20;

/// The programs get the open image as their standard input, and open it again by this path. No other path leads to it.
const IMAGE_PATH: &str = "/proc/self/fd/0";

/// The journal's size in a new image of `size` bytes. It stays as it is when the image grows.
pub fn journal_size(size: u64) -> u64 {
    ((size / 256) >> 20).clamp(4, 128) << 20
}

/// Fails unless e2fsprogs is installed.
pub fn check_installed() -> Result<()> {
    output(program("mke2fs").arg("-V")).map(drop)
}

/// Makes a file system that fills `image`, which has `size` bytes and no data. Its root belongs to `owner`.
pub fn create(image: &File, size: u64, (uid, gid): (u32, u32)) -> Result<()> {
    // The journal's superblock is the one thing that is rewritten in place and that no replay can restore. So it must lie
    // within one stored page, which a power cut leaves old or new.
    let journal_start = (size / BLOCK_SIZE / 8).min(AFTER_FIRST_TABLES).next_multiple_of(ALIGNED_BLOCKS);
    let mut mke2fs = program("mke2fs");
    mke2fs.args(["-q", "-F", "-t", "ext4", "-O", FEATURES, "-m", "0", "-i", "8192", "-e", "remount-ro"]);
    mke2fs.args([format!("-b{BLOCK_SIZE}"), format!("-I{INODE_SIZE}"), format!("-Eroot_owner={uid}:{gid}")]);
    mke2fs.arg(format!("-Jsize={},location={journal_start}", journal_size(size) >> 20));
    Report::of(mke2fs.arg(IMAGE_PATH), image)?.unless_above(0, "make").map(drop)
}

/// Replays the journal, and mends what a crash can leave. It takes no time if the image was closed properly.
///
/// The kernel's own replay is not enough. It first checks the group descriptors, and before Linux 6.11 it takes a commit
/// block that is half old for damage. Either can span two stored pages.
pub fn recover(image: &File) -> Result<()> {
    Report::of(program("e2fsck").args(["-p", IMAGE_PATH]), image)?.unless_above(MENDED, "use").map(drop)
}

/// Enlarges the image and its file system to `size` bytes.
pub fn grow(image: &File, size: u64) -> Result<()> {
    Report::of(program("e2fsck").args(["-p", "-f", IMAGE_PATH]), image)?.unless_above(MENDED, "grow")?;
    image.set_len(size).and_then(|()| image.sync_all()).map_err(Diagnostic::cannot("enlarge the image"))?;
    Report::of(program("resize2fs").arg(IMAGE_PATH), image)?.unless_above(0, "grow").map(drop)
}

/// Sets or clears these default mount options, which the superblock holds.
pub fn set_mount_options<const N: usize>(image: &File, options: [(&str, bool); N]) -> Result<()> {
    let list = options.map(|(name, is_set)| format!("{}{name}", if is_set { "" } else { "^" })).join(",");
    Report::of(program("tune2fs").args(["-o", &list, IMAGE_PATH]), image)?.unless_above(0, "use").map(drop)
}

/// Makes holes of the free blocks of an image that is not mounted. That takes as long as a full check, so it is left
/// until they take much room.
pub fn trim(image: &File) -> Result<()> {
    let check =
        |flags| Report::of(program("e2fsck").args([flags, IMAGE_PATH]), image)?.unless_above(MENDED, "use");
    // The last line ends in "USED/ALL files, USED/ALL blocks".
    let summary = check("-p")?.lines.pop().unwrap_or_default();
    let numbers = Vec::from_iter(summary.split([' ', '/']).filter_map(|word| word.parse::<u64>().ok()));
    let [files, inodes, blocks, _] = numbers[..] else { return Ok(()) };
    // The unused parts of the inode tables count as used blocks, and are holes.
    let used = (blocks * BLOCK_SIZE).saturating_sub(inodes.saturating_sub(files) * INODE_SIZE);
    if image.metadata().is_ok_and(|it| it.blocks() * 512 > used + used / 16 + TRIM_SLACK) {
        // A run that mends anything discards nothing, and the first one has to make `lost+found`.
        if check("-pfEdiscard")?.code != 0 {
            check("-pfEdiscard")?;
        }
    }
    Ok(())
}

/// The exit codes of `e2fsck` up to this one mean that the file system is sound now.
const MENDED: i32 = 3;

/// What a program has said about the image.
pub struct Report {
    code: i32,
    /// Its lines, escaped, without those that only tell of its progress.
    pub lines: Vec<String>,
}

impl Report {
    fn of(command: &mut Command, image: &File) -> Result<Self> {
        let image = image.try_clone().map_err(Diagnostic::cannot("open the image"))?;
        let Output { status, stdout, stderr } = output(command.stdin(image))?;
        let text = String::from_utf8_lossy(&[stdout, stderr].concat()).replace(IMAGE_PATH, IMAGE_NAME);
        let banner = format!("{} 1.", command.get_program().display());
        let is_news =
            |line: &&str| !(line.is_empty() || line.starts_with("Pass ") || line.starts_with(&banner));
        let lines = text.lines().map(str::trim).filter(is_news).map(escape).collect();
        Ok(Self { code: status.code().unwrap_or(i32::MAX), lines })
    }

    fn unless_above(self, worst: i32, action: &str) -> Result<Self> {
        if self.code <= worst {
            return Ok(self);
        }
        Err(Diagnostic::new(
            format!(
                "cannot {action} the container's file system: {}",
                self.lines[..self.lines.len().min(4)].join(" ")
            ),
            "if the storage is full, free some room there; else `cryptfs check` shows what is wrong",
        ))
    }
}

fn program(name: &str) -> Command {
    // An ordinary user's PATH lacks these folders on Debian.
    let mut search = std::env::var_os("PATH").unwrap_or_else(|| "/usr/bin".into());
    search.push(":/usr/sbin:/sbin");
    let mut command = Command::new(name);
    command.env("PATH", search).env("LC_ALL", "C");
    command
}

fn output(command: &mut Command) -> Result<Output> {
    command.output().map_err(|error| match error.kind() {
        ErrorKind::NotFound => Diagnostic::new(
            format!(
                "a container needs the program {}, which is not installed",
                command.get_program().display()
            ),
            "install the package e2fsprogs",
        ),
        _ => cannot_run(Path::new(command.get_program()), error),
    })
}

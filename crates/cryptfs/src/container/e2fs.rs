//! Makes, checks and grows an image, with the programs of e2fsprogs.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use cryptfs_tools::check::InnerFiles;
use cryptfs_volume::container::IMAGE_NAME;
use rustix::io::{FdFlags, fcntl_setfd};

use crate::diagnostic::{Diagnostic, Result, cannot_run};
use crate::output::escape;

pub const BLOCK_SIZE: u64 = 4096;
pub const INODE_SIZE: u64 = 256;

/// Each is named, so that the machine's `mke2fs.conf` adds none that an older kernel lacks. With `meta_bg`, growing adds
/// groups and moves nothing, so a crash in the middle of it loses no file.
const FEATURES: &str = "none,has_journal,extent,64bit,flex_bg,meta_bg,metadata_csum,sparse_super,large_file,huge_file,\
                        filetype,dir_index,dir_nlink,extra_isize,ext_attr";
/// Blocks in a group: the usual number, or fewer if that would make one group. The second has the superblock's backup.
const GROUP_SIZES: [u64; 2] = [32_768, 4096];
/// Every 253rd block begins where a stored page does: 253 × 4,096 = 256 × 4,048.
const ALIGNED_BLOCKS: u64 = 253;
/// The first sixteen inode tables end before this block.
const AFTER_FIRST_TABLES: u64 = 20_000;

/// The exit codes of `e2fsck` up to this one mean that the file system is sound now.
const MENDED: i32 = 3;
const QUOTED_LINES: usize = 5;
/// The owners of at most this many damaged blocks are looked up. Their numbers must fit into one argument.
const MAX_LOOKED_UP: usize = 8192;
const SUPERBLOCK_START: u64 = 1024;
/// The last word of `s_jnl_blocks`.
const JOURNAL_SIZE_OFFSET: u64 = 0x14c;
const MAGIC: u16 = 0xef53;
const MAGIC_OFFSET: u64 = 56;
const ROOT_INODE: u64 = 2;
/// This much room of deleted files is not worth a full check.
const TRIM_SLACK: u64 = 16 << 20;

/// The programs get the open image as their standard input, and open it again by this path. No other path leads to it.
const IMAGE_PATH: &str = "/proc/self/fd/0";

/// The size of the journal, as the superblock's copy of its inode has it.
pub fn journal_size(image: &File) -> io::Result<u64> {
    let mut size = [0; 4];
    image.read_exact_at(&mut size, SUPERBLOCK_START + JOURNAL_SIZE_OFFSET)?;
    Ok(u32::from_le_bytes(size).into())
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
    // The journal takes its room on the storage at once.
    let storage = rustix::fs::fstatvfs(image).map_err(Diagnostic::cannot("examine the storage"))?;
    let journal_mib =
        ((size / 256).min(storage.f_bavail.saturating_mul(storage.f_frsize) / 8) >> 20).clamp(4, 128);
    let mut mke2fs = program("mke2fs");
    mke2fs.args(["-q", "-F", "-t", "ext4", "-O", FEATURES, "-m", "0", "-i", "8192", "-e", "remount-ro"]);
    mke2fs.args([format!("-b{BLOCK_SIZE}"), format!("-I{INODE_SIZE}"), format!("-Eroot_owner={uid}:{gid}")]);
    let group = GROUP_SIZES.into_iter().find(|blocks| blocks * BLOCK_SIZE * 2 <= size);
    mke2fs.arg(format!("-g{}", group.expect("the smallest container has two small groups")));
    mke2fs.arg(format!("-Jsize={},location={journal_start}", journal_mib));
    Report::of(mke2fs.arg(IMAGE_PATH), image)?.unless_above(0, "make")
}

/// Replays the journal, and mends what a crash can leave. It takes no time if the image was closed properly.
///
/// The kernel's own replay is not enough. It first checks the group descriptors, and before Linux 6.11 it takes a commit
/// block that is half old for damage. Either can span two stored pages.
pub fn recover(image: &File) -> Result<()> {
    Report::of(program("e2fsck").args(["-p", IMAGE_PATH]), image)?.unless_above(MENDED, "use")
}

/// Enlarges the image and its file system to `size` bytes.
pub fn grow(image: &File, size: u64) -> Result<()> {
    Report::of(program("e2fsck").args(["-p", "-f", IMAGE_PATH]), image)?.unless_above(MENDED, "grow")?;
    image.set_len(size).and_then(|()| image.sync_all()).map_err(Diagnostic::cannot("enlarge the image"))?;
    Report::of(program("resize2fs").arg(IMAGE_PATH), image)?.unless_above(0, "grow")
}

/// Sets or clears these default mount options, which the superblock holds.
pub fn set_mount_options<const N: usize>(image: &File, options: [(&str, bool); N]) -> Result<()> {
    let list = options.map(|(name, is_set)| format!("{}{name}", if is_set { "" } else { "^" })).join(",");
    Report::of(program("tune2fs").args(["-o", &list, IMAGE_PATH]), image)?.unless_above(0, "use")
}

/// Makes holes of the free blocks of an image that is not mounted. That takes as long as a full check, so it is left
/// until they take much room.
pub fn trim(image: &File) -> Result<()> {
    let check = |flags| Report::of(program("e2fsck").args([flags, IMAGE_PATH]), image);
    // The last line ends in "USED/ALL files, USED/ALL blocks".
    let summary = check("-p")?.lines().pop().unwrap_or_default();
    let numbers = Vec::from_iter(summary.split([' ', '/']).filter_map(|word| word.parse::<u64>().ok()));
    let [files, inodes, blocks, _] = numbers[..] else { return Ok(()) };
    // The unused parts of the inode tables count as used blocks, and are holes.
    let used = (blocks * BLOCK_SIZE).saturating_sub(inodes.saturating_sub(files) * INODE_SIZE);
    let is_worth_it = image.metadata().is_ok_and(|it| it.blocks() * 512 > used + used / 16 + TRIM_SLACK);
    // A run that mends anything discards nothing, and the first one has to make `lost+found`.
    if is_worth_it && check("-pfEdiscard")?.code != 0 {
        return check("-pfEdiscard")?.unless_above(MENDED, "use");
    }
    Ok(())
}

/// What `e2fsck` has to say, if the file system is damaged. It changes nothing.
pub fn faults(image: &File) -> Result<Option<Vec<String>>> {
    let report = Report::of(program("e2fsck").args(["-n", "-f", IMAGE_PATH]), image)?;
    Ok((report.code != 0).then(|| report.lines()))
}

/// Mends all that is wrong, and first writes each block that it replaces to `undo`, as `e2undo` reads that.
pub fn repair(image: &File, undo: File) -> Result<()> {
    // The program inherits the descriptor, since no other path leads to that file either.
    fcntl_setfd(&undo, FdFlags::empty()).map_err(Diagnostic::cannot("open the undo file"))?;
    let mut e2fsck = program("e2fsck");
    e2fsck.args(backup_superblock(image));
    e2fsck.args(["-y", "-f", "-z", &format!("/proc/self/fd/{}", undo.as_raw_fd()), IMAGE_PATH]);
    Report::of(&mut e2fsck, image)?.unless_above(MENDED, "repair")
}

/// The flags that lead `e2fsck` to the backup of a superblock that is lost. Its own search needs a device's size.
fn backup_superblock(image: &File) -> Vec<String> {
    let is_superblock = |offset: u64| {
        let mut magic = [0; 2];
        image.read_exact_at(&mut magic, offset + MAGIC_OFFSET).is_ok() && u16::from_le_bytes(magic) == MAGIC
    };
    let backup = GROUP_SIZES
        .into_iter()
        .rev()
        .find(|block| !is_superblock(SUPERBLOCK_START) && is_superblock(block * BLOCK_SIZE));
    backup.into_iter().flat_map(|block| [format!("-b{block}"), format!("-B{BLOCK_SIZE}")]).collect()
}

/// The files and folders that hold any of these bytes of the image.
pub fn files_at(image: &File, ranges: &[Range<u64>]) -> Result<InnerFiles> {
    let mut blocks = ranges.iter().flat_map(|bytes| bytes.start / BLOCK_SIZE..bytes.end.div_ceil(BLOCK_SIZE));
    let (owners, has_all_owners) = look_up("icheck", blocks.by_ref().take(MAX_LOOKED_UP), image)?;
    let inodes = BTreeSet::from_iter(owners.iter().filter_map(|inode| inode.to_str()?.parse().ok()));
    let (names, has_all_names) = look_up("ncheck", inodes.iter().copied(), image)?;
    let in_view = |name: &OsString| Path::new(name).components().skip(1).collect::<PathBuf>();
    let root = inodes.contains(&ROOT_INODE).then(|| ".".into());
    let paths = names.iter().map(in_view).filter(|path| path.components().next().is_some()).chain(root);
    let is_complete = has_all_owners && has_all_names && blocks.next().is_none();
    Ok(InnerFiles { paths: BTreeSet::from_iter(paths).into_iter().collect(), is_complete })
}

/// The second column of the table that a `request` of `debugfs` prints for these numbers, and whether it met no error.
fn look_up(request: &str, numbers: impl Iterator<Item = u64>, image: &File) -> Result<(Vec<OsString>, bool)> {
    let numbers = String::from_iter(numbers.map(|number| format!(" {number}")));
    if numbers.is_empty() {
        return Ok((Vec::new(), true));
    }
    // With -c it does without the bitmaps, which may be what is damaged.
    let report =
        Report::of(program("debugfs").args(["-c", "-R", &format!("{request}{numbers}"), IMAGE_PATH]), image)?;
    let rows = report.stdout.split(|&byte| byte == b'\n').skip(1);
    let column = rows.filter_map(|row| row.splitn(2, |&byte| byte == b'\t').nth(1));
    let has_failed = report.stdout.is_empty() || String::from_utf8_lossy(&report.stderr).contains(request);
    Ok((column.map(|value| OsStr::from_bytes(value).into()).collect(), !has_failed))
}

/// The first of a program's lines, as one.
pub fn summary(lines: &[String]) -> String {
    let more = if lines.len() > QUOTED_LINES { " ..." } else { "" };
    lines[..lines.len().min(QUOTED_LINES)].join(" ") + more
}

/// How a program has ended.
struct Report {
    name: String,
    code: i32,
    stdout: Vec<u8>,
    stderr: Vec<u8>,
}

impl Report {
    fn of(command: &mut Command, image: &File) -> Result<Self> {
        let image = image.try_clone().map_err(Diagnostic::cannot("open the image"))?;
        let Output { status, stdout, stderr } = output(command.stdin(image))?;
        Ok(Self {
            name: escape(command.get_program()),
            code: status.code().unwrap_or(i32::MAX),
            stdout,
            stderr,
        })
    }

    /// What it has printed, escaped, without its version and its progress.
    fn lines(&self) -> Vec<String> {
        let text = String::from_utf8_lossy(&[&self.stdout[..], &self.stderr].concat())
            .replace(IMAGE_PATH, IMAGE_NAME);
        let version = format!("{} 1.", self.name);
        let is_news =
            |line: &&str| !(line.is_empty() || line.starts_with("Pass ") || line.starts_with(&version));
        text.lines().map(str::trim).filter(is_news).map(escape).collect()
    }

    fn unless_above(self, worst: i32, action: &str) -> Result<()> {
        if self.code <= worst {
            return Ok(());
        }
        Err(Diagnostic::new(
            format!("cannot {action} the container's file system: {}", summary(&self.lines())),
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

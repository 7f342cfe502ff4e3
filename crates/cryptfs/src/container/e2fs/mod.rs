//! Makes, checks and grows an image, with the programs of e2fsprogs.

mod owners;
mod program;
mod superblock;

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;

use indicatif::HumanBytes;
use lowerfs::paths::proc_path;
use rustix::fs::OFlags;
use rustix::io::{FdFlags, fcntl_setfd};

pub use self::owners::files_at;
pub use self::program::summary;
use self::program::{IMAGE_PATH, Report, output, program};
pub use self::superblock::Superblock;
use super::folder::ContainerFolder;
use crate::diagnostic::{Diagnostic, IoResultExt, Result};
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

const MIN_JOURNAL: u64 = 4 << 20;
const MAX_JOURNAL: u64 = 64 << 20;

/// The exit codes of `e2fsck` up to this one mean that the file system is sound now.
const MENDED: i32 = 3;
/// This much room of deleted files is not worth a full check.
const TRIM_SLACK: u64 = 16 << 20;

/// Fails unless e2fsprogs is installed.
pub fn check_installed() -> Result<()> {
    output(program("mke2fs").arg("-V")).map(drop)
}

/// Makes a file system that fills `image`, which has `size` bytes and no data. Its root belongs to `owner`.
pub fn create(image: &File, size: u64, free_room: u64, (uid, gid): (u32, u32)) -> Result<()> {
    // The journal's superblock is the one thing that is rewritten in place and that no replay can restore. So it must lie
    // within one stored page, which a power cut leaves old or new.
    let journal_start = (size / BLOCK_SIZE / 8).min(AFTER_FIRST_TABLES).next_multiple_of(ALIGNED_BLOCKS);
    // The journal takes its room on the storage at once, and the ballast as much again.
    let journal_mib = (size / 256).min(free_room / 16).clamp(MIN_JOURNAL, MAX_JOURNAL) >> 20;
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
pub fn recover(folder: &ContainerFolder, image: &File) -> Result<()> {
    let superblock = Superblock::of(image);
    if !superblock.as_ref().is_some_and(Superblock::is_clean) {
        make_room(folder, superblock, 0)?;
    }
    Report::of(program("e2fsck").args(["-p", IMAGE_PATH]), image)?.unless_above(MENDED, "use")
}

/// Enlarges an image that is not mounted. If it has `size` bytes already, this finishes an interrupted run.
pub fn grow(folder: &ContainerFolder, size: u64) -> Result<()> {
    let image = &folder.open_image(true, OFlags::empty())?;
    let now = image.metadata().or_cannot("examine the image in", &folder.dir)?.len();
    if size < now {
        return Err(Diagnostic::new(
            format!("the container in {} has {}, and cannot shrink", escape(&folder.dir), HumanBytes(now)),
            "give the new size in all, not what is to be added; only its files take room on the storage",
        ));
    }
    // Each new group of 128 MiB gets two bitmaps at most, and each of those can span two stored pages.
    make_room(folder, Superblock::of(image), (size - now) >> 13)?;
    Report::of(program("e2fsck").args(["-p", "-f", IMAGE_PATH]), image)?.unless_above(MENDED, "grow")?;
    image.set_len(size).and_then(|()| image.sync_all()).map_err(Diagnostic::cannot("enlarge the image"))?;
    Report::of(program("resize2fs").arg(IMAGE_PATH), image)?.unless_above(0, "grow")
}

/// Fails unless the storage can take the whole journal and `more` bytes.
fn make_room(folder: &ContainerFolder, superblock: Option<Superblock>, more: u64) -> Result<()> {
    folder.make_room(superblock.map_or(MIN_JOURNAL, |it| it.journal_size().min(MAX_JOURNAL)) + more)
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

/// The bytes that the file system has, and that an image which was cut short lacks.
pub fn missing_bytes(image: &File) -> Option<Range<u64>> {
    Some(image.metadata().ok()?.len()..Superblock::of(image)?.size()).filter(|bytes| !bytes.is_empty())
}

/// What `e2fsck` has to say, if the file system is damaged. It changes nothing.
pub fn faults(image: &File) -> Result<Option<Vec<String>>> {
    let report = Report::of(program("e2fsck").args(["-n", "-f", IMAGE_PATH]), image)?;
    // It tells of a short image, and yet exits with 0.
    Ok((report.code != 0 || missing_bytes(image).is_some()).then(|| report.lines()))
}

/// Mends all that is wrong, and first writes each block that it replaces to `undo`, as `e2undo` reads that.
pub fn repair(folder: &ContainerFolder, image: &File, undo: File) -> Result<()> {
    make_room(folder, Superblock::of(image), 0)?;
    let restored = missing_bytes(image).map(|bytes| image.set_len(bytes.end)).transpose();
    restored.map_err(Diagnostic::cannot("enlarge the image"))?;
    // The program inherits the descriptor, since no other path leads to that file either.
    fcntl_setfd(&undo, FdFlags::empty()).map_err(Diagnostic::cannot("open the undo file"))?;
    let mut e2fsck = program("e2fsck");
    // Its own search for a backup of the superblock fails on a file.
    if Report::of(program("dumpe2fs").args(["-h", IMAGE_PATH]), image)?.code != 0 {
        let backup =
            GROUP_SIZES.into_iter().rev().find(|&block| Superblock::in_block(image, block).is_some());
        e2fsck.args(backup.iter().flat_map(|block| [format!("-b{block}"), format!("-B{BLOCK_SIZE}")]));
    }
    e2fsck.args(["-y", "-f", "-z"]).arg(proc_path(&undo)).arg(IMAGE_PATH);
    Report::of(&mut e2fsck, image)?.unless_above(MENDED, "repair")
}

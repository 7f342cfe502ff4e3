//! The random operations on names and metadata.

use std::fs::{self, File, OpenOptions, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, FileType, Mode, RenameFlags, XattrFlags};

use super::compare::{agree, agree_if_supported};
use super::files::ModelFile;
use super::generator::Generator;
use super::kernel::{FakeKernel, plain_metadata, plain_tree};
use super::step_log::StepLog;
use crate::Layer;
use crate::tree::{AccessMode, AttrChanges, NewNode, NodeId, Tree};

const MAX_OPEN: usize = 5;
/// Keeps the plain folder's paths within `PATH_MAX`.
const MAX_FOLDERS: usize = 10;

pub(super) struct ModelRun<'a, L: Layer> {
    kernel: FakeKernel<L>,
    random: Generator,
    log: &'a StepLog,
    open: Vec<ModelFile>,
}

impl<'a, L: Layer> ModelRun<'a, L> {
    pub(super) fn new(kernel: FakeKernel<L>, random: Generator, log: &'a StepLog) -> Self {
        Self { kernel, random, log, open: Vec::new() }
    }

    pub(super) fn run(mut self, steps: usize) {
        (0..steps).for_each(|_| self.step());
        while !self.open.is_empty() {
            self.close_oldest();
        }
        self.kernel.finish();
    }

    fn step(&mut self) {
        let entries = plain_tree(&self.kernel.root);
        let folders = Vec::from_iter(entries.iter().filter(|entry| plain_metadata(entry).is_dir()));
        let existing = self.random.pick(&entries).clone();
        let place = self.random.pick(&folders).join(self.random.name());
        let is_root = existing == self.kernel.root;
        match self.random.rng.u8(..30) {
            0..3 => self.create(&place),
            3..6 => self.make(&place, &existing, folders.len() < MAX_FOLDERS),
            6..9 if !is_root => self.rename(&existing, &place),
            9..12 => self.remove(if is_root { &place } else { &existing }),
            12 => {
                self.log_step("look up", &place);
                self.kernel.look_up(&place);
            }
            13..15 => {
                self.log_step("compare", &existing);
                self.kernel.compare_entry(&existing, self.random.rng.usize(1..4));
            }
            15..17 => self.change_metadata(&existing),
            17..19 => self.open_or_forget(&existing),
            _ if self.open.is_empty() => {}
            _ => self.random.pick(&self.open).step(&self.kernel, &mut self.random, self.log),
        }
    }

    fn create(&mut self, path: &Path) {
        self.log_step("create", path);
        let (parent, name) = self.kernel.parent_and_name(path);
        let plain = OpenOptions::new().read(true).write(true).create_new(true).mode(0o640).open(path);
        let ours = self.kernel.tree.create(parent, name, 0o640, AccessMode::Write);
        if let Some((entry, file)) = self.log.outcome(agree(ours, plain)) {
            self.kernel.count(path, &entry);
            self.keep_open(entry.id, file, path);
        }
    }

    fn make(&mut self, path: &Path, existing: &Path, folder_allowed: bool) {
        let (parent, name) = self.kernel.parent_and_name(path);
        let target = self.random.target();
        let (new, plain) = match self.random.rng.u8(..6) {
            0..3 if folder_allowed => {
                self.log_step("make the folder", path);
                (NewNode::Dir { mode: 0o750 }, fs::DirBuilder::new().mode(0o750).create(path))
            }
            3 => {
                self.log_step(&format!("make a symbolic link of {} bytes at", target.len()), path);
                (NewNode::Symlink { target: target.as_bytes() }, symlink(&target, path))
            }
            4 => {
                self.log_step("make the pipe", path);
                let plain = rustix::fs::mknodat(CWD, path, FileType::Fifo, Mode::RUSR | Mode::WUSR, 0);
                (NewNode::Special { mode: libc::S_IFIFO | 0o600, device: 0 }, plain.map_err(Into::into))
            }
            _ => {
                self.log_step(&format!("link {} to", self.kernel.show(existing)), path);
                (NewNode::HardLink { to: self.kernel.node(existing) }, fs::hard_link(existing, path))
            }
        };
        let ours = self.kernel.tree.make(parent, name, new);
        if let Some((entry, ())) = self.log.outcome(agree(ours, plain)) {
            self.kernel.count(path, &entry);
        }
    }

    fn rename(&mut self, from: &Path, to: &Path) {
        let replace = RenameFlags::empty();
        let flags = *self.random.pick(&[replace, replace, RenameFlags::NOREPLACE, RenameFlags::EXCHANGE]);
        let how = flags.iter_names().next().map(|(name, _)| format!(" with {name}")).unwrap_or_default();
        self.log_step(&format!("rename {}{how} to", self.kernel.show(from)), to);
        let (old, new) = (self.kernel.parent_and_name(from), self.kernel.parent_and_name(to));
        let plain = || rustix::fs::renameat_with(CWD, from, CWD, to, flags);
        self.deleting(to, |tree| agree(tree.rename(old, new, flags), plain()));
    }

    fn remove(&mut self, path: &Path) {
        let as_folder = self.random.rng.u8(..3) == 0;
        self.log_step(if as_folder { "rmdir" } else { "unlink" }, path);
        let (parent, name) = self.kernel.parent_and_name(path);
        self.deleting(path, |tree| {
            if as_folder {
                agree(tree.rmdir(parent, name), fs::remove_dir(path))
            } else {
                agree(tree.unlink(parent, name), fs::remove_file(path))
            }
        });
    }

    /// Runs an operation that may delete what is at `path`, which the kernel would then forget.
    fn deleting(&mut self, path: &Path, operation: impl FnOnce(&Tree<L>) -> Option<((), ())>) {
        let lost = path.symlink_metadata().ok();
        self.log.outcome(operation(&self.kernel.tree));
        let Some(lost) = lost else { return };
        let is_lost = |entry: &PathBuf| plain_metadata(entry).ino() == lost.ino();
        let stays = lost.is_dir() && plain_tree(&self.kernel.root).iter().any(is_lost);
        if !stays {
            self.forget_unless_open(lost.ino());
        }
    }

    fn forget_unless_open(&mut self, inode: u64) {
        if !self.open.iter().any(|file| file.plain.metadata().is_ok_and(|open| open.ino() == inode)) {
            self.kernel.forget(inode);
        }
    }

    fn change_metadata(&mut self, path: &Path) {
        let (id, plain) = (self.kernel.node(path), plain_metadata(path));
        let (name, value, size) =
            (self.random.attribute_name(), self.random.bytes(0..300), self.random.offset());
        let flags = *self.random.pick(&[XattrFlags::empty(), XattrFlags::CREATE, XattrFlags::REPLACE]);
        let (tree, unchanged) = (&self.kernel.tree, AttrChanges::default());
        match self.random.rng.u8(..5) {
            0 if !plain.is_symlink() => {
                self.log_step("change the mode of", path);
                let mode = 0o700 | self.random.rng.u32(..0o100);
                let ours = tree.setattr(id, &AttrChanges { mode: Some(mode), ..unchanged });
                agree(ours, fs::set_permissions(path, Permissions::from_mode(mode)));
            }
            1 if plain.is_file() => {
                self.log_step(&format!("set_size from {} to {size} of", plain.len()), path);
                let ours = tree.setattr(id, &AttrChanges { size: Some(size), ..unchanged });
                agree(ours, File::options().write(true).open(path).and_then(|file| file.set_len(size)));
                self.kernel.compare_entry(path, 1);
            }
            2 => {
                self.log_step(&format!("remove an attribute with a name of {} bytes from", name.len()), path);
                agree_if_supported(tree.remove_xattr(id, &name), || {
                    rustix::fs::lremovexattr(path, &name[..])
                });
            }
            _ => {
                self.log_step(&format!("set an attribute with a name of {} bytes on", name.len()), path);
                let plain = || rustix::fs::lsetxattr(path, &name[..], &value, flags);
                agree_if_supported(tree.set_xattr(id, &name, &value, flags), plain);
            }
        }
    }

    fn open_or_forget(&mut self, path: &Path) {
        let plain = plain_metadata(path);
        if plain.is_file() && self.random.rng.bool() {
            self.log_step("open", path);
            let id = self.kernel.node(path);
            self.kernel.tree.open(id, AccessMode::Write, None).expect("open");
            let file = File::options().read(true).write(true).open(path).expect("the plain file opens");
            self.keep_open(id, file, path);
        } else if !plain.is_dir() {
            self.forget_unless_open(plain.ino());
        }
    }

    fn keep_open(&mut self, id: NodeId, plain: File, path: &Path) {
        self.open.push(ModelFile { id, plain, label: self.kernel.show(path) });
        if self.open.len() > MAX_OPEN {
            self.close_oldest();
        }
    }

    fn close_oldest(&mut self) {
        let ModelFile { id, plain, .. } = self.open.remove(0);
        self.kernel.tree.close(id, AccessMode::Write);
        self.forget_unless_open(plain.metadata().expect("the plain file has metadata").ino());
    }

    fn log_step(&self, what: &str, path: &Path) {
        self.log.add(format!("{what} {}", self.kernel.show(path)));
    }
}

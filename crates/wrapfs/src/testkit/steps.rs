//! The random operations on names and metadata.

use std::fs::{self, File, OpenOptions, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt, symlink};
use std::path::Path;

use rustix::fs::{CWD, FileType, Mode, RenameFlags, XattrFlags};

use super::client::{Client, plain_children, plain_metadata};
use super::compare::{agree, agree_if_supported};
use super::draw::Draw;
use super::files::OpenFile;
use super::trail::Trail;
use crate::Layer;
use crate::tree::{Access, Changes, NewEntry, NodeId};

const MAX_OPEN: usize = 5;
/// Keeps the plain folder's paths within `PATH_MAX`.
const MAX_FOLDERS: usize = 10;

pub(super) struct Run<'a, L: Layer> {
    client: Client<L>,
    draw: Draw,
    trail: &'a Trail,
    open: Vec<OpenFile>,
}

impl<'a, L: Layer> Run<'a, L> {
    pub(super) fn new(client: Client<L>, draw: Draw, trail: &'a Trail) -> Self {
        Self { client, draw, trail, open: Vec::new() }
    }

    pub(super) fn step(&mut self) {
        let mut entries = vec![self.client.root.clone()];
        let mut folders = Vec::new();
        let mut next = 0;
        while let Some(entry) = entries.get(next).cloned() {
            next += 1;
            if plain_metadata(&entry).is_dir() {
                entries.extend(plain_children(&entry));
                folders.push(entry);
            }
        }
        let existing = self.draw.pick(&entries).clone();
        let place = self.draw.pick(&folders).join(self.draw.name());
        let is_root = existing == self.client.root;
        match self.draw.rng.u8(..30) {
            0..3 => self.create(&place),
            3..6 => self.make(&place, &existing, folders.len() < MAX_FOLDERS),
            6..9 if !is_root => self.rename(&existing, &place),
            9..12 => self.remove(if is_root { &place } else { &existing }),
            12 => {
                self.say("look up", &place);
                self.client.look_up(&place);
            }
            13..15 => {
                self.say("compare", &existing);
                self.client.compare_entry(&existing, self.draw.rng.usize(1..4));
            }
            15..17 => self.change_metadata(&existing),
            17..19 => self.open_or_forget(&existing),
            _ if self.open.is_empty() => {}
            _ => self.draw.pick(&self.open).step(&self.client, &mut self.draw, self.trail),
        }
    }

    pub(super) fn finish(mut self) {
        while !self.open.is_empty() {
            self.close_oldest();
        }
        self.client.finish();
    }

    fn create(&mut self, path: &Path) {
        self.say("create", path);
        let (parent, name) = self.client.place(path);
        let plain = OpenOptions::new().read(true).write(true).create_new(true).mode(0o640).open(path);
        if let Some((entry, file)) =
            self.trail.outcome(agree(self.client.tree.create(parent, name, 0o640, Access::Write), plain))
        {
            self.client.count(path, &entry);
            self.keep_open(entry.id, file, path);
        }
    }

    fn make(&mut self, path: &Path, existing: &Path, folder_allowed: bool) {
        let (parent, name) = self.client.place(path);
        let target = self.draw.target();
        let (new, plain) = match self.draw.rng.u8(..6) {
            0..3 if folder_allowed => {
                self.say("make the folder", path);
                (NewEntry::Folder { mode: 0o750 }, fs::DirBuilder::new().mode(0o750).create(path))
            }
            3 => {
                self.say(&format!("make a symbolic link of {} bytes at", target.len()), path);
                (NewEntry::Symlink { target: target.as_bytes() }, symlink(&target, path))
            }
            4 => {
                self.say("make the pipe", path);
                let plain = rustix::fs::mknodat(CWD, path, FileType::Fifo, Mode::RUSR | Mode::WUSR, 0);
                (NewEntry::Special { mode: libc::S_IFIFO | 0o600, device: 0 }, plain.map_err(Into::into))
            }
            _ => {
                self.say(&format!("link {} to", self.client.show(existing)), path);
                (NewEntry::HardLink { to: self.client.node(existing) }, fs::hard_link(existing, path))
            }
        };
        if let Some((entry, ())) = self.trail.outcome(agree(self.client.tree.make(parent, name, new), plain))
        {
            self.client.count(path, &entry);
        }
    }

    fn rename(&mut self, from: &Path, to: &Path) {
        let flags = *self.draw.pick(&[
            RenameFlags::empty(),
            RenameFlags::empty(),
            RenameFlags::NOREPLACE,
            RenameFlags::EXCHANGE,
        ]);
        let how = flags.iter_names().next().map(|(name, _)| format!(" with {name}")).unwrap_or_default();
        self.say(&format!("rename {}{how} to", self.client.show(from)), to);
        let (old, new) = (self.client.place(from), self.client.place(to));
        self.losing(to, |client| {
            agree(client.tree.rename(old, new, flags), rustix::fs::renameat_with(CWD, from, CWD, to, flags))
        });
    }

    fn remove(&mut self, path: &Path) {
        let as_folder = self.draw.rng.u8(..3) == 0;
        self.say(if as_folder { "rmdir" } else { "unlink" }, path);
        let (parent, name) = self.client.place(path);
        self.losing(path, |client| {
            if as_folder {
                agree(client.tree.remove_folder(parent, name), fs::remove_dir(path))
            } else {
                agree(client.tree.unlink(parent, name), fs::remove_file(path))
            }
        });
    }

    /// Runs an operation that may delete what is at `path`, which the kernel would then forget.
    fn losing(&mut self, path: &Path, operation: impl FnOnce(&Client<L>) -> Option<((), ())>) {
        let lost = path.symlink_metadata().ok();
        self.trail.outcome(operation(&self.client));
        let Some(lost) = lost else { return };
        let stays = lost.is_dir() && contains_inode(&self.client.root, lost.ino());
        if !stays {
            self.forget_unless_open(lost.ino());
        }
    }

    fn forget_unless_open(&mut self, inode: u64) {
        if !self.open.iter().any(|file| file.plain.metadata().is_ok_and(|open| open.ino() == inode)) {
            self.client.forget(inode);
        }
    }

    fn change_metadata(&mut self, path: &Path) {
        let (id, plain) = (self.client.node(path), plain_metadata(path));
        let (name, value, size) = (self.draw.attribute_name(), self.draw.bytes(0..300), self.draw.offset());
        let flags = *self.draw.pick(&[XattrFlags::empty(), XattrFlags::CREATE, XattrFlags::REPLACE]);
        let tree = &self.client.tree;
        match self.draw.rng.u8(..5) {
            0 if !plain.is_symlink() => {
                self.say("change the mode of", path);
                let mode = 0o700 | self.draw.rng.u32(..0o100);
                let ours = tree.change(id, &Changes { mode: Some(mode), ..Changes::default() });
                agree(ours, fs::set_permissions(path, Permissions::from_mode(mode)));
            }
            1 if plain.is_file() => {
                self.say(&format!("set_size from {} to {size} of", plain.len()), path);
                let ours = tree.change(id, &Changes { size: Some(size), ..Changes::default() });
                agree(ours, File::options().write(true).open(path).and_then(|file| file.set_len(size)));
                self.client.compare_entry(path, 1);
            }
            2 => {
                self.say(&format!("remove an attribute with a name of {} bytes from", name.len()), path);
                agree_if_supported(tree.remove_attribute(id, &name), || {
                    rustix::fs::lremovexattr(path, &name[..])
                });
            }
            _ => {
                self.say(&format!("set an attribute with a name of {} bytes on", name.len()), path);
                let plain = || rustix::fs::lsetxattr(path, &name[..], &value, flags);
                agree_if_supported(tree.set_attribute(id, &name, &value, flags), plain);
            }
        }
    }

    fn open_or_forget(&mut self, path: &Path) {
        let plain = plain_metadata(path);
        if plain.is_file() && self.draw.rng.bool() {
            self.say("open", path);
            let id = self.client.node(path);
            self.client.tree.open(id, Access::Write, None).expect("open");
            let file = File::options().read(true).write(true).open(path).expect("the plain file opens");
            self.keep_open(id, file, path);
        } else if !plain.is_dir() {
            self.forget_unless_open(plain.ino());
        }
    }

    fn keep_open(&mut self, id: NodeId, plain: File, path: &Path) {
        self.open.push(OpenFile { id, plain, label: self.client.show(path) });
        if self.open.len() > MAX_OPEN {
            self.close_oldest();
        }
    }

    fn close_oldest(&mut self) {
        let OpenFile { id, plain, .. } = self.open.remove(0);
        self.client.tree.close(id, Access::Write);
        self.forget_unless_open(plain.metadata().expect("the plain file has metadata").ino());
    }

    fn say(&self, what: &str, path: &Path) {
        self.trail.add(format!("{what} {}", self.client.show(path)));
    }
}

fn contains_inode(path: &Path, inode: u64) -> bool {
    let plain = plain_metadata(path);
    plain.ino() == inode
        || plain.is_dir() && plain_children(path).iter().any(|child| contains_inode(child, inode))
}

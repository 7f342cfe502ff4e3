//! Answers reads from a buffer that each thread keeps, and seeks once the written data has arrived.

use std::cell::RefCell;

use fuser::{FileHandle, INodeNo, ReplyData, ReplyLseek};

use super::answer::attempt;
use super::convert::{self, id};
use super::meter::Kind;
use super::pace::Weight;
use super::reply::Reply;
use super::server::Server;
use crate::{Layer, Region};

thread_local! {
    static READ_BUFFER: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

impl<L: Layer> Server<L> {
    pub(super) fn answer_read(
        &self,
        node: INodeNo,
        handle: FileHandle,
        offset: u64,
        size: usize,
        reply: ReplyData,
    ) {
        self.serve(Kind::Read, Weight::of_transfer(size), || {
            READ_BUFFER.with_borrow_mut(|buffer| {
                buffer.resize(buffer.len().max(size), 0);
                let len = attempt(&self.tree, node, || {
                    self.reading(handle, || {
                        self.tree.read((id(node), convert::handle(handle)), &mut buffer[..size], offset)
                    })
                });
                reply.send(len.map(|len| &buffer[..len]));
            })
        });
    }

    pub(super) fn answer_seek(
        &self,
        node: INodeNo,
        handle: FileHandle,
        offset: i64,
        whence: i32,
        reply: ReplyLseek,
    ) {
        let region = if whence == libc::SEEK_DATA { Region::Data } else { Region::Hole };
        let (via, past_end) = ((id(node), convert::handle(handle)), rustix::io::Errno::NXIO);
        self.serve(Kind::Lseek, Weight::Light, || {
            if let Err(errno) = attempt(&self.tree, node, || self.reading(handle, || Ok(()))) {
                return reply.error(errno);
            }
            // The kernel does not write back before it asks, and `cp` would take a mapping's dirty pages for a hole.
            self.after_mappings(id(node), reply, move |tree| {
                Ok(tree
                    .find_region(via, region, offset.try_into().map_err(|_| past_end)?)?
                    .ok_or(past_end)?)
            });
        });
    }
}

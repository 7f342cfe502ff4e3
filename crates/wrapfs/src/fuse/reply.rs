//! Sends each kind of result through its kind of fuser reply.

use fuser::{
    Errno, FileHandle, FopenFlags, ReplyAttr, ReplyCreate, ReplyData, ReplyDirectory, ReplyDirectoryPlus,
    ReplyEmpty, ReplyEntry, ReplyLock, ReplyLseek, ReplyOpen, ReplyStatfs, ReplyStatx, ReplyWrite,
    ReplyXattr,
};
use lowerfs::MAX_NAME_LEN;
use rustix::fs::StatVfs;

use super::convert::{self, EntryOut};
use crate::tree::{HandleId, LockRange, NodeAttrs};

pub(super) trait SendResult<T> {
    fn send(self, result: Result<T, Errno>);
}

macro_rules! replies {
    ($($kind:ty: |$reply:ident, $value:tt: $type:ty| $send:expr;)*) => {$(
        impl SendResult<$type> for $kind {
            fn send(self, result: Result<$type, Errno>) {
                let $reply = self;
                match result {
                    Ok($value) => $send,
                    Err(errno) => $reply.error(errno),
                }
            }
        }
    )*};
}

replies! {
    ReplyEmpty: |reply, (): ()| reply.ok();
    ReplyDirectory: |reply, (): ()| reply.ok();
    ReplyDirectoryPlus: |reply, (): ()| reply.ok();
    ReplyData: |reply, data: &[u8]| reply.data(data);
    ReplyData: |reply, data: Vec<u8>| reply.data(&data);
    ReplyWrite: |reply, len: u32| reply.written(len);
    ReplyLseek: |reply, offset: u64| reply.offset(offset as i64);
    ReplyLock: |reply, (range, kind, pid): (LockRange, i32, u32)| reply.locked(*range.records().start(), *range.records().end(), kind, pid);
    ReplyOpen: |reply, (handle, flags): (HandleId, FopenFlags)| reply.opened(FileHandle(handle.0), flags);
    ReplyAttr: |reply, entry: NodeAttrs| reply.attr(&entry.attr_ttl, &convert::attributes(&entry));
    ReplyStatx: |reply, entry: NodeAttrs| reply.statx(&entry.attr_ttl, &convert::statx(&entry));
    ReplyEntry: |reply, entry: NodeAttrs| reply.send(Ok(EntryOut::new(&entry)));
    ReplyEntry: |reply, out: EntryOut| {
        reply.entry_with_ttls(&out.attr_ttl, &out.entry_ttl, &out.attr, out.generation)
    };
    ReplyCreate: |reply, (entry, handle, flags): (NodeAttrs, HandleId, FopenFlags)| {
        let EntryOut { attr, generation, attr_ttl, entry_ttl } = EntryOut::new(&entry);
        reply.created_with_ttls(&attr_ttl, &entry_ttl, &attr, generation, FileHandle(handle.0), flags)
    };
    ReplyXattr: |reply, (value, room): (Vec<u8>, u32)| match room as usize {
        0 => reply.size(value.len() as u32),
        room if room < value.len() => reply.error(Errno::ERANGE),
        _ => reply.data(&value),
    };
    ReplyStatfs: |reply, space: StatVfs| {
        let StatVfs { f_blocks, f_bfree, f_bavail, f_files, f_ffree, f_bsize, f_frsize, .. } = space;
        reply.statfs(f_blocks, f_bfree, f_bavail, f_files, f_ffree, f_bsize as u32, MAX_NAME_LEN as u32, f_frsize as u32)
    };
}

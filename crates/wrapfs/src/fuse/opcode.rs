//! The kinds of request, as the metrics and the scheduler tell them apart.

macro_rules! opcodes {
    ($($opcode:ident $name:literal)*) => {
        #[derive(Clone, Copy)]
        pub(super) enum Opcode { $($opcode),* }

        /// By the opcode's number. `cryptfs status` shows these.
        pub(super) const OPCODE_NAMES: &[&str] = &[$($name),*];
    };
}

opcodes! {
    Lookup "lookup" Forget "forget" Getattr "getattr" Setattr "setattr" Readlink "readlink" Mknod "mknod"
    Mkdir "mkdir" Symlink "symlink" Link "link" Create "create" Unlink "unlink" Rmdir "rmdir" Rename "rename"
    Open "open" Read "read" Write "write" Flush "flush" Lock "lock" Release "release" Fsync "fsync"
    Fallocate "fallocate" Lseek "lseek" Opendir "opendir" Readdir "readdir" Releasedir "releasedir"
    Fsyncdir "fsyncdir" Statfs "statfs" Setxattr "setxattr" Getxattr "getxattr" Listxattr "listxattr"
    Removexattr "removexattr" Syncfs "syncfs"
}

impl Opcode {
    /// Whether such a request can leave the lower file system with something to write out.
    pub(super) fn is_change(self) -> bool {
        use Opcode::*;
        let changes_entries =
            matches!(self, Mknod | Mkdir | Symlink | Link | Create | Unlink | Rmdir | Rename);
        changes_entries || matches!(self, Setattr | Write | Fallocate | Setxattr | Removexattr)
    }
}

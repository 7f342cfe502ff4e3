//! The command line, through the real binary and real mounts.

mod access;
mod beneath;
mod check;
mod control;
mod cover;
mod daemon;
mod encodings;
mod frozen;
mod gocryptfs;
mod headers;
mod init;
mod keys;
mod keys_in_memory;
mod manners;
#[path = "../mount/mapping.rs"]
mod mapping;
mod mount;
mod nameless;
mod offline;
mod one_daemon;
mod package;
mod passphrases;
mod prompts;
mod queued_writes;
mod several_keys;
mod shell;
mod short_of_room;
mod sirikali;
mod status;
mod sync_tools;
mod unmount;

//! The command line, through the real binary and real mounts.

mod access;
mod bare_view;
mod beneath;
mod check;
mod control;
mod cover;
mod daemon;
mod encodings;
mod frozen;
mod gocryptfs;
mod grace;
mod headers;
mod init;
mod keys;
mod keys_in_memory;
mod last_view;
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
mod rekey_arrives;
mod several_keys;
mod shell;
mod short_of_room;
mod sirikali;
mod status;
mod sync_tools;
mod unmount;

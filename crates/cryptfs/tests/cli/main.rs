//! The command line, through the real binary and real mounts.

mod access;
mod beneath;
mod check;
mod control;
mod cover;
mod daemon;
mod frozen;
mod gocryptfs;
mod headers;
mod init;
mod keys;
mod keys_in_memory;
mod manners;
mod mount;
mod offline;
mod one_daemon;
mod package;
mod passphrases;
mod prompts;
mod several_keys;
mod shell;
mod sirikali;
mod status;
mod sync_tools;
mod unmount;

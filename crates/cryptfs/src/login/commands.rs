//! Running one of this program's commands in this process, for a person who is reached through PAM.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::net::UnixStream;

use clap::Parser;
use rustix::stdio;

use super::channel::Channel;
use crate::args::Command;
use crate::error::{Error, Result, failure};

#[derive(Parser)]
#[command(no_binary_name = true)]
struct Line {
    #[command(subcommand)]
    command: Command,
}

/// The command that `arguments` spell, or the first line of what is wrong with them.
pub fn parse(arguments: &[OsString]) -> Result<Command, String> {
    Line::try_parse_from(arguments).map(|line| line.command).map_err(|error| {
        let text = error.to_string();
        text.lines().next().unwrap_or_default().trim_start_matches("error: ").to_owned()
    })
}

/// Runs a command with `password` as its standard input, and passes on its warnings.
pub fn run(arguments: &[OsString], password: Option<&[u8]>, channel: &Channel) -> Result<()> {
    let command = parse(arguments).map_err(|line| failure(line, "correct the list of volumes"))?;
    offer(password.unwrap_or_default()).map_err(Error::system("pass on the password"))?;
    let outcome = crate::run(command);
    // The command may not have read it.
    let _ = File::open("/dev/null").map(stdio::dup2_stdin);
    channel.pass_on();
    outcome
}

fn offer(password: &[u8]) -> io::Result<()> {
    // Unlike a pipe, a socket cannot be opened again through the `/proc` entry of a program that inherits it.
    let (mut writer, reader) = UnixStream::pair()?;
    writer.write_all(password)?;
    Ok(stdio::dup2_stdin(reader)?)
}

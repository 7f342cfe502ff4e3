//! The command line of [`run`](super::run).

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use crate::MountOptions;

pub(super) const USAGE: &str = "LOWER VIEW [-o OPTIONS]

Shows the folder LOWER at the folder VIEW, until Ctrl-C or `fusermount3 -u VIEW`.

Options, separated by commas:
  ro, rw       refuse every change, or not
  allow_other  let other users in
  shared       cache for a second only, as other machines change LOWER too
  suid, dev    honour set-ID bits and device files (needs root)
  noexec       refuse to run programs
  noatime      leave access times as they are";

pub(super) struct RunArgs {
    pub(super) lower: PathBuf,
    pub(super) view: PathBuf,
    pub(super) options: MountOptions,
}

impl RunArgs {
    /// `None` asks for help.
    pub(super) fn parse(mut arguments: impl Iterator<Item = OsString>) -> Result<Option<Self>, String> {
        let (mut paths, mut options) = (Vec::new(), MountOptions::default());
        while let Some(argument) = arguments.next() {
            match argument.as_bytes() {
                b"-h" | b"--help" => return Ok(None),
                b"--" => paths.extend(arguments.by_ref().map(PathBuf::from)),
                b"-o" => set(&mut options, arguments.next().ok_or("-o needs options after it")?.as_bytes())?,
                [b'-', b'o', words @ ..] => set(&mut options, words)?,
                [b'-', ..] => return Err(format!("unknown flag {argument:?}")),
                _ => paths.push(argument.into()),
            }
        }
        let [lower, view] = paths.try_into().map_err(|_| "name two folders")?;
        Ok(Some(Self { lower, view, options }))
    }
}

fn set(options: &mut MountOptions, words: &[u8]) -> Result<(), String> {
    for word in words.split(|&byte| byte == b',') {
        let wanted = word != b"rw";
        *match word {
            b"ro" | b"rw" => &mut options.read_only,
            b"allow_other" => &mut options.allow_other,
            b"shared" => &mut options.shared,
            b"suid" => &mut options.suid,
            b"dev" => &mut options.dev,
            b"noexec" => &mut options.noexec,
            b"noatime" => &mut options.noatime,
            _ => return Err(format!("unknown option \"{}\"", word.escape_ascii())),
        } = wanted;
    }
    Ok(())
}

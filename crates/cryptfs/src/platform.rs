//! Which commands run on a system other than Linux: the way out to one's data, and the keys.
//!
//! The others rely on how Linux mounts, locks and syncs, and a mistake in them could cost the only copy.

use wrapfs::internal::IS_LINUX;

use crate::args::{Check, Command, KeyCommand};
use crate::error::{Result, failure};
use crate::output::warn;

/// Refuses a command that needs Linux, and says what one that does not will leave out.
pub fn admit(command: &Command) -> Result<()> {
    match command {
        _ if IS_LINUX => {}
        Command::Init(_) | Command::Ls(_) | Command::Cat(_) | Command::Locate(_) => {}
        Command::Generate { .. } | Command::Key(KeyCommand::List(_) | KeyCommand::ShowRecovery(_)) => {}
        Command::Key(_) => warn(
            "on this system a header that is rewritten keeps its owner and mode, and not its ACL",
            "if it had one, set it again afterwards",
        ),
        Command::Export(_) => warn(
            "on this system extended attributes and ACLs are not exported",
            "they stay in the volume; if you need them, keep it and export it on Linux",
        ),
        Command::Check(Check { repair: false, .. }) => warn(
            "on this system extended attributes are not checked",
            "if the volume has any, check it on Linux too",
        ),
        _ => {
            return Err(failure(
                "Cryptfs mounts volumes and changes their files only on Linux",
                "run this on Linux; here, `cryptfs export`, `ls` and `cat` reach your files, and `check` looks for damage",
            ));
        }
    }
    Ok(())
}

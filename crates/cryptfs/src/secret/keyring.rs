//! A volume's passphrase in the desktop's keyring, through the Secret Service on the session bus.
//!
//! A child process does the talking. The D-Bus library may start threads, which `run` and the prompt's signal handling
//! cannot have, and it does not wipe its buffers, which a daemon in the foreground would then keep.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::process::Stdio;

use clap::{Args, ValueEnum};
use cryptfs_volume::Passphrase;
use rustix::rand::{GetRandomFlags, getrandom};
use secret_service::blocking::SecretService;
use secret_service::{EncryptionType, Error};
use zeroize::Zeroizing;

use super::stream::read_secret;
use crate::PROGRAM;
use crate::diagnostic::{Diagnostic, Result, warn};
use crate::os;
use crate::output::escape;

/// The place of one volume's passphrase in the keyring.
#[derive(Clone, Args)]
pub struct KeyringItem {
    /// The attribute by which the item is found.
    id: String,
    /// What the keyring shows to people.
    label: String,
}

#[derive(Clone, Copy, ValueEnum, strum::Display)]
#[strum(serialize_all = "lowercase")]
enum Operation {
    Probe,
    Read,
    Save,
    Delete,
}

/// The arguments of the child. The passphrase travels on its standard input or output.
#[derive(Args)]
pub struct KeyringCall {
    operation: Operation,
    #[command(flatten)]
    item: KeyringItem,
}

impl KeyringItem {
    /// The item with this ID, for the volume `name`.
    pub fn new(id: &str, name: &str) -> Self {
        Self { id: escape(id), label: format!("Cryptfs volume {}", escape(name)) }
    }

    /// An ID that no item has yet.
    pub fn new_id() -> Result<String> {
        let mut bytes = [0; 8];
        getrandom(&mut bytes, GetRandomFlags::empty()).map_err(Diagnostic::cannot("get random bytes"))?;
        Ok(format!("{:016x}", u64::from_le_bytes(bytes)))
    }

    /// Fails if there is no keyring that the passphrase could be saved in.
    pub fn probe(&self) -> Result<()> {
        self.call(Operation::Probe, &[]).map(drop)
    }

    /// The passphrase, if the keyring has it.
    pub(super) fn read(&self) -> Result<Option<Zeroizing<Vec<u8>>>> {
        Ok(Some(self.call(Operation::Read, &[])?).filter(|bytes| !bytes.is_empty()))
    }

    /// Saves a passphrase as it was read, in place of an earlier one.
    pub fn save(&self, line: &[u8]) -> Result<()> {
        // In UTF-16, this byte is only half of a character.
        let passphrase = line.strip_suffix(b"\n").filter(|_| !line.contains(&0)).unwrap_or(line);
        self.call(Operation::Save, passphrase).map(drop)
    }

    pub fn delete(&self) -> Result<()> {
        self.call(Operation::Delete, &[]).map(drop)
    }

    /// For a command that must go on, since the keyring may be gone for good.
    pub fn delete_or_warn(&self) {
        if let Err(error) = self.delete() {
            let hint = format!("on the desktop, delete the item \"{}\"", self.label);
            warn(format!("the passphrase stays in the keyring: {error}"), hint);
        }
    }

    fn call(&self, operation: Operation, input: &[u8]) -> Result<Zeroizing<Vec<u8>>> {
        let exchange = || -> io::Result<_> {
            let mut command = os::own_program("keyring");
            command.args([&operation.to_string(), "--", &self.id, &self.label]);
            let mut child =
                command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
            child.stdin.take().expect("it is piped").write_all(input)?;
            let answer = read_secret(child.stdout.take().expect("it is piped"), Passphrase::MAX_INPUT_LEN)?;
            Ok((answer, child.wait_with_output()?))
        };
        let (answer, ending) = exchange().map_err(Diagnostic::cannot("ask the keyring"))?;
        if ending.status.success() {
            return Ok(answer);
        }
        Err(Diagnostic::new(
            format!("cannot use the keyring: {}", escape(String::from_utf8_lossy(&ending.stderr).trim())),
            "unlock the keyring of your desktop, which must offer the Secret Service, as GNOME Keyring does; \
             elsewhere, --passphrase-command can ask a password manager",
        ))
    }
}

/// The child's side. It prints only the reason of a failure, which the parent words.
pub fn serve(call: &KeyringCall) -> ! {
    let reason = match answer(call) {
        Ok(()) => std::process::exit(0),
        Err(error) => match error.downcast_ref() {
            Some(Error::Unavailable) => "none is running".into(),
            // Either there is no bus, or nobody on it offers the service.
            Some(Error::Zbus(cause))
                if ["failed to connect", "Error.ServiceUnknown"]
                    .iter()
                    .any(|it| cause.to_string().contains(it)) =>
            {
                "none is running".into()
            }
            Some(Error::NoResult) => "no keyring is set as the default".into(),
            Some(Error::Locked | Error::Prompt | Error::PromptDisconnected) => "it has stayed locked".into(),
            _ => error.to_string(),
        },
    };
    let _ = io::stderr().write_all(reason.as_bytes());
    std::process::exit(1)
}

fn answer(
    KeyringCall { operation, item: KeyringItem { id, label } }: &KeyringCall,
) -> Result<(), Box<dyn std::error::Error>> {
    // This comes first, so that the parent's write cannot fail and hide the reason.
    let input =
        read_secret(File::from(io::stdin().as_fd().try_clone_to_owned()?), Passphrase::MAX_INPUT_LEN)?;
    let service = SecretService::connect(EncryptionType::Dh)?;
    let attributes = HashMap::from([("application", PROGRAM), ("id", id.as_str())]);
    let unlocked_items = || -> Result<Vec<_>, Error> {
        let found = service.search_items(attributes.clone())?;
        found.locked.iter().try_for_each(|item| item.unlock())?;
        Ok(found.unlocked.into_iter().chain(found.locked).collect())
    };
    match operation {
        Operation::Probe => service.get_default_collection()?.unlock()?,
        Operation::Read => {
            if let Some(item) = unlocked_items()?.first() {
                let passphrase = Zeroizing::new(item.get_secret()?);
                File::from(io::stdout().as_fd().try_clone_to_owned()?).write_all(&passphrase)?;
            }
        }
        Operation::Save => match &unlocked_items()?[..] {
            [] => {
                let keyring = service.get_default_collection()?;
                keyring.unlock()?;
                keyring.create_item(label, attributes.clone(), &input, true, "text/plain")?;
            }
            // The user may have moved the item to another keyring than the default one.
            items => items.iter().try_for_each(|item| item.set_secret(&input, "text/plain"))?,
        },
        Operation::Delete => unlocked_items()?.iter().try_for_each(|item| item.delete())?,
    }
    Ok(())
}

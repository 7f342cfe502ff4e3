//! The secrets that the flags name, and the passphrases that go with them.

use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use cryptfs_volume::keys::{Dialogue, Factors, Identity, KeyFile, KeyFileError, Keys, MAX_SLOTS, Shortfall};
use cryptfs_volume::{Location, Passphrase, PassphraseError, RecoveryKey, Secrets, gocryptfs, text};
use zeroize::Zeroizing;

use super::stream::Secret;
use super::{MIN_CHARACTERS, Source, prompt, terminal};
use crate::args::SecretArgs;
use crate::error::{Context, Error, Result, failure, usage};
use crate::output::{self, escape};
use crate::system::mounts::{self, MountEntry};
use crate::system::paths;
use crate::words::slots;

/// Each passphrase that is asked for comes from the next `--passphrase-file`, or the next line of input.
#[derive(Clone)]
pub struct Asking {
    args: SecretArgs,
    /// What prompts name, where the volume is reached by another path than people know.
    shown: Option<PathBuf>,
    files_read: Arc<AtomicUsize>,
}

impl Asking {
    /// Reads nothing yet.
    pub fn new(args: &SecretArgs) -> Self {
        Self { args: args.clone(), shown: None, files_read: Arc::default() }
    }

    /// Makes prompts name `subject`.
    pub fn about(self, subject: &Path) -> Self {
        Self { shown: Some(subject.into()), ..self }
    }

    /// For plugins.
    pub fn dialogue(&self) -> Arc<dyn Dialogue> {
        Arc::new(self.clone())
    }

    /// The secret of a new volume: a passphrase, a key file, or both if both are named.
    pub fn new_factors(&self, location: &Location, allow_short: bool) -> Result<Factors> {
        let SecretArgs { passphrase_file, key_file, identity, .. } = &self.args;
        if !identity.is_empty() || passphrase_file.len() > 1 || key_file.len() > 1 {
            let line = "a new volume takes one passphrase, one key file, or one of each";
            return Err(usage(line, "give it further keys afterwards, with `cryptfs key add`"));
        }
        let source = Source::new(passphrase_file.first().map(AsRef::as_ref));
        let passphrase = || source.new_passphrase(&location.subject(), allow_short);
        Ok(match key_file.first() {
            None => Factors::Passphrase(passphrase()?),
            Some(path) if passphrase_file.is_empty() => {
                Factors::KeyFile(new_key_file(path, location, allow_short)?)
            }
            Some(path) => {
                let file = new_key_file(path, location, allow_short)?;
                Factors::Both(passphrase()?, file)
            }
        })
    }

    fn next_source(&self) -> Source<'_> {
        let number = self.files_read.fetch_add(1, Ordering::Relaxed);
        Source::new(self.args.passphrase_file.get(number).map(AsRef::as_ref))
    }

    /// Whoever names passphrase files has not meant standard input to be read, unless it is a person.
    fn optional_source(&self) -> Option<Source<'_>> {
        Some(self.next_source())
            .filter(|source| self.args.passphrase_file.is_empty() || !matches!(source, Source::Pipe))
    }

    fn subject<'a>(&'a self, dir: &'a Path) -> &'a Path {
        self.shown.as_deref().unwrap_or(dir)
    }

    /// The next line, not normalised, since it is another program's secret.
    fn line(&self, prompt: &str) -> Result<Option<Zeroizing<String>>> {
        let Some(source) = self.optional_source() else { return Ok(None) };
        let bytes = source.read(Secret::Passphrase, prompt)?;
        let text::Decoded { text, had_errors } = text::decode(&bytes);
        let fault = match text.lines().next() {
            None | Some("") => return Ok(None),
            Some(_) if text::looks_like_unmarked_utf16(&bytes) => PassphraseError::UnmarkedUtf16,
            Some(_) if had_errors => PassphraseError::NotText,
            Some(line) => return Ok(Some(Zeroizing::new(line.into()))),
        };
        Err(Error::UnusablePassphrase { origin: source.origin(), fault })
    }

    fn identity(&self, path: &Path) -> Result<Identity> {
        if path.to_string_lossy().contains("AGE-SECRET-KEY-") {
            let line = "a private key was given as an argument, which every user of the machine can see";
            let hint = "--identity takes the path of a file; clear this from your shell's history";
            return Err(usage(line, hint));
        }
        // Growing would leave a copy behind.
        let mut bytes = Zeroizing::new(Vec::with_capacity(2 * Identity::MAX_LEN));
        let file = File::open(path).context("read", path)?;
        file.take(Identity::MAX_LEN as u64 + 1).read_to_end(&mut bytes).context("read", path)?;
        let mut failure = None;
        let passphrase =
            || self.line(&prompt("Passphrase", path)).map_err(|error| failure = Some(error)).ok()?;
        Identity::parse(&bytes, passphrase, &self.dialogue())
            .map_err(|fault| failure.unwrap_or_else(|| slots::unusable_identity(path, &fault).into()))
    }

    /// Another format's volume would ask for a passphrase, as if the flag had not been given.
    fn check_none_named(&self, dir: &Path) -> Result<()> {
        if self.args.key_file.is_empty() && self.args.identity.is_empty() {
            return Ok(());
        }
        let line = format!("{} is a gocryptfs volume, which takes no key file or identity", escape(dir));
        Err(failure(line, "give its passphrase, as with --passphrase-file"))
    }
}

fn key_file(path: &Path) -> Result<KeyFile> {
    match KeyFile::from_reader(File::open(path).context("read", path)?) {
        Ok(file) => Ok(file),
        Err(KeyFileError::Unreadable(error)) => Err(error).context("read", path),
        Err(fault) => {
            let line = format!("cannot use {} as a key file: {fault}", escape(path));
            Err(failure(line, "check that this is the right file"))
        }
    }
}

/// In the lower folder it would lie open beside the header, and in a view it would be locked in.
fn lies_in_volume(path: &Path, dir: &Path) -> Result<bool> {
    let path = paths::resolve(path)?;
    let shows_it = |view: &MountEntry| view.is_view_of(dir) && path.starts_with(&view.point);
    Ok(path.starts_with(dir) || mounts::views()?.iter().any(shows_it))
}

/// A key file for a new slot of the volume at `location`.
pub fn new_key_file(path: &Path, location: &Location, allow_short: bool) -> Result<KeyFile> {
    if [location.header_path(), location.spare_path()].iter().any(|copy| paths::is_same(copy, path)) {
        let line = format!("the key file {} is the header, which is about to change", escape(path));
        return Err(failure(line, "name a file that stays as it is"));
    }
    if lies_in_volume(path, &location.dir)? {
        let line = format!("the key file {} lies in the volume that it is to open", escape(path));
        return Err(failure(line, "keep it outside the encrypted folder and its view"));
    }
    let file = key_file(path)?;
    if !path.is_file() {
        output::warn(
            &format!("the key file {} is a pipe or a device", escape(path)),
            "the slot opens only with the very same bytes: make sure that you can get them again",
        );
    }
    if file.byte_count() < MIN_CHARACTERS as u64 && !allow_short {
        let line = format!("the key file {} has fewer than {MIN_CHARACTERS} bytes", escape(path));
        let hint = "make one with `head -c 32 /dev/urandom > FILE`, or pass --allow-short-passphrase";
        return Err(failure(line, hint));
    }
    Ok(file)
}

impl Secrets for Asking {
    type Error = Error;

    fn passphrase(&self, dir: &Path) -> Result<Passphrase> {
        self.next_source().ask_passphrase(&prompt("Passphrase", self.subject(dir)))
    }

    fn keys(&self) -> Result<Keys> {
        let SecretArgs { key_file: files, identity: identities, .. } = &self.args;
        if files.len() + identities.len() > MAX_SLOTS {
            let line = format!("more than {MAX_SLOTS} key files and identities were given");
            return Err(usage(line, "name only those that open this volume"));
        }
        Ok(Keys {
            files: files.iter().map(|path| key_file(path)).collect::<Result<_>>()?,
            identities: identities.iter().map(|path| self.identity(path)).collect::<Result<_>>()?,
        })
    }

    fn further_passphrase(&self, dir: &Path, shortfall: Option<&Shortfall>) -> Result<Option<Passphrase>> {
        let what = shortfall.map_or("Passphrase".into(), |it| {
            format!("Passphrase of another member ({} of {} so far)", it.opened, it.threshold)
        });
        match self.optional_source().map(|source| source.ask_passphrase(&prompt(&what, self.subject(dir)))) {
            Some(Err(Error::UnusablePassphrase { fault: PassphraseError::Empty, .. })) => Ok(None),
            answer => answer.transpose(),
        }
    }

    fn recovery_key(&self, dir: &Path) -> Result<RecoveryKey> {
        self.next_source().recovery_key(self.subject(dir))
    }

    fn raw_passphrase(&self, dir: &Path) -> Result<gocryptfs::Passphrase> {
        self.check_none_named(self.subject(dir))?;
        self.next_source().raw_passphrase(self.subject(dir))
    }

    fn master_key(&self, dir: &Path) -> Result<gocryptfs::MasterKey> {
        self.next_source().master_key(self.subject(dir))
    }
}

impl Dialogue for Asking {
    fn tell(&self, message: &str) {
        output::tell("note", message);
    }

    fn confirm(&self, question: &str, yes: &str, no: Option<&str>) -> Option<bool> {
        let no = no.map_or("cancel".into(), escape);
        terminal::confirm(&format!("{} (y: {}, n: {no})", escape(question), escape(yes)))
    }

    fn ask(&self, prompt: &str) -> Option<String> {
        io::stdin().is_terminal().then(|| terminal::ask_openly(&format!("{} ", escape(prompt))).ok())?
    }

    fn ask_secret(&self, prompt: &str) -> Option<Zeroizing<String>> {
        self.line(&format!("{} ", escape(prompt))).ok()?
    }
}

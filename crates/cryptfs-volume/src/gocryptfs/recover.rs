//! Opening a volume with its master key, and working its settings out if the config is lost.

use std::num::NonZeroU8;
use std::path::Path;

use cryptfs_format::MasterKey;
use cryptfs_format::gocryptfs::name::{Shape, is_encrypted, lengths};
use cryptfs_format::gocryptfs::{Base64, Key, Names, Settings};
use lowerfs::Dir;

use super::config::mixed_keys;
use super::evidence::{Evidence, Fit, LARGE_SAMPLE, LOWEST_NAME_LIMIT, namings};
use super::names::{self, RootSample};
use super::{ConfigFile, SampledEntry, sample_tree};
use crate::diagnostic::{Diagnostic, Result, WRONG_KEY, escape};

/// The key with its settings, and the reason not to write with it, if there is one.
pub(crate) fn recover(
    root: RootSample<'_>,
    config: Option<&ConfigFile>,
    master: MasterKey,
    dir: &Path,
) -> Result<(Key, Option<Diagnostic>)> {
    let evidence = Evidence::gather(root.dir, &master, LARGE_SAMPLE);
    let Some((sealing, opened)) = evidence.best() else {
        return Err(if evidence.tried > 0 {
            Diagnostic::new(
                format!("this master key opens nothing in {}", escape(dir)),
                "it has no checksum, so compare every digit with your copy; and check the folder",
            )
            .with_code(WRONG_KEY)
        } else {
            Diagnostic::new(
                format!(
                    "found no contents, link target or attribute in {} that could prove the master key",
                    escape(dir)
                ),
                "use the passphrase, or run the command as the files' owner; `gocryptfs -masterkey` needs no proof",
            )
        });
    };
    let mut doubt = (opened * 2 < evidence.tried).then(mixed_keys);
    let mut key = Key { master, settings: config.map_or(sealing, ConfigFile::settings) };
    // A config that was overwritten must not shut out the key to the files.
    if config.is_none()
        || !matches!(evidence.fit(root, &key), Fit::Proven)
        || !limit_fits(root.dir, key.settings)
    {
        key.settings = sealing;
        key.settings = naming(root, &key);
        if let Names::Encrypted { long_name_max, .. } = &mut key.settings.names {
            let bounds = LimitBounds::of(root.dir, key.settings.base64, usize::MAX);
            *long_name_max = bounds.limit();
            doubt = doubt.or((!bounds.are_certain()).then(|| {
                Diagnostic::new(
                    "without a config that fits the stored names, its -longnamemax cannot be told",
                    "to write, restore gocryptfs.conf from a backup, or copy the files into a new volume",
                )
            }));
        }
    }
    let doubt = doubt.or_else(|| root.doubt_plain_names(key.settings));
    Ok((key, doubt))
}

/// The key's settings, with the way in which the root's names are stored.
fn naming(root: RootSample<'_>, key: &Key) -> Settings {
    let likely = namings(root, key).filter(|(_, trial)| trial.is_likely());
    if let Some((settings, _)) = likely.min_by_key(|(_, trial)| (!trial.is_sure(), trial.failed)) {
        return settings;
    }
    // Names that look encrypted and do not open have lost their IV. Plain ones must not be put beside them.
    let (stored, other) = root.count(names::looks_stored);
    if stored >= other || names::holds_iv(root.dir) {
        return key.settings;
    }
    Settings { names: Names::Plain, base64: Base64::Padded, ..key.settings }
}

/// The range in which `-longnamemax` must lie, going by the stored names.
struct LimitBounds {
    longest_unhashed: usize,
    shortest_hashed: usize,
    /// Whether a possible length lies between the two.
    is_ambiguous: bool,
}

impl LimitBounds {
    /// Lists up to `entries` of the tree, and stops once no more is to be learnt.
    fn of(root: &Dir, base64: Base64, entries: usize) -> Self {
        let lowest = usize::from(LOWEST_NAME_LIMIT.get());
        let mut found =
            Self { longest_unhashed: lowest, shortest_hashed: usize::from(u8::MAX) + 1, is_ambiguous: true };
        let is_possible = |len| len > lowest && lengths(base64).any(|it| it == len);
        for SampledEntry { name, status, .. } in sample_tree(root).take(entries).flatten() {
            match (Shape::of(name.as_bytes()), status.size as usize) {
                (Shape::SideFileOf(_), len) if is_possible(len) => {
                    found.shortest_hashed = found.shortest_hashed.min(len)
                }
                (Shape::Other, _) if is_encrypted(name.as_bytes()) => {
                    found.longest_unhashed = found.longest_unhashed.max(name.as_bytes().len())
                }
                _ => continue,
            }
            found.is_ambiguous =
                lengths(base64).any(|len| found.longest_unhashed < len && len < found.shortest_hashed);
            if !found.is_ambiguous {
                break;
            }
        }
        found
    }

    /// A limit under which every stored name is found.
    fn limit(&self) -> NonZeroU8 {
        NonZeroU8::new((self.shortest_hashed - 1) as u8).unwrap_or(NonZeroU8::MAX)
    }

    fn allow(&self, limit: NonZeroU8) -> bool {
        (self.longest_unhashed..self.shortest_hashed).contains(&limit.get().into())
    }

    /// Whether [`limit`](Self::limit) treats all new names as the true one does.
    fn are_certain(&self) -> bool {
        !self.is_ambiguous && self.allow(self.limit())
    }
}

/// Whether the config's `-longnamemax` fits the stored names. A master key does not show that the config is its own,
/// and long names can lie in any folder.
fn limit_fits(root: &Dir, settings: Settings) -> bool {
    match settings.names {
        Names::Plain => true,
        Names::Encrypted { long_name_max, .. } => {
            LimitBounds::of(root, settings.base64, LARGE_SAMPLE).allow(long_name_max)
        }
    }
}

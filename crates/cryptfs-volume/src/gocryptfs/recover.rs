//! Opening a volume with its master key, and working its settings out if the config is lost.

use std::fs::File;
use std::num::NonZeroU8;
use std::path::Path;

use cryptfs_format::MasterKey;
use cryptfs_format::gocryptfs::name::{Shape, lengths};
use cryptfs_format::gocryptfs::{self as format, Base64, Names, Settings};

use super::evidence::{Evidence, Fit, THOROUGH};
use super::names::{self, Tally};
use super::stroll::Stroll;
use super::{Config, Doubt, Refusal};
use crate::{Error, Key, Unlocked, disk};

/// The lowest `-longnamemax` that gocryptfs accepts.
const LOWEST_LIMIT: NonZeroU8 = NonZeroU8::new(62).unwrap();

pub fn recover(dir: &Path, config: Option<&Config>, master: MasterKey) -> Result<Unlocked, Error> {
    let root = disk::open_root(dir)?;
    let evidence = Evidence::gather(&root, &master, THOROUGH);
    let Some((sealing, opened)) = evidence.best() else {
        return Err(
            if evidence.tried > 0 { Refusal::WrongMasterKey } else { Refusal::UnprovenMasterKey }.at(dir)
        );
    };
    let mut doubt = (opened * 2 < evidence.tried).then_some(Doubt::MixedKeys);
    let mut key = format::Key { master, settings: config.map_or(sealing, Config::settings) };
    // A config that was overwritten must not shut out the key to the files.
    if config.is_none()
        || !matches!(evidence.fit(&root, &key), Fit::Proven)
        || !limit_fits(&root, key.settings)
    {
        key.settings = sealing;
        key.settings = naming(&root, &key);
        if let Names::Encrypted { long_name_max, .. } = &mut key.settings.names {
            let bounds = Bounds::of(&root, key.settings.base64, usize::MAX);
            *long_name_max = bounds.limit();
            doubt = doubt.or((!bounds.are_certain()).then_some(Doubt::NameLimit));
        }
    }
    let doubt = doubt.or_else(|| names::doubt_plain(&root, key.settings));
    Ok(Unlocked { key: Key::Gocryptfs(key), doubt })
}

/// Each way to encrypt names under the key's subkeys, and how it fares in the root.
pub(super) fn namings(root: &File, key: &format::Key) -> impl Iterator<Item = (Settings, Tally)> {
    let ways = [(true, Base64::Unpadded), (false, Base64::Unpadded), (true, Base64::Padded)];
    ways.into_iter().map(move |(folder_ivs, base64)| {
        // Under any limit, names that are stored on the other side of it fail.
        let tried = [NonZeroU8::MAX, LOWEST_LIMIT].map(|long_name_max| {
            let settings =
                Settings { names: Names::Encrypted { folder_ivs, long_name_max }, base64, ..key.settings };
            (settings, Tally::of(root, &format::Key { master: key.master.clone(), settings }))
        });
        if tried[0].1.failed <= tried[1].1.failed { tried[0] } else { tried[1] }
    })
}

/// The key's settings, with the way in which the root's names are stored.
fn naming(root: &File, key: &format::Key) -> Settings {
    let likely = namings(root, key).filter(|(_, tally)| tally.is_likely());
    if let Some((settings, _)) = likely.min_by_key(|(_, tally)| (!tally.is_sure(), tally.failed)) {
        return settings;
    }
    // Names that look encrypted and do not open have lost their IV. Plain ones must not be put beside them.
    let (stored, other) = names::count_in_root(root, names::looks_stored);
    if stored >= other || names::holds_iv(root) {
        return key.settings;
    }
    Settings { names: Names::Plain, base64: Base64::Padded, ..key.settings }
}

/// Where the stored names put `-longnamemax`.
struct Bounds {
    longest_alone: usize,
    shortest_hashed: usize,
    /// Whether a possible length lies between the two.
    is_open: bool,
}

impl Bounds {
    /// Lists up to `entries` of the tree, and stops once no more is to be learnt.
    fn of(root: &File, base64: Base64, entries: usize) -> Self {
        let lowest = usize::from(LOWEST_LIMIT.get());
        let mut found =
            Self { longest_alone: lowest, shortest_hashed: usize::from(u8::MAX) + 1, is_open: true };
        let is_possible = |len| len > lowest && lengths(base64).any(|it| it == len);
        for seen in Stroll::new(root).take(entries).flatten() {
            match (Shape::of(&seen.name), seen.stat.st_size as usize) {
                (Shape::SideFileOf(_), len) if is_possible(len) => {
                    found.shortest_hashed = found.shortest_hashed.min(len)
                }
                (Shape::Other, _) if names::is_encrypted(&seen.name) => {
                    found.longest_alone = found.longest_alone.max(seen.name.len())
                }
                _ => continue,
            }
            found.is_open =
                lengths(base64).any(|len| found.longest_alone < len && len < found.shortest_hashed);
            if !found.is_open {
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
        (self.longest_alone..self.shortest_hashed).contains(&limit.get().into())
    }

    /// Whether [`limit`](Self::limit) treats all new names as the true one does.
    fn are_certain(&self) -> bool {
        !self.is_open && self.allow(self.limit())
    }
}

/// A master key does not show that the config is its own, and long names can lie in any folder.
fn limit_fits(root: &File, settings: Settings) -> bool {
    match settings.names {
        Names::Plain => true,
        Names::Encrypted { long_name_max, .. } => {
            Bounds::of(root, settings.base64, THOROUGH).allow(long_name_max)
        }
    }
}

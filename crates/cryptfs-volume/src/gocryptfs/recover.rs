//! Opening a volume with its master key, and working its settings out if the config is lost.

use std::fs::File;
use std::num::NonZeroU8;
use std::path::Path;

use cryptfs_format::MasterKey;
use cryptfs_format::gocryptfs::name::Shape;
use cryptfs_format::gocryptfs::{self as format, Base64, Names, Settings};

use super::evidence::{Evidence, Fit, THOROUGH};
use super::names::{self, Tally};
use super::stroll::Stroll;
use super::{Config, Doubt, Refusal};
use crate::entries::Kind;
use crate::survey::GLANCE;
use crate::{Error, Key, Unlocked, disk};

/// The lowest `-longnamemax` that gocryptfs accepts.
const LOWEST_LIMIT: NonZeroU8 = NonZeroU8::new(62).unwrap();

pub(crate) fn recover(dir: &Path, config: Option<&Config>, master: MasterKey) -> Result<Unlocked, Error> {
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
    if config.is_none() || !matches!(evidence.fit(&root, &key), Fit::Proven) {
        key.settings = sealing;
        key.settings = naming(&root, &key);
        if let Names::Encrypted { long_name_max, .. } = &mut key.settings.names {
            let is_certain;
            (*long_name_max, is_certain) = name_limit(&root, key.settings.base64);
            doubt = doubt.or((!is_certain).then_some(Doubt::NameLimit));
        }
    }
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
    if let Some((settings, _)) = likely.min_by_key(|(_, tally)| tally.failed) {
        return settings;
    }
    // Names that look encrypted and do not open have lost their IV. Plain ones must not be put beside them.
    let listed = disk::names(root).into_iter().flatten().map_while(Result::ok).take(GLANCE);
    let entries = listed.filter(|name| {
        Kind::of(name) != Kind::Housekeeping && (!names::is_reserved(name) || Shape::of(name) == Shape::Long)
    });
    let lead: i32 = entries.map(|name| if names::looks_stored(&name) { 1 } else { -1 }).sum();
    if lead >= 0 || names::holds_iv(root) {
        return key.settings;
    }
    Settings { names: Names::Plain, base64: Base64::Padded, ..key.settings }
}

/// A limit under which every stored name is found, and whether it treats all new names as the true
/// one does. That is so once the longest name that stands alone and the shortest that is hashed have
/// no possible length between them. Until then, the whole tree is listed.
fn name_limit(root: &File, base64: Base64) -> (NonZeroU8, bool) {
    let (mut longest_alone, mut shortest_hashed) =
        (usize::from(LOWEST_LIMIT.get()), usize::from(u8::MAX) + 1);
    let mut is_open = true;
    for seen in Stroll::new(root).flatten() {
        let is_possible = |len| len > LOWEST_LIMIT.get().into() && names::lengths(base64).any(|it| it == len);
        match (Shape::of(&seen.name), seen.stat.st_size as usize) {
            (Shape::SideFileOf(_), len) if is_possible(len) => shortest_hashed = shortest_hashed.min(len),
            (Shape::Other, _) if names::is_encrypted(&seen.name) => {
                longest_alone = longest_alone.max(seen.name.len())
            }
            _ => continue,
        }
        is_open = names::lengths(base64).any(|len| longest_alone < len && len < shortest_hashed);
        if !is_open {
            break;
        }
    }
    let limit = NonZeroU8::new((shortest_hashed - 1) as u8).unwrap_or(NonZeroU8::MAX);
    (limit, !is_open && longest_alone < shortest_hashed)
}

//! Where a recovery key is mistyped. This only words an error: no key is ever corrected.
//!
//! Two keys differ in at least five characters, so one or two wrong characters are always found, and found alone. Worse
//! damage passes for two wrong characters about once in 600 times, so such a place is only likely.

use std::collections::{BTreeSet, HashMap};
use std::fmt;

use bech32::primitives::checksum::Engine;
use bech32::{Bech32m, Checksum, Fe32};
use zeroize::Zeroizing;

use super::{GROUP_LEN, HEAD, PREFIX, TEXT_LEN};

/// The characters after [`HEAD`].
const DATA_LEN: usize = TEXT_LEN - HEAD.len();

/// What is wrong with a recovery key. Groups count from 1, and `CRYPTFS1` is the first. It holds nothing of the key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Typo {
    /// Each of these groups has a character that no key has there.
    Impossible(BTreeSet<usize>),
    /// Changing one or two characters in these groups would fit the checksum.
    Wrong(BTreeSet<usize>),
    /// One more character in one of these groups would fit it.
    Missing(BTreeSet<usize>),
    /// One character less in one of these groups would fit it.
    Extra(BTreeSet<usize>),
    /// It has this many characters, and no single one explains that.
    Length(usize),
    /// It has the right length, and more faults than the checksum can place.
    Unplaced,
}

impl Typo {
    /// `typed` is in lower case, without white space and hyphens.
    pub(super) fn of(typed: &str) -> Self {
        let Some(data) = typed.strip_prefix(HEAD) else { return Self::Impossible([1].into()) };
        let impossible =
            groups(data.chars().enumerate().filter(|it| Fe32::from_char(it.1).is_err()).map(|it| it.0));
        let count = data.chars().count();
        if !impossible.is_empty() && count.abs_diff(DATA_LEN) <= 1 {
            return Self::Impossible(impossible);
        }
        let data = values(data);
        let (kind, places): (fn(_) -> _, _) = match count {
            DATA_LEN => (Self::Wrong, wrong_places(&data)),
            _ if count == DATA_LEN - 1 => (Self::Missing, missing_places(&data)),
            _ if count == DATA_LEN + 1 => (Self::Extra, extra_places(&data)),
            _ => (Self::Wrong, Vec::new()),
        };
        match groups(places) {
            groups if !groups.is_empty() => kind(groups),
            _ if count == DATA_LEN => Self::Unplaced,
            _ => Self::Length(HEAD.len() + count),
        }
    }

    /// Whether the key may simply go on, as on another line.
    pub fn may_be_unfinished(&self) -> bool {
        match self {
            Self::Length(len) => *len < TEXT_LEN,
            Self::Missing(groups) => groups.contains(&TEXT_LEN.div_ceil(GROUP_LEN)),
            _ => false,
        }
    }
}

impl fmt::Display for Typo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let list = |groups: &BTreeSet<usize>, joint| {
            let name = |&group: &usize| {
                let (first, last) = ((group - 1) * GROUP_LEN + 1, TEXT_LEN.min(group * GROUP_LEN));
                format!("group {group} (characters {first} to {last})")
            };
            Vec::from_iter(groups.iter().map(name)).join(joint)
        };
        match self {
            Self::Impossible(groups) if groups.contains(&1) => f.write_str("group 1 must be CRYPTFS1"),
            Self::Impossible(groups) => write!(
                f,
                "look at {}; after CRYPTFS1, a key has only letters and digits, and no B, I, O or 1",
                list(groups, " and ")
            ),
            Self::Wrong(groups) => write!(f, "the checksum points to {}", list(groups, " and ")),
            Self::Missing(groups) => write!(f, "a character seems to be missing in {}", list(groups, " or ")),
            Self::Extra(groups) => {
                write!(f, "there seems to be an extra character in {}", list(groups, " or "))
            }
            Self::Length(len) => write!(f, "it has {len} characters, not {TEXT_LEN}"),
            Self::Unplaced => {
                f.write_str("more than two characters are wrong, and the checksum cannot say which")
            }
        }
    }
}

/// Whether `typed` ends as a key does, whatever it begins with.
pub(super) fn has_sound_data(typed: &str) -> bool {
    let data = typed.len().checked_sub(DATA_LEN).and_then(|start| typed.get(start..)).map(values);
    data.is_some_and(|data| data.len() == DATA_LEN && syndrome(data.iter().copied()) == 0)
}

/// The 5-bit value of each character that has one.
fn values(data: &str) -> Zeroizing<Vec<u8>> {
    let mut values = Zeroizing::new(Vec::with_capacity(data.len()));
    values.extend(data.chars().filter_map(|it| Fe32::from_char(it).ok()).map(Fe32::to_u8));
    values
}

/// Zero if the checksum fits.
fn syndrome(data: impl IntoIterator<Item = u8>) -> u32 {
    let mut engine = Engine::<Bech32m>::new();
    engine.input_hrp(PREFIX);
    for value in data {
        engine.input_fe(Fe32::try_from(value).expect("it has five bits"));
    }
    engine.residue() ^ Bech32m::TARGET_RESIDUE
}

fn groups(places: impl IntoIterator<Item = usize>) -> BTreeSet<usize> {
    places.into_iter().map(|place| (HEAD.len() + place) / GROUP_LEN + 1).collect()
}

/// The checksum is linear, so what two changes do to it is the XOR of what each does. The library's own corrector finds
/// only one, and two characters that have changed places are two.
fn wrong_places(data: &[u8]) -> Vec<usize> {
    let found = syndrome(data.iter().copied());
    let mut effects = HashMap::new();
    for place in 0..data.len() {
        for change in 1..32 {
            let changed =
                data.iter().enumerate().map(|(at, value)| value ^ if at == place { change } else { 0 });
            effects.insert(syndrome(changed) ^ found, place);
        }
    }
    if let Some(&place) = effects.get(&found) {
        return vec![place];
    }
    let pair = |(effect, &place): (&u32, &usize)| Some(vec![place, *effects.get(&(effect ^ found))?]);
    effects.iter().filter(|_| found != 0).find_map(pair).unwrap_or_default()
}

/// There are several in a run of equal characters.
fn missing_places(data: &[u8]) -> Vec<usize> {
    let fits =
        |place, value| syndrome(data[..place].iter().chain(&[value]).chain(&data[place..]).copied()) == 0;
    (0..=data.len()).filter(|&place| (0..32).any(|value| fits(place, value))).collect()
}

fn extra_places(data: &[u8]) -> Vec<usize> {
    let fits = |&place: &usize| syndrome(data[..place].iter().chain(&data[place + 1..]).copied()) == 0;
    (0..data.len()).filter(fits).collect()
}

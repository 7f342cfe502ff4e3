//! Fingerprints of keys and slots, and volume IDs, in the hexadecimal form that messages and the records use.

use cryptfs_volume::VolumeKey;
use cryptfs_volume::keys::SlotInfo;
use serde::{Deserialize, Serialize};

/// 16 public bytes, as 32 hexadecimal digits.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, derive_more::Display, Serialize, Deserialize,
)]
#[serde(into = "String", try_from = "String")]
#[display("{:032x}", u128::from_be_bytes(*_0))]
pub struct Fingerprint(pub [u8; 16]);

impl Fingerprint {
    /// That of a master key.
    pub fn of(key: &VolumeKey) -> Self {
        Self(key.master.fingerprint())
    }

    /// That of a slot, if it was read with the key.
    pub fn of_slot(member: &SlotInfo) -> Option<Self> {
        member.fingerprint.map(Self)
    }

    /// Whether that of `member` is one of `set`.
    pub fn is_slot_in(member: &SlotInfo, set: &[Self]) -> bool {
        Self::of_slot(member).is_some_and(|it| set.contains(&it))
    }

    /// The flags that accept these slots, for a hint.
    pub fn accept_flags<'a>(members: impl IntoIterator<Item = &'a SlotInfo>) -> String {
        Vec::from_iter(members.into_iter().filter_map(Self::of_slot).map(|it| format!("--accept-key {it}")))
            .join(" ")
    }
}

impl From<Fingerprint> for String {
    fn from(fingerprint: Fingerprint) -> Self {
        fingerprint.to_string()
    }
}

impl TryFrom<String> for Fingerprint {
    type Error = &'static str;

    /// Reads 32 hexadecimal digits, in either case.
    fn try_from(text: String) -> Result<Self, Self::Error> {
        let is_hex = text.len() == 32 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
        let number = u128::from_str_radix(&text, 16).ok().filter(|_| is_hex).ok_or("not a fingerprint")?;
        Ok(Self(number.to_be_bytes()))
    }
}
